//! A counter that the GPU raises, which shows whether it ran all that it was given.
//!
//! wgpu does not report a Metal command buffer that fails, so a download after one would return
//! whatever the staging buffer held before.

use wgpu::BufferUsages as Usage;

use super::{Error, Gpu};

const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> beats: atomic<u32>;
    @compute @workgroup_size(1) fn main() { atomicAdd(&beats, 1u); }
";

pub(super) struct Heartbeat {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    pub counter: wgpu::Buffer,
    /// What the counter holds once all that was encoded has run.
    pub expected: u32,
}

impl Heartbeat {
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        let (device, source) = (&gpu.device, wgpu::ShaderSource::Wgsl(SHADER.into()));
        let module =
            device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let counter = gpu.create_buffer(4, Usage::STORAGE | Usage::COPY_SRC)?;
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: counter.as_entire_binding() }],
        });
        gpu.check().map(|()| Self { pipeline, group, counter, expected: 0 })
    }

    pub fn beat(&mut self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.expected = self.expected.wrapping_add(1);
    }
}
