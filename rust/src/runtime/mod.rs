//! Runs plans on a wgpu device: it owns the buffers, the pipelines and the dispatch loop.

mod adapter;
mod call;
mod disk_cache;
mod error;
mod event;
mod executable;
mod gpu;
mod memory;
mod pipelines;
mod pool;
mod probes;
mod profile;
mod progress;
mod queue;
mod settings;
mod setup;
mod stats;
mod submitter;
mod transfer;
mod tuner;

use std::sync::Arc;
use std::time::Instant;

pub use adapter::{AdapterSummary, adapters};
pub use call::{Argument, Call};
pub use disk_cache::DiskCache;
pub use error::Error;
pub use event::Event;
pub use executable::Executable;
pub use pool::Storage;
pub use profile::DispatchTime;
pub use settings::Settings;
pub use stats::{Counter, STATS};
pub use tuner::Effort;

use crate::codegen::{BOUNDS_FAULT, Capabilities, DIVISION_FAULT, INDEX_FAULT, Shader};
use gpu::Gpu;
use pipelines::{Pipeline, Pipelines};
use pool::Pool;
use queue::Queue;
use transfer::{Download, Transfers};
#[cfg(feature = "python")]
pub(crate) use {error::without_panics, gpu::lock};

/// One device, and all that is kept on it between calls.
pub struct Runtime {
    gpu: Arc<Gpu>,
    settings: Settings,
    pub disk_cache: DiskCache,
    /// When the program that is being made ready was first asked for.
    waiting_since: Instant,
    pool: Arc<Pool>,
    pipelines: Pipelines,
    transfers: Transfers,
    queue: Queue,
    /// What [`Binding::Faults`](crate::codegen::Binding) binds in every dispatch.
    faults: wgpu::Buffer,
    /// Whether a dispatch that can set a fault bit was queued since the bits were last read.
    may_have_faulted: bool,
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Storages that outlive it keep the pool alive.
        self.pool.empty();
    }
}

impl Runtime {
    pub fn open(settings: &Settings) -> Result<Self, Error> {
        use wgpu::BufferUsages as Usage;
        let gpu = Arc::new(adapter::open(settings)?);
        Ok(Self {
            settings: settings.clone(),
            disk_cache: DiskCache::new(
                settings.cache_folder.as_deref(),
                (&gpu.summary, &gpu.capabilities),
            ),
            waiting_since: Instant::now(),
            pool: Arc::new(Pool::new(Arc::clone(&gpu), settings.memory_limit)),
            pipelines: Pipelines::new(settings.checked),
            transfers: Transfers::new(&gpu)?,
            queue: Queue::new(Arc::clone(&gpu))?,
            may_have_faulted: false,
            faults: gpu.create_buffer(4, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?,
            gpu,
        })
    }

    pub fn adapter(&self) -> &AdapterSummary {
        &self.gpu.summary
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.gpu.capabilities
    }

    /// Room for a result that stays on the GPU. It returns to the pool when dropped.
    pub fn allocate(&mut self, bytes: u64) -> Result<Storage, Error> {
        self.with_room(|pool| pool.lease(bytes))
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

    /// Destroys the device, as a driver's reset would.
    pub fn lose_device(&mut self) {
        self.gpu.device.destroy();
    }

    /// A copy of `bytes` that stays on the GPU, and is freed when dropped.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<Storage, Error> {
        let storage = self.zeros(bytes.len() as u64)?;
        self.write(&storage, bytes)?;
        Ok(storage)
    }

    /// Likewise for zeros, which is what a new buffer holds.
    pub fn zeros(&mut self, bytes: u64) -> Result<Storage, Error> {
        self.with_room(|pool| pool.dedicated(bytes))
    }

    /// Queues the zeroing of `storage`.
    pub fn clear(&mut self, storage: &Storage) -> Result<(), Error> {
        self.gpu.check_owner(storage.owner)?;
        storage.note_write();
        for page in &storage.pages {
            self.queue.encoder().clear_buffer(&page.buffer, 0, None);
        }
        self.queue.hold(&storage.pages);
        Ok(())
    }

    /// Queues a copy of `bytes` into the start of `storage`.
    pub fn write(&mut self, storage: &Storage, bytes: &[u8]) -> Result<(), Error> {
        self.write_at(storage, 0, bytes)
    }

    /// Likewise from the byte `start` on.
    pub(crate) fn write_at(
        &mut self,
        storage: &Storage,
        start: u64,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.gpu.check_owner(storage.owner)?;
        let (len, end) = (bytes.len(), start + bytes.len() as u64);
        // A copy moves whole words, so it must not start or end inside one that holds other data.
        let ends_well = end == storage.bytes() || (end < storage.bytes() && end.is_multiple_of(4));
        if !(start.is_multiple_of(4) && ends_well) {
            return Err(Error::Arguments(format!("{len} bytes cannot be written there")));
        }
        storage.note_write();
        self.transfers.upload(&mut self.queue, storage, start, bytes)
    }

    /// Waits, and fills `bytes` from the start of `storage`.
    pub fn read(&mut self, storage: &Storage, bytes: &mut [u8]) -> Result<(), Error> {
        self.gpu.check_owner(storage.owner)?;
        if bytes.len() as u64 > storage.bytes() {
            return Err(Error::Arguments(format!("{} bytes cannot be read there", bytes.len())));
        }
        self.finish(Download::of(storage, bytes, &self.gpu).collect())
    }

    /// Waits for all queued work, and reports its faults.
    pub fn synchronize(&mut self) -> Result<(), Error> {
        self.finish(Vec::new())
    }

    /// Returns once the runtime's own thread has nothing left to give the driver.
    pub fn finish_submitting(&self) {
        self.queue.submitter.flush();
    }

    /// Frees the pool's idle memory.
    pub fn empty_cache(&mut self) -> Result<(), Error> {
        self.queue.submit()?;
        self.pool.empty();
        self.gpu.wait(None)
    }

    /// The pooled bytes in use, and the most since the last `reset`.
    pub fn memory_in_use(&self, reset: bool) -> (u64, u64) {
        self.pool.in_use(reset)
    }

    fn compile(&mut self, shaders: &[&Shader]) -> Result<Vec<Arc<Pipeline>>, Error> {
        self.pipelines.get((&self.gpu, &self.disk_cache), shaders, self.waiting_since)
    }

    fn finish(&mut self, downloads: Vec<Download>) -> Result<(), Error> {
        let mut faults = 0;
        let flag = self.may_have_faulted.then(|| Download {
            source: &self.faults,
            target: bytemuck::bytes_of_mut(&mut faults),
        });
        self.transfers.finish(&mut self.queue, flag.into_iter().chain(downloads).collect())?;
        self.may_have_faulted = false;
        self.pool.trim();
        if faults != 0 {
            self.queue.encoder().clear_buffer(&self.faults, 0, None);
        }
        match faults {
            faults if faults & BOUNDS_FAULT != 0 => {
                Err(Error::device("a shader went out of bounds"))
            }
            faults if faults & INDEX_FAULT != 0 => Err(Error::IndexOutOfRange),
            faults if faults & DIVISION_FAULT != 0 => Err(Error::DivisionByZero),
            _ => Ok(()),
        }
    }

    /// The WGSL of the pipelines compiled since this was last called.
    pub fn take_new_shaders(&mut self) -> Vec<String> {
        self.pipelines.take_new()
    }
}
