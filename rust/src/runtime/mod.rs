//! Runs plans on a wgpu device: it owns the buffers, the pipelines and the dispatch loop.

mod adapter;
mod call;
mod clock;
mod copies;
mod disk_cache;
mod effects;
mod error;
mod event;
mod executable;
mod faults;
mod gpu;
mod head_start;
mod heartbeat;
mod memory;
mod peaks;
mod pipelines;
mod pool;
mod preprocessing;
mod probes;
mod profile;
mod progress;
mod queue;
mod race;
mod ranges;
mod readback;
mod ready;
mod recent;
mod replay;
mod settings;
mod stats;
mod stopwatch;
mod submitter;
mod transfer;
mod tuner;
mod unified;

use std::sync::{Arc, Weak};
use std::time::Instant;

pub use adapter::{AdapterSummary, adapters};
pub use call::{Argument, Call, Leases};
pub use disk_cache::DiskCache;
pub use error::Error;
pub use event::Event;
pub use executable::Executable;
pub use faults::Fault;
pub use gpu::Patience;
pub use peaks::Peaks;
pub use pool::Storage;
pub use profile::DispatchTime;
pub use readback::Readback;
pub use settings::Settings;
pub use stats::{Counter, STATS};
pub use tuner::Effort;
pub use unified::Owner;

use crate::shader::Shader;
use crate::target::Target;
use clock::Clock;
#[cfg(feature = "python")]
pub(crate) use error::without_panics;
use faults::Faults;
use gpu::Gpu;
pub(crate) use gpu::lock;
use head_start::HeadStart;
use pipelines::{Pipeline, Pipelines};
use pool::Pool;
use queue::Queue;
use replay::Recorded;
use transfer::Transfers;
use tuner::Allowance;

/// One device, and all that is kept on it between calls.
pub struct Runtime {
    gpu: Arc<Gpu>,
    settings: Settings,
    pub disk_cache: DiskCache,
    /// When the program that is being made ready was first asked for.
    waiting_since: Instant,
    tuning_allowance: Allowance,
    pool: Arc<Pool>,
    /// Those of programs that share no memory with others.
    private_pools: Vec<Weak<Pool>>,
    pipelines: Pipelines,
    transfers: Transfers,
    idle_readbacks: Vec<wgpu::Buffer>,
    queue: Queue,
    recorded: Recorded,
    head_start: Option<HeadStart>,
    faults: Faults,
    clock: Option<Clock>,
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Storages that outlive it keep the pool alive.
        self.pools().for_each(|pool| pool.empty());
    }
}

impl Runtime {
    pub fn open(settings: &Settings) -> Result<Self, Error> {
        let gpu = Arc::new(adapter::open(settings)?);
        let fails_silently = gpu.summary.backend == wgpu::Backend::Metal.to_str()
            || settings.injects("silent-failures");
        let mut runtime = Self {
            settings: settings.clone(),
            disk_cache: DiskCache::new(
                settings.cache_folder.as_deref(),
                (&gpu.summary, &gpu.target),
            ),
            waiting_since: Instant::now(),
            tuning_allowance: Allowance::new(),
            pool: Arc::new(Pool::new(Arc::clone(&gpu), settings.memory_limit)),
            pipelines: Pipelines::new(settings.checked),
            transfers: Transfers::new(&gpu)?,
            idle_readbacks: Vec::new(),
            queue: Queue::new(Arc::clone(&gpu), fails_silently)?,
            recorded: Recorded::default(),
            head_start: None,
            private_pools: Vec::new(),
            faults: Faults::new(&gpu)?,
            clock: None,
            gpu,
        };
        runtime.probe_clock().map(|()| runtime)
    }

    pub fn adapter(&self) -> &AdapterSummary {
        &self.gpu.summary
    }

    pub fn target(&self) -> &Target {
        &self.gpu.target
    }

    /// Room for a result that stays on the GPU. It returns to the pool when dropped.
    pub fn allocate(&mut self, bytes: u64) -> Result<Storage, Error> {
        self.with_room(|pool| pool.lease(bytes))
    }

    fn new_pool(&mut self) -> Arc<Pool> {
        let pool = Arc::new(Pool::new(Arc::clone(&self.gpu), self.settings.memory_limit));
        self.private_pools.retain(|pool| pool.strong_count() > 0);
        self.private_pools.push(Arc::downgrade(&pool));
        pool
    }

    fn pools(&self) -> impl Iterator<Item = Arc<Pool>> {
        self.private_pools.iter().filter_map(Weak::upgrade).chain([Arc::clone(&self.pool)])
    }

    /// Runs `allocate`, and if memory is short, again once all that is idle has been freed.
    fn with_room<T>(
        &mut self,
        mut allocate: impl FnMut(&Arc<Pool>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match allocate(&self.pool) {
            Err(Error::OutOfMemory { .. }) => {
                self.empty_cache().and_then(|()| allocate(&self.pool))
            }
            result => result,
        }
    }

    /// After a loss nothing on this device works any more, and a new runtime must take over.
    pub fn is_lost(&self) -> bool {
        self.gpu.is_lost()
    }

    /// After a submit was refused, any tensor may be stale, so a new runtime must take over then too.
    pub fn has_dropped_work(&self) -> bool {
        self.gpu.has_dropped_work()
    }

    /// Destroys the device, as a driver's reset would.
    pub fn lose_device(&mut self) {
        self.gpu.device.destroy();
    }

    /// Drops the work that is not yet submitted without a word, as a driver might.
    pub fn lose_submit(&mut self) {
        self.queue.discard();
    }

    /// Waits if need be, and returns the faults that no thread has been told of.
    pub fn unreported_faults(&mut self) -> Vec<Error> {
        if self.faults.pending_bytes() > 0 {
            drop(self.fetch(Vec::new(), Patience::Endless));
        }
        self.faults.take_unreported()
    }

    /// Returns once the runtime's own thread has nothing left to give the driver.
    pub fn finish_submitting(&self) {
        self.queue.submitter.flush();
    }

    /// Frees the pool's idle memory.
    pub fn empty_cache(&mut self) -> Result<(), Error> {
        self.queue.submit()?;
        self.recorded.keep(0);
        self.pools().for_each(|pool| pool.empty());
        self.gpu.wait_with(None, Patience::UntilInterrupted)
    }

    /// The size of the GPU's own memory, if its driver tells.
    pub fn total_memory(&self) -> Option<u64> {
        self.gpu.total_memory()
    }

    /// The pooled bytes in use, and the most since the last `reset`.
    pub fn memory_in_use(&self, reset: bool) -> (u64, u64) {
        self.pool.in_use(reset)
    }

    fn compile(&mut self, shaders: &[&Shader]) -> Result<Vec<Arc<Pipeline>>, Error> {
        self.pipelines.get((&self.gpu, &self.disk_cache), shaders, self.waiting_since)
    }

    /// The WGSL of the pipelines compiled since this was last called.
    pub fn take_new_shaders(&mut self) -> Vec<Shader> {
        self.pipelines.take_new()
    }
}
