//! Finds how wide the GPU is and how fast its memory, for the cost models.
//!
//! The first measurement is kept for good, since another could change the order of a plan's sums.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::runtime::peaks::{bandwidth, flops};
use crate::runtime::{DiskCache, Error, Gpu, Settings};
use crate::shader::probes;
use crate::target::Target;

const FILE: &str = "size";
/// What the probe should reach on one multiprocessor: most of 128 multiply-adds at 1.4 GHz.
const MULTIPROCESSOR_FLOPS: f64 = 3e11;
/// Even the smallest GPU needs the threads of this many to hide its waits.
const FEWEST_MULTIPROCESSORS: u32 = 4;
/// The operations in the time of one byte, on the GPUs that the cost models were fitted to.
const FITTED_OPERATIONS: f64 = 20.0;
const MOST_SLOWNESS: u32 = 8;
/// Two buffers of this size are more than the caches of all but the largest GPUs hold.
const COPY_BYTES: u64 = 64 << 20;
/// Each probe goes on for this long, so that the GPU's clock rises.
const MEASURING: Duration = Duration::from_millis(80);

#[derive(Serialize, Deserialize)]
struct Peaks {
    flops: f64,
    /// In bytes a second, unless there was no room for the probe.
    bandwidth: Option<f64>,
}

/// The adapter's target with its size. `counted` are the multiprocessors that its driver names.
pub fn sized(
    gpu: &Gpu,
    settings: &Settings,
    disk: &DiskCache,
    counted: Option<u32>,
) -> Result<Target, Error> {
    let mut target = gpu.target.clone();
    if settings.imitated.is_some() || (gpu.summary.software && !settings.injects("small-gpu")) {
        return Ok(target);
    }
    // The cost models take a few more than a round number for that number.
    let mut multiprocessors =
        counted.map(|count| count - count % (1 << count.ilog2().saturating_sub(3)));
    // A card's memory is made to match it, but an integrated GPU has whatever the computer has.
    if counted.is_none() || gpu.summary.device_type == "integrated" {
        let Peaks { flops, bandwidth } = peaks(gpu, disk)?;
        multiprocessors.get_or_insert(nearest_power_of_two(flops / MULTIPROCESSOR_FLOPS));
        let slowness = bandwidth.map_or(1.0, |bytes| flops / bytes / FITTED_OPERATIONS);
        target.memory_slowness = nearest_power_of_two(slowness).min(MOST_SLOWNESS);
    }
    let multiprocessors = multiprocessors.unwrap_or(0).max(FEWEST_MULTIPROCESSORS);
    Ok(Target {
        busy_threads: i64::from(multiprocessors) * Target::MULTIPROCESSOR_THREADS,
        ..target
    })
}

fn nearest_power_of_two(number: f64) -> u32 {
    1 << (number.log2().round() as u32).min(10)
}

fn peaks(gpu: &Gpu, disk: &DiskCache) -> Result<Peaks, Error> {
    if let Some(known) = disk.read(FILE).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(known);
    }
    let peaks = Peaks {
        flops: flops(gpu, (probes::speed(), probes::SPEED_FLOPS), MEASURING)?,
        bandwidth: match bandwidth(gpu, COPY_BYTES, MEASURING) {
            Err(Error::OutOfMemory { .. }) => None,
            measured => Some(measured?),
        },
    };
    disk.write(FILE, &serde_json::to_vec(&peaks).unwrap_or_default());
    Ok(peaks)
}
