//! An open device, with wgpu's errors turned from panics into values.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{AdapterSummary, Error, STATS};
use crate::target::Target;

/// How long a wait polls before it sleeps. Waking up takes a good part of a small model's time.
pub(super) const SPIN: Duration = Duration::from_millis(10);
/// How long it then sleeps before it asks whether to go on.
const NAP: Duration = Duration::from_millis(50);

/// What may end a wait early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Nothing, since giving up would leave something half written.
    Endless,
    /// [`Settings::is_interrupted`](super::Settings), with [`Error::Interrupted`].
    UntilInterrupted,
    /// A few hundredths of a second, with [`Error::Busy`]. Nothing has changed by then, so the
    /// caller may do other work with the runtime and then ask again.
    Brief,
}

pub(super) struct Gpu {
    /// Tells it from a device that was lost before it.
    pub id: u64,
    pub is_interrupted: Option<fn() -> bool>,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub target: Target,
    pub summary: AdapterSummary,
    /// The host reaches its memory in place.
    pub is_unified: bool,
    /// The first error since the last [`Gpu::check`].
    error: Arc<Mutex<Option<String>>>,
    is_lost: Arc<AtomicBool>,
    has_dropped_work: AtomicBool,
}

/// Locks even after a panic elsewhere: everything behind the runtime's locks stays usable.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        target: Target,
        summary: AdapterSummary,
    ) -> Self {
        let error = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&error);
        device.on_uncaptured_error(Arc::new(move |found: wgpu::Error| {
            lock(&slot).get_or_insert(found.to_string());
        }));
        let is_lost = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_lost);
        device.set_device_lost_callback(move |_, _| flag.store(true, Relaxed));
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let id = OPENED.fetch_add(1, Relaxed);
        Self {
            id,
            is_interrupted: None,
            is_unified: false,
            device,
            queue,
            target,
            summary,
            error,
            is_lost,
            has_dropped_work: AtomicBool::new(false),
        }
    }

    /// Waits, since wgpu may report a loss only once the device is idle.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed) || {
            drop(self.device.poll(wgpu::PollType::wait_indefinitely()));
            self.is_lost.load(Relaxed)
        }
    }

    /// An error unless `owner` is this device's id.
    pub fn check_owner(&self, owner: u64) -> Result<(), Error> {
        if owner == self.id { Ok(()) } else { Err(Error::Lost) }
    }

    /// Notes that a submit was refused, and has the next [`Gpu::check`] fail.
    pub fn report_dropped_work(&self, cause: String) {
        self.has_dropped_work.store(true, Relaxed);
        lock(&self.error).get_or_insert(cause);
    }

    pub fn has_dropped_work(&self) -> bool {
        self.has_dropped_work.load(Relaxed)
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.is_lost.load(Relaxed) {
            return Err(Error::Lost);
        }
        lock(&self.error).take().map_or(Ok(()), |cause| Err(Error::Device(cause)))
    }

    /// Waits for one submission, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), Error> {
        self.wait_with(submission_index, Patience::Endless)
    }

    pub fn wait_with(
        &self,
        submission_index: Option<wgpu::SubmissionIndex>,
        patience: Patience,
    ) -> Result<(), Error> {
        self.check()?;
        let (started, may_spin) = (Instant::now(), !self.summary.software);
        loop {
            let spins = may_spin && started.elapsed() < SPIN;
            let timeout = Some(if spins { Duration::ZERO } else { NAP });
            let submission_index = submission_index.clone();
            match self.device.poll(wgpu::PollType::Wait { submission_index, timeout }) {
                Err(wgpu::PollError::Timeout) if spins => std::hint::spin_loop(),
                Err(wgpu::PollError::Timeout) => self.check().and_then(|()| self.bear(patience))?,
                result => return result.map_err(Error::device).and_then(|_| self.check()),
            }
        }
    }

    /// Fails if a wait that has gone on for a while must end.
    pub fn bear(&self, patience: Patience) -> Result<(), Error> {
        match patience {
            Patience::Brief => Err(Error::Busy),
            Patience::UntilInterrupted if self.is_interrupted.is_some_and(|ask| ask()) => {
                Err(Error::Interrupted)
            }
            _ => Ok(()),
        }
    }

    /// Gives the device up, so that all later use of it fails with [`Error::Lost`].
    pub fn abandon(&self) {
        self.is_lost.store(true, Relaxed);
        self.device.destroy();
    }

    /// wgpu does not say, so Vulkan is asked for its largest heap on the device.
    pub fn total_memory(&self) -> Option<u64> {
        #[cfg(any(windows, target_os = "linux"))]
        {
            const DEVICE_LOCAL: u32 = 1;
            // SAFETY: the handles are alive, and are only queried.
            let memory = unsafe {
                let device = self.device.as_hal::<wgpu::hal::api::Vulkan>()?;
                let instance = device.shared_instance().raw_instance();
                instance.get_physical_device_memory_properties(device.raw_physical_device())
            };
            let heaps = memory.memory_heaps_as_slice().iter();
            heaps.filter(|heap| heap.flags.as_raw() & DEVICE_LOCAL != 0).map(|heap| heap.size).max()
        }
        #[cfg(not(any(windows, target_os = "linux")))]
        None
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
            let held = STATS.bytes_allocated.get();
            return Err(Error::OutOfMemory { wanted: size, held, limit: None });
        }
        STATS.buffers_created.add(1);
        self.check().map(|()| buffer)
    }
}
