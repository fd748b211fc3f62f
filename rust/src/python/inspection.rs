//! What the bug report asks of the GPU in use.

use pyo3::prelude::*;

use super::with_runtime;

/// What kernels are planned for, once the probes have run.
#[pyfunction]
pub fn describe_target(py: Python) -> PyResult<String> {
    with_runtime(py, |runtime| Ok(format!("{:?}", runtime.target())))
}

/// Bytes a second, operations a second in float32, and those of the tensor cores.
#[pyfunction]
pub fn measure_peaks(py: Python) -> PyResult<(f64, f64, Option<f64>)> {
    let peaks = with_runtime(py, |runtime| runtime.measure_peaks())?;
    Ok((peaks.bytes, peaks.flops, peaks.tensor_core_flops))
}
