//! The most that the GPU can do, measured with shaders that do nothing else.

use std::time::{Duration, Instant};

use super::pipelines::Pipeline;
use super::{Error, Runtime};
use crate::shader::{Shader, peaks, probes};

/// A submit of this length is nearly all the GPU's time, and far from a watchdog's limit.
const LONG_ENOUGH: Duration = Duration::from_millis(30);
/// An idle GPU needs half a second of work to reach its full clock.
const MEASURING: Duration = Duration::from_millis(700);
const MOST_GROUPS: u32 = 1 << 15;
/// Each of the copy's two buffers. It is more than a GPU's cache holds.
const COPY_BYTES: u64 = 256 << 20;

/// All are for one second.
#[derive(Clone, Copy, Debug)]
pub struct Peaks {
    /// Read and written, by a copy.
    pub bytes: f64,
    pub flops: f64,
    /// In float16, with sums in float32.
    pub tensor_core_flops: Option<f64>,
}

impl Runtime {
    /// Takes a few seconds.
    pub fn measure_peaks(&mut self) -> Result<Peaks, Error> {
        let bytes = COPY_BYTES.min(self.gpu.target.page_bytes).max(peaks::COPY_GROUP_BYTES);
        let groups = (bytes / peaks::COPY_GROUP_BYTES) as u32;
        let copied = self.groups_a_second(&peaks::copy(), bytes, groups..=groups)?;
        let flops = |shader: Shader, each: u64| {
            self.groups_a_second(&shader, 4096, 8..=MOST_GROUPS).map(|rate| rate * each as f64)
        };
        let products = self.gpu.target.tensor_cores.map(peaks::products);
        Ok(Peaks {
            bytes: copied * 2.0 * peaks::COPY_GROUP_BYTES as f64,
            flops: flops(probes::speed(), probes::SPEED_FLOPS)?,
            tensor_core_flops: products.map(|(shader, each)| flops(shader, each)).transpose()?,
        })
    }

    /// The best rate of ever longer submits: first their dispatch grows, and then it is repeated.
    fn groups_a_second(
        &self,
        shader: &Shader,
        buffer_bytes: u64,
        sizes: std::ops::RangeInclusive<u32>,
    ) -> Result<f64, Error> {
        let gpu = &self.gpu;
        let pipeline = Pipeline::new(gpu, shader, None, false)?;
        let create = |_| gpu.create_buffer(buffer_bytes, wgpu::BufferUsages::STORAGE);
        let buffers = shader.bindings.iter().map(create).collect::<Result<Vec<_>, _>>()?;
        let bound = pipeline.bind(gpu, &buffers);
        let run = |groups: u32, repeats: u32| {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            (0..repeats).for_each(|_| pipeline.dispatch(&mut pass, &bound, [groups, 1]));
            drop(pass);
            let (commands, started) = (encoder.finish(), Instant::now());
            gpu.queue.submit([commands]);
            gpu.wait(None).map(|()| started.elapsed())
        };
        let (mut groups, mut repeats, mut best) = (*sizes.start(), 1, 0f64);
        // The first run also clears the buffers, and may finish compiling.
        run(groups, repeats)?;
        let started = Instant::now();
        while started.elapsed() < MEASURING {
            let elapsed = run(groups, repeats)?;
            best = best.max(f64::from(groups) * f64::from(repeats) / elapsed.as_secs_f64());
            if elapsed < LONG_ENOUGH {
                *(if groups < *sizes.end() { &mut groups } else { &mut repeats }) *= 2;
            }
        }
        Ok(best)
    }
}
