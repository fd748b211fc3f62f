//! A progress bar, which shows only on a terminal and only once the work has taken a while.

use std::env::var_os;
use std::io::{IsTerminal, stderr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// A test cannot know how to make compiling slow, so it may take this away.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(if var_os("_TORCH_WEBGPU_IMPATIENT").is_some() { 0 } else { 2 })
});
/// The tuner compiles, so two bars may show at once.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
const TEMPLATE: &str = "torch-webgpu: {prefix} [{bar:30}] {pos}/{len}";

pub(super) struct Progress {
    task: &'static str,
    total: usize,
    /// The steps that the bar does not count yet.
    unshown: AtomicU64,
    /// When the user began to wait, which may be before this task.
    since: Instant,
    bar: OnceLock<ProgressBar>,
}

impl Progress {
    pub fn new(task: &'static str, total: usize, since: Instant) -> Self {
        Self { task, total, unshown: AtomicU64::new(0), since, bar: OnceLock::new() }
    }

    pub fn advance(&self) {
        self.unshown.fetch_add(1, Relaxed);
        if self.since.elapsed() > *PATIENCE && stderr().is_terminal() {
            self.bar.get_or_init(|| self.show()).inc(self.unshown.swap(0, Relaxed));
        }
    }

    fn show(&self) -> ProgressBar {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::new(self.total as u64).with_style(style.progress_chars("# "));
        BARS.add(bar.with_prefix(self.task).with_finish(ProgressFinish::AndClear))
    }
}
