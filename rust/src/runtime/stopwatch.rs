//! Times a shader's dispatches by the host's clock, which every adapter has.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::pipelines::Pipeline;
use super::{Error, Gpu};
use crate::shader::Shader;

/// A run of this length is mostly the GPU's time, and not that of the submit.
pub const LONG_ENOUGH: Duration = Duration::from_millis(4);

pub(super) struct Stopwatch<'a> {
    gpu: &'a Gpu,
    pipeline: Pipeline,
    bound: wgpu::BindGroup,
}

impl<'a> Stopwatch<'a> {
    /// For a shader whose buffers have so many bytes each.
    pub fn new(gpu: &'a Gpu, shader: &Shader, bytes: u64) -> Result<Self, Error> {
        let pipeline = Pipeline::new(gpu, shader, None, false)?;
        let create = |_| gpu.create_buffer(bytes, wgpu::BufferUsages::STORAGE);
        let buffers = shader.bindings.iter().map(create).collect::<Result<Vec<_>, _>>()?;
        let bound = pipeline.bind(gpu, &buffers);
        Ok(Self { gpu, pipeline, bound })
    }

    /// One submit with some dispatches of so many workgroups each.
    pub fn time(&self, groups: u32, dispatches: u32) -> Result<Duration, Error> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        (0..dispatches).for_each(|_| self.pipeline.dispatch(&mut pass, &self.bound, [groups, 1]));
        drop(pass);
        let (commands, started) = (encoder.finish(), Instant::now());
        self.gpu.queue.submit([commands]);
        self.gpu.wait(None).map(|()| started.elapsed())
    }

    /// The best rate of ever longer submits: first their dispatch grows, and then it is repeated.
    /// The longest take a few hundredths of the `time`, and so stay far from a watchdog's limit.
    pub fn groups_a_second(
        &self,
        sizes: RangeInclusive<u32>,
        time: Duration,
    ) -> Result<f64, Error> {
        let (mut groups, mut repeats, mut best) = (*sizes.start(), 1, 0f64);
        // The first run also clears the buffers, and may finish compiling.
        self.time(groups, repeats)?;
        let started = Instant::now();
        while started.elapsed() < time {
            let elapsed = self.time(groups, repeats)?;
            best = best.max(f64::from(groups) * f64::from(repeats) / elapsed.as_secs_f64());
            if elapsed < LONG_ENOUGH.max(time / 24) {
                *(if groups < *sizes.end() { &mut groups } else { &mut repeats }) *= 2;
            }
        }
        Ok(best)
    }
}
