//! A counter that the GPU raises, which shows whether it ran all that it was given.
//!
//! wgpu does not report a Metal command buffer that fails, so a download after one would return
//! whatever the staging buffer held before.

use wgpu::BufferUsages as Usage;

use super::pipelines::Pipeline;
use super::{Error, Gpu};
use crate::shader::probes;

pub(super) struct Heartbeat {
    pipeline: Pipeline,
    group: wgpu::BindGroup,
    pub counter: wgpu::Buffer,
    /// What the counter holds once all that was encoded has run.
    pub expected: u32,
}

impl Heartbeat {
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        let pipeline = Pipeline::new(gpu, &probes::heartbeat(), None, false)?;
        let counter = gpu.create_buffer(4, Usage::STORAGE | Usage::COPY_SRC)?;
        let group = pipeline.bind(gpu, [&counter]);
        gpu.check().map(|()| Self { pipeline, group, counter, expected: 0 })
    }

    pub fn beat(&mut self, pass: &mut wgpu::ComputePass) {
        self.encode(pass);
        self.count();
    }

    /// A beat that is counted only once it is certain to be submitted.
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        self.pipeline.dispatch(pass, &self.group, [1, 1]);
    }

    pub fn count(&mut self) {
        self.expected = self.expected.wrapping_add(1);
    }
}
