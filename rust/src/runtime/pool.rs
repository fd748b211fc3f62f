//! GPU memory: whole buffers in size classes, reused from call to call.
//!
//! wgpu tracks hazards for whole buffers, so one arena would put a barrier between all dispatches.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use wgpu::BufferUsages as Usage;

use super::faults::Contents;
use super::gpu::{Gpu, lock};
use super::unified::{self, HostAddress, Owner};
use super::{Error, STATS};

/// Idle memory may reach this, or twice the most that was recently in use if that is more.
const IDLE_FLOOR: u64 = 256 << 20;
const SMALLEST: u64 = 256;
pub(super) const USAGE: Usage = Usage::STORAGE.union(Usage::COPY_SRC).union(Usage::COPY_DST);

/// One wgpu buffer.
pub(super) struct Page {
    /// Never reused, so equal numbers mean that a cached bind group still holds.
    pub id: u64,
    pub buffer: wgpu::Buffer,
    /// On unified memory, where the host may read and write it.
    pub host: Option<HostAddress>,
    /// What it adds to the GPU's memory, which is nothing if it lies in the host's.
    allocated: u64,
}

impl Drop for Page {
    fn drop(&mut self) {
        // Cached bind groups would keep the memory alive. wgpu waits for work in flight.
        self.buffer.destroy();
        STATS.bytes_allocated.subtract(self.allocated);
    }
}

/// The memory of one tensor, as pages of one binding each.
pub struct Storage {
    pub(super) pages: Vec<Arc<Page>>,
    bytes: u64,
    /// The id of its device.
    pub(super) owner: u64,
    pool: Option<Arc<Pool>>,
    version: AtomicU64,
    contents: Mutex<Contents>,
}

fn unused_number() -> u64 {
    static NUMBERS: AtomicU64 = AtomicU64::new(0);
    NUMBERS.fetch_add(1, Relaxed)
}

impl Storage {
    fn new(pages: Vec<Arc<Page>>, bytes: u64, gpu: &Gpu, pool: Option<Arc<Pool>>) -> Self {
        let (version, contents) = (AtomicU64::new(unused_number()), Mutex::default());
        Self { pages, bytes, owner: gpu.id, pool, version, contents }
    }

    /// One that lies in `bytes`, if the GPU can read them there. Nothing may write to it.
    ///
    /// # Safety
    ///
    /// `bytes` must stay valid for as long as `owner` lives.
    pub(super) unsafe fn imported(gpu: &Gpu, bytes: &[u8], owner: &Owner) -> Option<Self> {
        let page = |part| {
            // SAFETY: the caller vouches for it.
            let buffer = unsafe { unified::import(gpu, part, Arc::clone(owner)) }?;
            Some(Arc::new(Page { id: unused_number(), buffer, host: None, allocated: 0 }))
        };
        let pages =
            bytes.chunks(gpu.target.page_bytes as usize).map(page).collect::<Option<_>>()?;
        Some(Self::new(pages, bytes.len() as u64, gpu, None))
    }

    /// No other storage has it, and every write changes it.
    pub(super) fn version(&self) -> u64 {
        self.version.load(Relaxed)
    }

    pub(super) fn contents(&self) -> Contents {
        let mut contents = lock(&self.contents);
        contents.refresh();
        contents.clone()
    }

    /// `after` says what is known of the new contents, given what was of the old.
    pub(super) fn note_write(&self, after: impl FnOnce(&Contents) -> Contents) {
        self.version.store(unused_number(), Relaxed);
        let mut contents = lock(&self.contents);
        contents.refresh();
        *contents = after(&contents);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            lock(&pool.state).give_back(std::mem::take(&mut self.pages));
        }
    }
}

pub(super) struct Pool {
    gpu: Arc<Gpu>,
    limit: Option<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By size and id, with the time that each fell idle. Always taking the lowest id gives a
    /// repeated call the same buffers, and so its cached bind groups.
    idle: BTreeMap<(u64, u64), (u64, Arc<Page>)>,
    idle_bytes: u64,
    leased_bytes: u64,
    /// The most leased at once. It decays, so that memory goes back after one large call.
    recent_peak: u64,
    peak: u64,
    clock: u64,
}

/// The size of the buffer that holds `bytes`: at most an eighth more past 64 KiB, and a sixteenth
/// past 4 MiB.
pub(super) fn size_class(bytes: u64) -> u64 {
    let power = bytes.max(SMALLEST).next_power_of_two();
    match power.ilog2() {
        ..=16 => power,
        17..=22 => bytes.next_multiple_of(power / 16),
        _ => bytes.next_multiple_of(power / 32),
    }
}

impl Pool {
    pub fn new(gpu: Arc<Gpu>, limit: Option<u64>) -> Self {
        Self { gpu, limit, state: Mutex::default() }
    }

