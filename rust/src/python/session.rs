//! The process's one runtime: opening it, replacing it once its device is lost, waiting for it,
//! and keeping out forked children.
//!
//! No Python runs while it is locked, so a signal handler or a finalizer may use it too.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::{errors, signals};
use crate::runtime::{Error, Event, Patience, Runtime, Settings, lock, without_panics};
use crate::shader::Shader;

static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
static HAS_DRIVER: AtomicBool = AtomicBool::new(false);
/// Set in a child of a process that had loaded a driver. Asking for the process's id instead would
/// cost every op a system call.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

#[cfg(unix)]
extern "C" fn after_fork() {
    IS_FORKED.store(true, Relaxed);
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
    if !HAS_DRIVER.swap(true, Relaxed) {
        // SAFETY: the handler only stores to an atomic, and Python never unloads an extension.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(None, None, Some(after_fork))
        };
        // SAFETY: the thread holds the GIL, and the function uses nothing of Python.
        unsafe { pyo3::ffi::Py_AtExit(Some(before_exit)) };
    }
    errors::guarded(py, work)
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
                    is_interrupted: Some(signals::take_ctrl_c),
                    ..settings
                })?)
            }
        };
        let result = without_panics(|| work(runtime));
        let has_failed = matches!(result, Err(Error::Device(_) | Error::Lost));
        let is_lost = has_failed && without_panics(|| Ok(runtime.is_lost())).unwrap_or(true);
        if is_lost || (has_failed && runtime.has_dropped_work()) {
            // Tearing a lost device down may panic too.
            drop(without_panics(|| Ok(slot.take().map(drop))));
        }
        if is_lost {
            return Err(Error::Lost);
        }
        result
    })
}

/// As [`with_runtime`], for `work` that waits. If that takes long, signal handlers run meanwhile,
/// and `work` is called again once the GPU has caught up.
pub fn waiting<T: Send>(
    py: Python,
    mut work: impl FnMut(&mut Runtime, Patience) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let first = with_runtime(py, |runtime| match work(runtime, Patience::Brief) {
        Err(Error::Busy) => runtime.record(false).map(Err),
        result => result.map(Ok),
    });
    first?.or_else(|event| {
        wait_for(py, &event)?;
        with_runtime(py, |runtime| work(runtime, Patience::UntilInterrupted))
    })
}

pub fn wait_for(py: Python, event: &Event) -> PyResult<()> {
    let has_passed = |runtime: &mut Runtime| match runtime.wait_for(event, Patience::Brief) {
        Err(Error::Busy) => Ok(false),
        result => result.map(|()| true),
    };
    while !with_runtime(py, has_passed)? {
        py.check_signals()?;
    }
    Ok(())
}

/// The driver is about to be unloaded, so no thread of ours may still be inside it.
extern "C" fn before_exit() {
    if !is_forked()
        && let Ok(mut slot) = RUNTIME.try_lock()
        && let Some(runtime) = &mut *slot
    {
        for fault in without_panics(|| Ok(runtime.unreported_faults())).unwrap_or_default() {
            drop(writeln!(
                std::io::stderr(),
                "torch-webgpu: work that nothing waited for failed. {fault}"
            ));
        }
        runtime.finish_submitting();
    }
}

/// The shaders that were compiled since the last call. It opens nothing.
pub fn take_new_shaders() -> Vec<Shader> {
    lock(&RUNTIME).as_mut().map(Runtime::take_new_shaders).unwrap_or_default()
}

pub fn is_deterministic(py: Python) -> PyResult<bool> {
    static ASK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    ASK.import(py, "torch", "are_deterministic_algorithms_enabled")?.call0()?.is_truthy()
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
