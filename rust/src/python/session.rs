//! The process's one runtime: opening it, replacing it once its device is lost, and keeping out
//! forked children and signal handlers.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::errors;
use crate::runtime::{Error, Runtime, Settings, lock, without_panics};

static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
/// The process that has loaded a driver, or zero.
static OWNER: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_HANDLING_SIGNALS: Cell<bool> = const { Cell::new(false) };
    /// What a signal handler raised while this thread waited for the GPU.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Relaxed))
}

/// Runs `work`, which may load a driver, with the GIL released.
pub fn with_driver<T: Send>(
    py: Python,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> PyResult<T> {
    if is_forked() {
        return Err(PyRuntimeError::new_err(
            "The GPU cannot be used in a forked child of a process that has used it. Fix: start \
             the child with spawn, as in multiprocessing.get_context(\"spawn\") or \
             DataLoader(..., multiprocessing_context=\"spawn\").",
        ));
    }
    if IS_HANDLING_SIGNALS.get() {
        return Err(PyRuntimeError::new_err(
            "A signal handler used the GPU while its thread was waiting for it. \
             Fix: set a flag in the handler, and do the work after the call.",
        ));
    }
    if OWNER.load(Relaxed) == 0 {
        OWNER.store(std::process::id(), Relaxed);
        // SAFETY: the thread holds the GIL, and the function uses nothing of Python.
        unsafe { pyo3::ffi::Py_AtExit(Some(before_exit)) };
    }
    errors::guarded(py, work).map_err(|error| RAISED.take().unwrap_or(error))
}

/// Runs `work` on the runtime, which it opens if need be.
pub fn with_runtime<T: Send>(
    py: Python,
    work: impl FnOnce(&mut Runtime) -> Result<T, Error> + Send,
) -> PyResult<T> {
    with_driver(py, || {
        let mut slot = lock(&RUNTIME);
        let runtime = match &mut *slot {
            Some(runtime) => runtime,
            None => {
                let settings = Settings::from_environment()?;
                slot.insert(Runtime::open(&Settings {
                    is_interrupted: Some(signalled),
                    ..settings
                })?)
            }
        };
        let result = without_panics(|| work(runtime));
        let has_failed = matches!(result, Err(Error::Device(_) | Error::Lost));
        if has_failed && without_panics(|| Ok(runtime.is_lost())).unwrap_or(true) {
            // Tearing a lost device down may panic too.
            drop(without_panics(|| Ok(slot.take().map(drop))));
            return Err(Error::Lost);
        }
        result
    })
}

/// The driver is about to be unloaded, so no thread of ours may still be inside it.
extern "C" fn before_exit() {
    if !is_forked()
        && let Ok(slot) = RUNTIME.try_lock()
    {
        slot.iter().for_each(Runtime::finish_submitting);
    }
}

/// The shaders that were compiled since the last call. It opens nothing.
pub fn take_new_shaders() -> Vec<String> {
    lock(&RUNTIME).as_mut().map(Runtime::take_new_shaders).unwrap_or_default()
}

/// Runs Python's signal handlers, and says whether one raised.
fn signalled() -> bool {
    IS_HANDLING_SIGNALS.set(true);
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    IS_HANDLING_SIGNALS.set(false);
    let has_raised = raised.is_some();
    RAISED.set(raised);
    has_raised
}

/// Something of the driver's. A forked child leaks it, since freeing it there could free the parent's.
pub struct Owned<T>(ManuallyDrop<T>);

impl<T> From<T> for Owned<T> {
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
