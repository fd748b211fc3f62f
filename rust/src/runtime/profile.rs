//! Times each dispatch of a call.

use std::time::{Duration, Instant};

use wgpu::BufferUsages as Usage;

use super::call::Storages;
use super::clock::QUERIES;
use super::faults::IGNORED_WORD;
use super::gpu::lock;
use super::ready::{Instance, Step};
use super::transfer::Download;
use super::{Call, Error, Executable, Patience, Runtime, Storage};
use crate::plan::{Config, Work};

/// One of an instance's steps, by number, with its grid or a part of that.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub step: usize,
    pub grid: [u32; 2],
}

impl Instance {
    /// All its steps from the `first` on.
    pub(super) fn launches(&self, first: usize) -> Vec<Launch> {
        (first..self.grids.len()).map(|step| Launch { step, grid: self.grids[step] }).collect()
    }
}

type Bound<'a> = (&'a Step, &'a wgpu::BindGroup, [u32; 2]);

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
        forced: Option<&Config>,
        timing: (Duration, usize),
    ) -> Result<Vec<DispatchTime>, Error> {
        let program = &executable.program;
        let instance = executable.instantiate_apart(self, &call, forced)?;
        let leases = self.start_instance(executable, &instance, &call)?;
        self.download(&leases, &mut call, Patience::UntilInterrupted)?;
        self.synchronize()?;
        let (ready, launches) = (&instance.ready, instance.launches(leases.skipped));
        let preprocessing = lock(&executable.preprocessing);
        let mut storages = leases.storages(&call, &preprocessing.results);
        let copies = program.arguments().zip(&storages.arguments).map(|((_, buffer), storage)| {
            buffer.role.is_writable().then(|| self.duplicate(storage)).transpose()
        });
        let copies = copies.collect::<Result<Vec<_>, _>>()?;
        for (storage, copy) in storages.arguments.iter_mut().zip(&copies) {
            *storage = copy.as_ref().unwrap_or(storage);
        }
        let seconds = self.replay((&instance, &launches), &storages, call.scalars, timing)?;
        let describe = |(step, seconds): (&Step, f64)| {
            let planned = &ready.plan.kernels[step.kernel];
            let dispatch = &planned.dispatches[step.dispatch];
            let is_next = planned.runs_next && step.dispatch + 1 == planned.dispatches.len();
            DispatchTime {
                kernel: program.kernels[step.kernel + usize::from(is_next)].name.clone(),
                schedule: dispatch.schedule.clone(),
                seconds,
                wgsl: dispatch.shader.wgsl.clone(),
                work: step.work,
            }
        };
        Ok(ready.steps[leases.skipped..].iter().zip(seconds).map(describe).collect())
    }

    fn duplicate(&mut self, storage: &Storage) -> Result<Storage, Error> {
        let copy = self.pool.dedicated(storage.bytes())?;
        self.copy(storage, &copy)?;
        Ok(copy)
    }

    /// The median seconds of each launch. They first run for `warm_up`, since a GPU that has
    /// been idle is much slower, and then `repeats` times.
    pub(super) fn replay(
        &mut self,
        (instance, launches): (&Instance, &[Launch]),
        storages: &Storages,
        scalars: &[u64],
        (warm_up, repeats): (Duration, usize),
    ) -> Result<Vec<f64>, Error> {
        self.fetch(Vec::new(), Patience::UntilInterrupted)?;
        let groups = launches.iter().map(|launch| self.bind(instance, launch.step, storages));
        let groups = groups.collect::<Result<Vec<_>, _>>()?;
        let steps: Vec<Bound> = (launches.iter().zip(&groups))
            .map(|(launch, group)| (&instance.ready.steps[launch.step], group, launch.grid))
            .collect();
        let offsets = [self.queue.push_scalars(scalars)?, IGNORED_WORD];
        let rounds = |times: usize| steps.repeat(times);
        let started = Instant::now();
        while started.elapsed() < warm_up && !steps.is_empty() {
            self.time(&rounds(repeats.clamp(1, 4)), offsets)?;
        }
        let seconds = self.time(&rounds(repeats.max(1)), offsets)?;
        let median = |number: usize| {
            let mut samples: Vec<f64> =
                seconds.iter().copied().skip(number).step_by(steps.len()).collect();
            samples.sort_by(f64::total_cmp);
            samples[samples.len() / 2]
        };
        Ok((0..steps.len()).map(median).collect())
    }

    /// The seconds that each step takes, run in order in a pass of its own.
    fn time(&mut self, steps: &[Bound], offsets: [u32; 2]) -> Result<Vec<f64>, Error> {
        let Some(query_set) = &self.clock.as_ref().map(|clock| clock.queries.clone()) else {
            return steps.iter().map(|step| self.time_on_host(*step, offsets)).collect();
        };
        let period = self.seconds_a_tick();
        let mut seconds = Vec::with_capacity(steps.len());
        for steps in steps.chunks(QUERIES as usize / 2) {
            let count = 2 * steps.len() as u32;
            let resolved = self
                .gpu
                .create_buffer(8 * u64::from(count), Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
            let mut cost = 0;
            for (number, (step, group, grid)) in (0..).zip(steps) {
                let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * number),
                    end_of_pass_write_index: Some(2 * number + 1),
                });
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                step.encode(
                    &mut self.queue.encoder().begin_compute_pass(&descriptor),
                    group,
                    offsets,
                    *grid,
                );
                cost += step.work.worst_cost();
                if cost >= self.gpu.target.longest_work {
                    self.queue.submit()?;
                    cost = 0;
                }
            }
            self.queue.encoder().resolve_query_set(query_set, 0..count, &resolved, 0);
            let mut ticks = vec![[0u64; 2]; steps.len()];
            let download = Download::new(&resolved, bytemuck::cast_slice_mut(&mut ticks));
            self.fetch(vec![download], Patience::UntilInterrupted)?;
            seconds.extend(
                ticks.iter().map(|[begin, end]| end.saturating_sub(*begin) as f64 * period),
            );
        }
        Ok(seconds)
    }

    /// Without the GPU's clock, the time includes that of a submit and a wait.
    fn time_on_host(
        &mut self,
        (step, group, grid): Bound,
        offsets: [u32; 2],
    ) -> Result<f64, Error> {
        let started = Instant::now();
        step.encode(self.queue.pass(), group, offsets, grid);
        self.gpu.wait_with(self.queue.submit()?, Patience::UntilInterrupted)?;
        self.queue.drained();
        Ok(started.elapsed().as_secs_f64())
    }
}
