//! Makes Python safe to enter from C++ code in which any exception aborts the process.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

const SIGINT: c_int = 2;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A callable that returns `result` and runs no bytecode. Ctrl-C waits for as long as it lives.
///
/// A pending exception goes to `keep`. One that a signal handler raises comes with the next bytecode.
#[pyfunction]
pub fn settle(
    result: Py<PyAny>,
    keep: Bound<'_, PyAny>,
    _owner: Bound<'_, PyAny>,
) -> PyResult<Settled> {
    let py = keep.py();
    if let Some(pending) = PyErr::take(py) {
        drop(keep.call1((pending.into_value(py),)));
    }
    if let Err(raised) = py.check_signals() {
        postpone(raised);
    }
    Ok(Settled { result, handler: Signals::get(py)?.hold_interrupts(py) })
}

#[pyclass(frozen)]
pub struct Settled {
    result: Py<PyAny>,
    /// Ctrl-C's own handler, while a stand-in has its place.
    handler: Option<Py<PyAny>>,
}

#[pymethods]
impl Settled {
    fn __call__(&self) -> &Py<PyAny> {
        &self.result
    }
}

impl Drop for Settled {
    fn drop(&mut self) {
        let Some(handler) = &self.handler else { return };
        Python::attach(|py| drop(Signals::get(py).map(|signals| signals.swap(py, handler))));
        if IS_INTERRUPTED.swap(false, Ordering::Relaxed) {
            // SAFETY: any thread may call this at any time.
            unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        }
    }
}

#[pyfunction]
fn note_interrupt(_number: c_int, _frame: Bound<'_, PyAny>) {
    IS_INTERRUPTED.store(true, Ordering::Relaxed);
}

/// The functions of `_signal`, since those of `signal` wrap them in bytecode.
struct Signals {
    get_handler: Py<PyAny>,
    set_handler: Py<PyAny>,
    stand_in: Py<PyAny>,
}

impl Signals {
    fn get(py: Python<'_>) -> PyResult<&Self> {
        static SIGNALS: PyOnceLock<Signals> = PyOnceLock::new();
        SIGNALS.get_or_try_init(py, || {
            let module = py.import("_signal")?;
            Ok(Self {
                get_handler: module.getattr("getsignal")?.unbind(),
                set_handler: module.getattr("signal")?.unbind(),
                stand_in: wrap_pyfunction!(note_interrupt, py)?.into_any().unbind(),
            })
        })
    }

    /// The handler that it replaced, if Ctrl-C could have raised on this thread.
    fn hold_interrupts(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let handler = self.get_handler.call1(py, (SIGINT,)).ok()?;
        (handler.bind(py).is_callable() && self.swap(py, &self.stand_in)).then_some(handler)
    }

    /// False on any thread but the main one, which alone runs handlers.
    fn swap(&self, py: Python<'_>, handler: &Py<PyAny>) -> bool {
        loop {
            match self.set_handler.call1(py, (SIGINT, handler)) {
                Ok(_) => return true,
                // Python's own refusal has no traceback, and a handler's exception has.
                Err(refusal)
                    if refusal.is_instance_of::<PyException>(py)
                        && refusal.traceback(py).is_none() =>
                {
                    return false;
                }
                Err(raised) => postpone(raised),
            }
        }
    }
}

fn postpone(error: PyErr) {
    // SAFETY: `raise` gets the box, once.
    unsafe { pyo3::ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(error)).cast()) };
}

extern "C" fn raise(error: *mut c_void) -> c_int {
    // SAFETY: the pointer is the box that `postpone` made.
    let error = unsafe { Box::from_raw(error.cast::<PyErr>()) };
    Python::attach(|py| error.restore(py));
    -1
}
