//! Runs a probe's dispatches on a bare device, before there is a pool or a queue.

use std::collections::{HashMap, HashSet};

use wgpu::BufferUsages as Usage;

use crate::ir::Program;
use crate::plan::{Config, Plan};
use crate::problem::Slot;
use crate::runtime::pipelines::Pipeline;
use crate::runtime::{Error, Gpu};
use crate::shader::{Binding, Shader};
use crate::target::Target;

type Test = dyn Fn(&[u8]) -> bool;

/// A job with the test of its result.
pub struct Trial {
    job: Job,
    is_right: Box<Test>,
}

pub struct Job {
    launches: Vec<Launch>,
    /// What each buffer holds at first.
    buffers: Vec<Vec<u8>>,
    /// The buffer that holds the result.
    result: usize,
}

struct Launch {
    shader: Shader,
    parameters: Vec<u32>,
    grid: [u32; 2],
    /// The buffer behind each storage binding.
    buffers: Vec<usize>,
}

impl Trial {
    /// One of a shader that writes so many bytes.
    pub fn of_shader(
        shader: Shader,
        (groups, bytes): (u32, usize),
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        Self { job: Job::of_shader(shader, groups, bytes), is_right: Box::new(is_right) }
    }

    /// One of a program of one kernel, whose output follows its `inputs`.
    pub fn of_program(
        program: &serde_json::Value,
        target: &Target,
        inputs: Vec<Vec<u8>>,
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Result<Self, Error> {
        let program = Program::decode(program.to_string().as_bytes())?;
        let plan = Plan::new(&program, &[], target, &Config::default())?;
        let (result, mut buffers) = (inputs.len(), inputs);
        let scratch = plan.kernels[0].scratch_dims.iter().map(|bytes| bytes.value as u64);
        let empty = plan.buffer_bytes[result..].iter().copied().chain(scratch);
        buffers.extend(empty.map(|bytes| vec![0; bytes as usize]));
        let number = |(slot, _): &(Slot, u32)| match slot {
            Slot::Operand(number) => *number,
            Slot::Scratch(number) => result + 1 + number,
        };
        let launches = plan.dispatches().map(|dispatch| Launch {
            shader: dispatch.shader.clone(),
            parameters: dispatch.parameters.clone(),
            grid: dispatch.grid,
            buffers: dispatch.pages.iter().map(number).collect(),
        });
        let job = Job { launches: launches.collect(), buffers, result };
        Ok(Self { job, is_right: Box::new(is_right) })
    }

    pub fn uses_tensor_cores(&self) -> bool {
        self.job.launches.iter().any(|launch| launch.shader.features.tensor_cores)
    }
}

impl Job {
    pub fn of_shader(shader: Shader, groups: u32, bytes: usize) -> Self {
        let launch = Launch { shader, parameters: Vec::new(), grid: [groups, 1], buffers: vec![0] };
        Self { launches: vec![launch], buffers: vec![vec![0; bytes]], result: 0 }
    }

    fn run(
        &self,
        gpu: &Gpu,
        pipelines: &HashMap<&Shader, Option<Pipeline>>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let buffers =
            self.buffers.iter().map(|bytes| filled(gpu, bytes, Usage::STORAGE | Usage::COPY_SRC));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for launch in &self.launches {
            let Some(pipeline) = &pipelines[&launch.shader] else { return Ok(None) };
            let parameters = filled(gpu, bytemuck::cast_slice(&launch.parameters), Usage::UNIFORM)?;
            let mut storage = launch.buffers.iter().map(|number| &buffers[*number]);
            let bound = launch.shader.bindings.iter().filter_map(|binding| match binding {
                Binding::Storage { .. } => storage.next(),
                _ => Some(&parameters),
            });
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pipeline.dispatch(&mut pass, &pipeline.bind(gpu, bound), launch.grid);
        }
        let result = &buffers[self.result];
        let staging = gpu.create_buffer(result.size(), Usage::MAP_READ | Usage::COPY_DST)?;
        encoder.copy_buffer_to_buffer(result, 0, &staging, 0, result.size());
        gpu.queue.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        gpu.wait(None)?;
        let bytes = staging.get_mapped_range(..).map_err(Error::device)?;
        Ok(Some(bytes[..self.buffers[self.result].len()].to_vec()))
    }
}

/// Each job's result, unless the driver refuses one of its shaders. Those compile in parallel.
pub fn results(gpu: &Gpu, jobs: &[&Job]) -> Result<Vec<Option<Vec<u8>>>, Error> {
    let launches = jobs.iter().flat_map(|job| &job.launches);
    let shaders: HashSet<&Shader> = launches.map(|launch| &launch.shader).collect();
    let compile = |shader| {
        let pipeline = Pipeline::new(gpu, shader, None, false);
        (shader, pipeline.inspect_err(|error| report(gpu, error)).ok())
    };
    let pipelines = gpu.compile_each(shaders, compile).into_iter().collect();
    jobs.iter().map(|job| job.run(gpu, &pipelines)).collect()
}

/// For each list of trials, whether all of it passes.
pub fn all_pass<const N: usize>(gpu: &Gpu, lists: [Vec<Trial>; N]) -> Result<[bool; N], Error> {
    let jobs: Vec<_> = lists.iter().flatten().map(|trial| &trial.job).collect();
    let mut results = results(gpu, &jobs)?.into_iter();
    Ok(lists.map(|trials| {
        let fails = |(trial, got): &(&Trial, Option<Vec<u8>>)| {
            let is_right = got.as_deref().is_some_and(&trial.is_right);
            if !is_right {
                let shaders = trial.job.launches.iter().map(|launch| launch.shader.features);
                report(gpu, format!("no right result with {:?}", shaders.collect::<Vec<_>>()));
            }
            !is_right
        };
        // Counting takes all of this list's results, so that the next list starts at its own.
        trials.iter().zip(&mut results).filter(fails).count() == 0
    }))
}

/// Why a probe failed is of use only to those who develop the probes.
fn report(gpu: &Gpu, failure: impl std::fmt::Display) {
    if std::env::var_os("_TORCH_WEBGPU_SHOW_PROBES").is_some() {
        eprintln!("A probe of {} failed: {failure}", gpu.summary.name);
    }
}

fn filled(gpu: &Gpu, bytes: &[u8], usage: Usage) -> Result<wgpu::Buffer, Error> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().max(1).next_multiple_of(256), 0);
    let buffer = gpu.create_buffer(padded.len() as u64, usage | Usage::COPY_DST)?;
    gpu.queue.write_buffer(&buffer, 0, &padded);
    Ok(buffer)
}
