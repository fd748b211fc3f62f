//! Finds out whether the adapter's float16 conversions are exact, which no specification promises.

use wgpu::BufferUsages as Usage;

use crate::codegen::Capabilities;
use crate::runtime::{Error, Gpu};

/// Whether widening is exact, and whether narrowing is.
pub(in crate::runtime) fn probe(gpu: &Gpu) -> Result<[bool; 2], Error> {
    let device = &gpu.device;
    let source = wgpu::ShaderSource::Wgsl(Capabilities::half_probe().into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let flags = gpu.create_buffer(4, Usage::STORAGE | Usage::COPY_SRC)?;
    let staging = gpu.create_buffer(4, Usage::MAP_READ | Usage::COPY_DST)?;
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: flags.as_entire_binding() }],
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(256, 1, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&flags, 0, &staging, 0, 4);
    gpu.queue.submit([encoder.finish()]);
    staging.map_async(wgpu::MapMode::Read, .., |_| {});
    gpu.wait(None)?;
    let inexact = staging.get_mapped_range(..).map_err(Error::device)?[0];
    Ok([inexact & 1 == 0, inexact & 2 == 0])
}