    /// Storage that comes from the pool and returns to it.
    pub fn lease(self: &Arc<Self>, bytes: u64) -> Result<Storage, Error> {
        self.lease_as(bytes, size_class)
    }

    /// Likewise with no room to spare, for what lives too long to gain from a size class.
    pub fn lease_exactly(self: &Arc<Self>, bytes: u64) -> Result<Storage, Error> {
        self.lease_as(bytes, |size| size.max(1).next_multiple_of(SMALLEST))
    }

    fn lease_as(self: &Arc<Self>, bytes: u64, rounded: fn(u64) -> u64) -> Result<Storage, Error> {
        let mut storage = Storage::new(Vec::new(), bytes, &self.gpu, Some(Arc::clone(self)));
        for size in self.page_sizes(bytes).map(rounded) {
            let mut state = lock(&self.state);
            let page = state.take(size).map_or_else(|| self.create(size, &mut state), Ok)?;
            state.leased_bytes += size;
            state.recent_peak = state.recent_peak.max(state.leased_bytes);
            state.peak = state.peak.max(state.leased_bytes);
            storage.pages.push(page);
        }
        Ok(storage)
    }

    /// Whether no storage has any of these.
    pub fn are_idle(&self, pages: &[Arc<Page>]) -> bool {
        let state = lock(&self.state);
        pages.iter().all(|page| state.idle.contains_key(&(page.buffer.size(), page.id)))
    }

    /// Storage of just the size needed, which is freed when dropped.
    pub fn dedicated(&self, bytes: u64) -> Result<Storage, Error> {
        // Whole vectors, since a shader may read the last element as part of one.
        let create =
            |size: u64| self.create(size.max(1).next_multiple_of(16), &mut lock(&self.state));
        let pages = self.page_sizes(bytes).map(create).collect::<Result<_, _>>()?;
        Ok(Storage::new(pages, bytes, &self.gpu, None))
    }

    /// Marks a wait for the GPU, and frees the longest-idle buffers that exceed the bound.
    pub fn trim(&self) {
        let mut state = lock(&self.state);
        state.shrink();
        state.recent_peak -= state.recent_peak / 32;
    }

    pub fn empty(&self) {
        lock(&self.state).shrink_to(0);
    }

    /// The leased bytes, and the most since the last `reset`.
    pub fn in_use(&self, reset: bool) -> (u64, u64) {
        let mut state = lock(&self.state);
        if reset {
            state.peak = state.leased_bytes;
        }
        (state.leased_bytes, state.peak)
    }

    fn page_sizes(&self, bytes: u64) -> impl Iterator<Item = u64> + use<> {
        let page = self.gpu.target.page_bytes;
        (0..bytes.div_ceil(page).max(1)).map(move |number| page.min(bytes - number * page))
    }

    fn create(&self, size: u64, state: &mut State) -> Result<Arc<Page>, Error> {
        state.shrink();
        let (held, limit) = (STATS.bytes_allocated.get(), self.limit);
        if limit.is_some_and(|limit| held + size > limit) {
            return Err(Error::OutOfMemory { wanted: size, held, limit });
        }
        let (buffer, host) = if self.gpu.is_unified {
            unified::create(&self.gpu, size).map(|(buffer, host)| (buffer, Some(host)))?
        } else {
            (self.gpu.create_buffer(size, USAGE)?, None)
        };
        STATS.bytes_allocated.add(size);
        Ok(Arc::new(Page { id: unused_number(), buffer, host, allocated: size }))
    }
}

impl State {
    fn take(&mut self, size: u64) -> Option<Arc<Page>> {
        let key = *self.idle.range((size, 0)..=(size, u64::MAX)).next()?.0;
        self.idle_bytes -= size;
        self.idle.remove(&key).map(|(_, page)| page)
    }

    fn give_back(&mut self, pages: Vec<Arc<Page>>) {
        self.clock += 1;
        for page in pages {
            let size = page.buffer.size();
            self.leased_bytes -= size;
            self.idle_bytes += size;
            self.idle.insert((size, page.id), (self.clock, page));
        }
    }

    fn shrink(&mut self) {
        self.shrink_to(IDLE_FLOOR.max(2 * self.recent_peak));
    }

    fn shrink_to(&mut self, bound: u64) {
        if self.idle_bytes <= bound {
            return;
        }
        let mut by_age: Vec<_> = self.idle.iter().map(|(key, (since, _))| (*since, *key)).collect();
        by_age.sort_unstable();
        for (_, key) in by_age {
            if self.idle_bytes > bound {
                self.idle.remove(&key);
                self.idle_bytes -= key.0;
            }
        }
    }
}
