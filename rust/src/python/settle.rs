//! Makes Python safe to enter from a C++ destructor, where any exception aborts the process.

use std::ffi::{c_int, c_void};

use pyo3::prelude::*;

/// Returns `result`, with no exception and no signal left pending. It runs no bytecode itself.
///
/// A pending exception goes to `keep`. One that a signal handler raises comes with the next bytecode.
#[pyfunction]
pub fn settle<'py>(
    result: Bound<'py, PyAny>,
    keep: Bound<'py, PyAny>,
    _owner: Bound<'py, PyAny>,
) -> Bound<'py, PyAny> {
    let py = result.py();
    if let Some(pending) = PyErr::take(py) {
        drop(keep.call1((pending.into_value(py),)));
    }
    if let Err(raised) = py.check_signals() {
        // SAFETY: `raise` gets the box, once.
        unsafe {
            pyo3::ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(raised)).cast())
        };
    }
    result
}

extern "C" fn raise(error: *mut c_void) -> c_int {
    // SAFETY: the pointer is the box that `settle` made.
    let error = unsafe { Box::from_raw(error.cast::<PyErr>()) };
    Python::attach(|py| error.restore(py));
    -1
}
