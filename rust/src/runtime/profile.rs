//! Times each dispatch of a call with GPU timestamps.

use std::time::{Duration, Instant};

use wgpu::BufferUsages as Usage;

use super::call::Storages;
use super::executable::{Ready, Step};
use super::gpu::lock;
use super::transfer::Download;
use super::{Call, Error, Executable, Runtime, Storage};
use crate::codegen::{Overrides, Work};

/// wgpu allows 4,096 queries in a set, and a dispatch takes two.
const DISPATCHES_A_SET: usize = 2048;

#[derive(Clone, Debug)]
pub struct DispatchTime {
    pub kernel: String,
    pub schedule: String,
    /// The median over the repeats.
    pub seconds: f64,
    pub wgsl: String,
    pub work: Work,
}

impl Runtime {
    /// Runs a call, and then times its dispatches. They write to copies, so the call counts once.
    pub fn profile(
        &mut self,
        executable: &Executable,
        mut call: Call,
        forced: Option<&Overrides>,
        timing: (Duration, usize),
    ) -> Result<Vec<DispatchTime>, Error> {
        if !self.has_timestamps() {
            return Err(Error::NoTimestamps);
        }
        let program = &executable.program;
        let mut ready = executable.prepare(self, &call.sizes(program)?, forced)?;
        let leases = self.run_ready(executable, &mut ready, &mut call)?;
        ready.steps.drain(..leases.skipped);
        let setup = lock(&executable.setup);
        let mut storages = leases.storages(&call, &setup.results);
        let copies = program.arguments().zip(&storages.arguments).map(|((_, buffer), storage)| {
            buffer.role.is_writable().then(|| self.duplicate(storage)).transpose()
        });
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        for (storage, copy) in storages.arguments.iter_mut().zip(&copies) {
            *storage = copy.as_ref().unwrap_or(storage);
        }
        let seconds = self.replay(&mut ready, &storages, call.scalars, timing)?;
        let describe = |(step, seconds): (&Step, f64)| {
            let dispatch = &ready.plan.kernels[step.kernel].dispatches[step.dispatch];
            DispatchTime {
                kernel: program.kernels[step.kernel].name.clone(),
                schedule: dispatch.schedule.clone(),
                seconds,
                wgsl: dispatch.shader.wgsl.clone(),
                work: step.work,
            }
        };
        Ok(ready.steps.iter().zip(seconds).map(describe).collect())
    }

    fn duplicate(&mut self, storage: &Storage) -> Result<Storage, Error> {
        let copy = self.pool.dedicated(storage.bytes())?;
        for (from, to) in storage.pages.iter().zip(&copy.pages) {
            let bytes = from.buffer.size().min(to.buffer.size());
            self.queue.encoder().copy_buffer_to_buffer(&from.buffer, 0, &to.buffer, 0, bytes);
            self.queue.hold([from, to]);
        }
        Ok(copy)
    }

    /// The median seconds of each step. The steps first run for `warm_up`, since a GPU that has
    /// been idle is much slower, and then `repeats` times.
    pub(super) fn replay(
        &mut self,
        ready: &mut Ready,
        storages: &Storages,
        scalars: &[u64],
        (warm_up, repeats): (Duration, usize),
    ) -> Result<Vec<f64>, Error> {
        // Real faults are reported first, since those of a replay mean nothing.
        self.synchronize()?;
        let groups = (0..ready.steps.len()).map(|step| self.bind(ready, step, storages));
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        let (steps, scalars) = (&ready.steps, self.queue.push_scalars(scalars)?);
        let rounds = |times: usize| {
            steps.iter().zip(&groups).cycle().take(steps.len() * times).collect::<Vec<_>>()
        };
        let mut measure = || {
            let started = Instant::now();
            while started.elapsed() < warm_up && !steps.is_empty() {
                self.time(&rounds(repeats.clamp(1, 4)), scalars)?;
            }
            self.time(&rounds(repeats.max(1)), scalars)
        };
        let seconds = measure();
        // Also after Ctrl-C, or a later call would get the blame.
        self.queue.encoder().clear_buffer(&self.faults, 0, None);
        let seconds = seconds?;
        let median = |number: usize| {
            let mut samples: Vec<f64> =
                seconds.iter().copied().skip(number).step_by(steps.len()).collect();
            samples.sort_by(f64::total_cmp);
            samples[samples.len() / 2]
        };
        Ok((0..steps.len()).map(median).collect())
    }

    /// The seconds that each step takes, run in order in a pass of its own.
    fn time(
        &mut self,
        steps: &[(&Step, &wgpu::BindGroup)],
        scalars: u32,
    ) -> Result<Vec<f64>, Error> {
        let period = f64::from(self.gpu.queue.get_timestamp_period()) * 1e-9;
        let mut seconds = Vec::with_capacity(steps.len());
        for steps in steps.chunks(DISPATCHES_A_SET) {
            let count = 2 * steps.len() as u32;
            let descriptor =
                wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
            let query_set = &self.gpu.device.create_query_set(&descriptor);
            let resolved = self
                .gpu
                .create_buffer(8 * u64::from(count), Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
            let mut cost = 0;
            for (number, (step, group)) in (0..).zip(steps) {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * number),
                    end_of_pass_write_index: Some(2 * number + 1),
                });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                step.encode(
                    &mut self.queue.encoder().begin_compute_pass(&descriptor),
                    group,
                    scalars,
                );
                cost += step.work.cost();
                if cost >= self.gpu.capabilities.longest_work {
                    self.queue.submit()?;
                    cost = 0;
                }
            }
            self.queue.encoder().resolve_query_set(query_set, 0..count, &resolved, 0);
            let mut ticks = vec![[0u64; 2]; steps.len()];
            self.finish(vec![Download {
                source: &resolved,
                target: bytemuck::cast_slice_mut(&mut ticks),
            }])?;
            seconds.extend(
                ticks.iter().map(|[begin, end]| end.saturating_sub(*begin) as f64 * period),
            );
        }
        Ok(seconds)
    }
}
