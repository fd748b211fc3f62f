//! Turns errors, and panics, into Python exceptions.

use pyo3::exceptions::{PyIndexError, PyKeyboardInterrupt, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::runtime::{Error, Fault, without_panics};

pyo3::import_exception!(torch, OutOfMemoryError);
pyo3::create_exception!(torch_webgpu._native, DeviceLost, PyRuntimeError);

/// Runs `work` with the GIL released.
pub fn guarded<T: Send>(py: Python, work: impl FnOnce() -> Result<T, Error> + Send) -> PyResult<T> {
    py.detach(|| without_panics(work)).map_err(|error| {
        let message = error.to_string();
        match error {
            Error::IndexOutOfRange | Error::Spoiled(Fault::Index) => PyIndexError::new_err(message),
            Error::Interrupted => PyKeyboardInterrupt::new_err(()),
            Error::OutOfMemory { .. } => OutOfMemoryError::new_err(message),
            Error::Lost => DeviceLost::new_err(message),
            Error::Program(_) | Error::Setting { .. } | Error::Arguments(_) => {
                PyValueError::new_err(message)
            }
            _ => PyRuntimeError::new_err(message),
        }
    })
}
