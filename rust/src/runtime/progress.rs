//! A progress bar, which shows only on a terminal and only once the work has taken a while.

use std::env::var_os;
use std::io::{IsTerminal, Write, stderr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A test cannot know how to make compiling slow, so it may take this away.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(if var_os("_TORCH_WEBGPU_IMPATIENT").is_some() { 0 } else { 2 })
});
const WIDTH: usize = 30;

pub(super) struct Progress {
    problem: &'static str,
    total: usize,
    done: AtomicUsize,
    /// When the user began to wait, which may be before this problem.
    since: Instant,
    is_shown: AtomicBool,
}

impl Progress {
    pub fn new(problem: &'static str, total: usize, since: Instant) -> Self {
        Self { problem, total, done: AtomicUsize::new(0), since, is_shown: AtomicBool::new(false) }
    }

    pub fn advance(&self) {
        let done = self.done.fetch_add(1, Relaxed) + 1;
        if self.since.elapsed() > *PATIENCE && stderr().is_terminal() {
            self.is_shown.store(true, Relaxed);
            let bar = "#".repeat(WIDTH * done / self.total.max(done));
            let (problem, total) = (self.problem, self.total);
            drop(write!(stderr(), "\rtorch-webgpu: {problem} [{bar:WIDTH$}] {done}/{total}"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if *self.is_shown.get_mut() {
            drop(write!(stderr(), "\r{:79}\r", ""));
        }
    }
}
