//! An open device, with wgpu's errors turned from panics into values.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{AdapterSummary, Error, STATS};
use crate::codegen::Capabilities;

/// How long a wait polls before it sleeps. Waking up takes a good part of a small model's time.
const SPIN: Duration = Duration::from_millis(10);

pub(super) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub capabilities: Capabilities,
    pub summary: AdapterSummary,
    /// The first error since the last [`Gpu::check`].
    error: Arc<Mutex<Option<String>>>,
}

/// Locks even after a panic elsewhere: everything behind the runtime's locks stays usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        capabilities: Capabilities,
        summary: AdapterSummary,
    ) -> Self {
        let error = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&error);
        device.on_uncaptured_error(Arc::new(move |found: wgpu::Error| {
            lock(&slot).get_or_insert(found.to_string());
        }));
        Self { device, queue, capabilities, summary, error }
    }

    pub fn check(&self) -> Result<(), Error> {
        lock(&self.error).take().map_or(Ok(()), |cause| Err(Error::Device(cause)))
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), Error> {
        self.check()?;
        let (started, may_spin) = (Instant::now(), !self.summary.software);
        loop {
            let timeout = (may_spin && started.elapsed() < SPIN).then_some(Duration::ZERO);
            let submission_index = submission_index.clone();
            match self.device.poll(wgpu::PollType::Wait { submission_index, timeout }) {
                Err(wgpu::PollError::Timeout) => std::hint::spin_loop(),
                result => return result.map_err(Error::device).and_then(|_| self.check()),
            }
        }
    }

    pub fn create_buffer(
        &self,
        size: u64,
        usage: wgpu::BufferUsages,
    ) -> Result<wgpu::Buffer, Error> {
        // A failed allocation still returns a handle, so only a scope can tell.
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: usage.contains(wgpu::BufferUsages::MAP_WRITE),
        });
        if pollster::block_on(scope.pop()).is_some() {
            return Err(Error::OutOfMemory { wanted: size, held: STATS.bytes_allocated.get() });
        }
        STATS.buffers_created.add(1);
        self.check().map(|()| buffer)
    }
}
