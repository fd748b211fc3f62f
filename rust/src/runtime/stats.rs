//! The process's running totals.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Counter(AtomicU64);

impl Counter {
    const fn zero() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(super) fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

pub struct Stats {
    pub dispatches: Counter,
    pub submits: Counter,
    /// Tensor data only, as is `bytes_downloaded`.
    pub bytes_uploaded: Counter,
    pub bytes_downloaded: Counter,
    /// What of any transfer went through a staging buffer.
    pub bytes_staged: Counter,
    pub pipelines_compiled: Counter,
    /// Of whole programs, each for one set of sizes or for a range of them.
    pub plans_made: Counter,
    pub kernels_tuned: Counter,
    pub calls_replayed: Counter,
    /// Those of them that began before their arguments were known.
    pub calls_anticipated: Counter,
    pub buffers_created: Counter,
    /// Storage held now, whether in use or idle in the pool.
    pub bytes_allocated: Counter,
}

pub static STATS: Stats = Stats {
    dispatches: Counter::zero(),
    submits: Counter::zero(),
    bytes_uploaded: Counter::zero(),
    bytes_downloaded: Counter::zero(),
    bytes_staged: Counter::zero(),
    pipelines_compiled: Counter::zero(),
    plans_made: Counter::zero(),
    kernels_tuned: Counter::zero(),
    calls_replayed: Counter::zero(),
    calls_anticipated: Counter::zero(),
    buffers_created: Counter::zero(),
    bytes_allocated: Counter::zero(),
};
