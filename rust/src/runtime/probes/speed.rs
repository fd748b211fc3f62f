//! Measures how much work the GPU may be given at once, before a desktop's watchdog resets it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::runtime::stopwatch::{LONG_ENOUGH, Stopwatch};
use crate::runtime::{DiskCache, Error, Gpu, Settings};
use crate::shader::probes;
use crate::target::Target;

/// The longest work takes this long at the GPU's peak. Watchdogs allow two seconds, and real
/// kernels are several times slower than the probe.
const SECONDS: f64 = 0.25;
const LEAST_WORK: u64 = 1 << 28;
const MOST_WORK: u64 = 1 << 40;
/// Another program may have had the GPU, so the best of this many processes counts.
const PROCESSES: u32 = 3;
const FILE: &str = "speed";

#[derive(Default, Serialize, Deserialize)]
struct Record {
    longest_work: u64,
    processes: u32,
}

pub fn longest_work(gpu: &Gpu, settings: &Settings, disk: &DiskCache) -> Result<u64, Error> {
    if settings.injects("slow-gpu") {
        return measure(gpu, 10 * LONG_ENOUGH);
    }
    // Nothing watches over a driver that computes on the CPU.
    if gpu.summary.software {
        return Ok(Target::BASELINE.longest_work);
    }
    let known = disk.read(FILE).and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let mut record: Record = known.unwrap_or_default();
    if record.processes < PROCESSES && record.longest_work < MOST_WORK {
        record.longest_work = record.longest_work.max(measure(gpu, Duration::ZERO)?);
        record.processes += 1;
        disk.write(FILE, &serde_json::to_vec(&record).unwrap_or_default());
    }
    Ok(record.longest_work)
}

/// Times ever larger dispatches, each `delay` later than it ends. Returns a power of two.
fn measure(gpu: &Gpu, delay: Duration) -> Result<u64, Error> {
    let stopwatch = Stopwatch::new(gpu, &probes::speed(), 4)?;
    let (mut groups, mut long_runs, mut work) = (32, 0, LEAST_WORK);
    // A first run may be long only because the GPU was asleep, so each long one is repeated.
    while long_runs < 2 && work < MOST_WORK && groups <= 1 << 15 {
        let elapsed = stopwatch.time(groups, 1)? + delay;
        let rate = (u64::from(groups) * probes::SPEED_FLOPS) as f64 / elapsed.as_secs_f64();
        work = work.max((rate * SECONDS) as u64);
        (groups, long_runs) =
            if elapsed < LONG_ENOUGH { (4 * groups, 0) } else { (groups, long_runs + 1) };
    }
    Ok(1 << work.min(MOST_WORK).ilog2())
}
