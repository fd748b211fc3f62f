//! Runs a probe's dispatches on a bare device, before there is a pool or a queue.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use wgpu::BufferUsages as Usage;

use crate::ir::Program;
use crate::plan::{Binding, Overrides, Plan, Shader, Slot};
use crate::runtime::pipelines::layouts;
use crate::runtime::{Error, Gpu};
use crate::target::Target;

type Test = dyn Fn(&[u8]) -> bool;

pub struct Trial {
    launches: Vec<Launch>,
    /// What each buffer holds at first.
    buffers: Vec<Vec<u8>>,
    /// The buffer that holds the result, and the test of that.
    result: usize,
    is_right: Box<Test>,
}

struct Launch {
    shader: Shader,
    parameters: Vec<u32>,
    grid: [u32; 2],
    /// The buffer behind each storage binding.
    buffers: Vec<usize>,
}

pub struct Compiled {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

impl Trial {
    /// One of a shader that writes so many bytes.
    pub fn of_shader(
        shader: Shader,
        (groups, bytes): (u32, usize),
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        let launch = Launch { shader, parameters: Vec::new(), grid: [groups, 1], buffers: vec![0] };
        Self {
            launches: vec![launch],
            buffers: vec![vec![0; bytes]],
            result: 0,
            is_right: Box::new(is_right),
        }
    }

    /// One of a program of one kernel, whose output follows its `inputs`.
    pub fn of_program(
        program: &serde_json::Value,
        target: &Target,
        inputs: Vec<Vec<u8>>,
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Result<Self, Error> {
        let program = Program::decode(program.to_string().as_bytes())?;
        let plan = Plan::new(&program, &[], target, &Overrides::default())?;
        let (result, mut buffers) = (inputs.len(), inputs);
        let empty = plan.buffer_bytes[result..].iter().chain(&plan.kernels[0].scratch_bytes);
        buffers.extend(empty.map(|bytes| vec![0; *bytes as usize]));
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
        Ok(Self { launches: launches.collect(), buffers, result, is_right: Box::new(is_right) })
    }

    /// A shader that the driver refuses fails its trial.
    fn passes(
        &self,
        gpu: &Gpu,
        compiled: &HashMap<&Shader, Option<Compiled>>,
    ) -> Result<bool, Error> {
        let buffers =
            self.buffers.iter().map(|bytes| filled(gpu, bytes, Usage::STORAGE | Usage::COPY_SRC));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for launch in &self.launches {
            let Some(compiled) = &compiled[&launch.shader] else { return Ok(false) };
            let parameters = filled(gpu, bytemuck::cast_slice(&launch.parameters), Usage::UNIFORM)?;
            let mut storage = launch.buffers.iter().map(|number| &buffers[*number]);
            let bound = launch.shader.bindings.iter().filter_map(|binding| match binding {
                Binding::Storage { .. } => storage.next(),
                _ => Some(&parameters),
            });
            compiled.encode(gpu, &mut encoder, bound, launch.grid);
        }
        let result = &buffers[self.result];
        let staging = gpu.create_buffer(result.size(), Usage::MAP_READ | Usage::COPY_DST)?;
        encoder.copy_buffer_to_buffer(result, 0, &staging, 0, result.size());
        gpu.queue.submit([encoder.finish()]);
        staging.map_async(wgpu::MapMode::Read, .., |_| {});
        gpu.wait(None)?;
        let bytes = staging.get_mapped_range(..).map_err(Error::device)?;
        Ok((self.is_right)(&bytes[..self.buffers[self.result].len()]))
    }
}

/// For each list of trials, whether all of it passes. The shaders compile in parallel.
pub fn all_pass<const N: usize>(gpu: &Gpu, lists: [Vec<Trial>; N]) -> Result<[bool; N], Error> {
    let launches = lists.iter().flatten().flat_map(|trial| &trial.launches);
    let shaders: HashSet<&Shader> = launches.map(|launch| &launch.shader).collect();
    let compiled = shaders.into_par_iter().map(|each| (each, Compiled::new(gpu, each))).collect();
    let mut verdicts = [true; N];
    for (verdict, trials) in verdicts.iter_mut().zip(&lists) {
        for trial in trials {
            *verdict = *verdict && trial.passes(gpu, &compiled)?;
        }
    }
    Ok(verdicts)
}

fn filled(gpu: &Gpu, bytes: &[u8], usage: Usage) -> Result<wgpu::Buffer, Error> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().max(1).next_multiple_of(256), 0);
    let buffer = gpu.create_buffer(padded.len() as u64, usage | Usage::COPY_DST)?;
    gpu.queue.write_buffer(&buffer, 0, &padded);
    Ok(buffer)
}

impl Compiled {
    pub fn new(gpu: &Gpu, shader: &Shader) -> Option<Self> {
        let device = &gpu.device;
        let filters = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation];
        let scopes = filters.map(|filter| device.push_error_scope(filter));
        let source = wgpu::ShaderSource::Wgsl(shader.wgsl.as_str().into());
        let descriptor = wgpu::ShaderModuleDescriptor { label: None, source };
        // SAFETY: as for any kernel, codegen keeps each address in bounds and ends each loop.
        let module = unsafe {
            device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let entry = |(binding, kind): (u32, &Binding)| {
            let ty = match kind {
                Binding::Storage { writable } => {
                    wgpu::BufferBindingType::Storage { read_only: !writable }
                }
                _ => wgpu::BufferBindingType::Uniform,
            };
            let ty =
                wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty,
                count: None,
            }
        };
        let entries: Vec<_> = (0..).zip(&shader.bindings).map(entry).collect();
        let (layout, pipeline_layout) = layouts(device, &entries);
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
        (errors.count() == 0).then_some(Self { pipeline, layout })
    }

    pub fn encode<'a>(
        &self,
        gpu: &Gpu,
        encoder: &mut wgpu::CommandEncoder,
        buffers: impl IntoIterator<Item = &'a wgpu::Buffer>,
        [width, height]: [u32; 2],
    ) {
        let entry = |(binding, buffer): (u32, &'a wgpu::Buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        };
        let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &gpu.device.create_bind_group(&descriptor), &[]);
        pass.dispatch_workgroups(width, height, 1);
    }
}
