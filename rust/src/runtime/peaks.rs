//! The most that the GPU can do, measured with shaders that do nothing else.

use std::time::Duration;

use super::stopwatch::Stopwatch;
use super::{Error, Gpu, Runtime};
use crate::shader::{Shader, peaks, probes};

/// An idle GPU needs half a second of work to reach its full clock.
const MEASURING: Duration = Duration::from_millis(700);
const MOST_GROUPS: u32 = 1 << 15;
/// Each of the copy's two buffers. It is more than a GPU's cache holds.
const COPY_BYTES: u64 = 256 << 20;

/// All are for one second.
#[derive(Clone, Copy, Debug)]
pub struct Peaks {
    /// Read and written, by a copy.
    pub bytes: f64,
    pub flops: f64,
    /// In float16, with sums in float32.
    pub tensor_core_flops: Option<f64>,
}

impl Runtime {
    /// Takes a few seconds.
    pub fn measure_peaks(&mut self) -> Result<Peaks, Error> {
        let (gpu, products) = (&*self.gpu, self.gpu.target.tensor_cores.map(peaks::products));
        Ok(Peaks {
            bytes: bandwidth(gpu, COPY_BYTES, MEASURING)?,
            flops: flops(gpu, (probes::speed(), probes::SPEED_FLOPS), MEASURING)?,
            tensor_core_flops: products.map(|job| flops(gpu, job, MEASURING)).transpose()?,
        })
    }
}

/// That of a copy between two buffers of so many bytes, or of one binding each if that is less.
pub(super) fn bandwidth(gpu: &Gpu, bytes: u64, time: Duration) -> Result<f64, Error> {
    let bytes = bytes.min(gpu.target.page_bytes).max(peaks::COPY_GROUP_BYTES);
    let groups = (bytes / peaks::COPY_GROUP_BYTES) as u32;
    let rate =
        Stopwatch::new(gpu, &peaks::copy(), bytes)?.groups_a_second(groups..=groups, time)?;
    Ok(rate * 2.0 * peaks::COPY_GROUP_BYTES as f64)
}

/// Those of a shader that does so many in `each` workgroup.
pub(super) fn flops(
    gpu: &Gpu,
    (shader, each): (Shader, u64),
    time: Duration,
) -> Result<f64, Error> {
    Ok(Stopwatch::new(gpu, &shader, 4096)?.groups_a_second(8..=MOST_GROUPS, time)? * each as f64)
}
