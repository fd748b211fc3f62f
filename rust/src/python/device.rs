//! What a device offers besides programs: copies, waiting, events and memory.

use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::program::start;
use super::session::{Owned, wait_for, waiting};
use super::{tensors, with_runtime};
use crate::runtime::{self, Error, Patience, Runtime, lock};

pub fn storage_at(address: u64) -> PyResult<std::sync::Arc<runtime::Storage>> {
    match tensors::find(address)? {
        (storage, 0) => Ok(storage),
        _ => Err(PyValueError::new_err("A copy starts inside a storage. Fix: clone the view.")),
    }
}

/// Queues a copy from the host into the start of a storage.
#[pyfunction]
pub fn write(py: Python, target: u64, source: usize, nbytes: usize) -> PyResult<()> {
    let storage = storage_at(target)?;
    // SAFETY: see the contract of [`super::program`].
    let bytes = unsafe { std::slice::from_raw_parts(start(source, nbytes), nbytes) };
    with_runtime(py, |runtime| runtime.write(&storage, bytes))
}

/// Waits, and copies the start of a storage to the host.
#[pyfunction]
pub fn read(py: Python, source: u64, target: usize, nbytes: usize) -> PyResult<()> {
    let storage = storage_at(source)?;
    // SAFETY: see the contract of [`super::program`].
    let bytes = unsafe { std::slice::from_raw_parts_mut(start(target, nbytes), nbytes) };
    waiting(py, |runtime, patience| runtime.read(&storage, bytes, patience))
}

#[pyfunction]
pub fn synchronize(py: Python) -> PyResult<()> {
    waiting(py, |runtime, patience| runtime.read_all(Vec::new(), patience))
}

#[pyfunction]
pub fn empty_cache(py: Python) -> PyResult<()> {
    with_runtime(py, Runtime::empty_cache)
}

/// Destroys the device, as a driver's reset would. For tests.
#[pyfunction]
pub fn lose_device(py: Python) -> PyResult<()> {
    with_runtime(py, |runtime| {
        runtime.lose_device();
        Ok(())
    })
}

/// Drops the work that is not yet submitted, as a driver might without a word. For tests.
#[pyfunction]
pub fn lose_submit(py: Python) -> PyResult<()> {
    with_runtime(py, |runtime| {
        runtime.lose_submit();
        Ok(())
    })
}

/// The pooled bytes in use, and the most since the last `reset`.
#[pyfunction]
pub fn memory_in_use(py: Python, reset: bool) -> PyResult<(u64, u64)> {
    with_runtime(py, |runtime| Ok(runtime.memory_in_use(reset)))
}

#[pyfunction]
pub fn total_memory(py: Python) -> PyResult<Option<u64>> {
    with_runtime(py, |runtime| Ok(runtime.total_memory()))
}

#[pyfunction]
pub fn has_timestamps(py: Python) -> PyResult<bool> {
    with_runtime(py, |runtime| Ok(runtime.has_timestamps()))
}

#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Event(Owned<runtime::Event>);

#[pymethods]
impl Event {
    #[new]
    fn new(py: Python, timed: bool) -> PyResult<Self> {
        with_runtime(py, |runtime| runtime.record(timed).map(|event| Self(event.into())))
    }

    fn has_passed(&self, py: Python, wait: bool) -> PyResult<bool> {
        if wait {
            wait_for(py, &self.0)?;
            return waiting(py, |runtime, patience| runtime.report_faults(&self.0, patience))
                .map(|()| true);
        }
        with_runtime(py, |runtime| runtime.has_passed(&self.0))
    }

    fn seconds_until(&self, py: Python, end: &Self) -> PyResult<f64> {
        waiting(py, |runtime, patience| runtime.seconds_between([&self.0, &end.0], patience))
    }
}

/// A copy of the start of a storage, on its way to the host while later work goes on.
#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Readback(Owned<Mutex<runtime::Readback>>);

#[pymethods]
impl Readback {
    #[new]
    fn new(py: Python, source: u64, nbytes: usize) -> PyResult<Self> {
        let storage = storage_at(source)?;
        let started = with_runtime(py, |runtime| runtime.start_readback(&storage, nbytes))?;
        Ok(Self(Mutex::new(started).into()))
    }

    /// Waits for it. Signal handlers run meanwhile.
    fn receive(&self, py: Python) -> PyResult<Vec<u8>> {
        let ask = |runtime: &mut Runtime| match runtime.receive(&mut lock(&self.0), Patience::Brief)
        {
            Err(Error::Busy) => Ok(None),
            result => result.map(Some),
        };
        loop {
            match with_runtime(py, ask)? {
                Some(bytes) => return Ok(bytes),
                None => py.check_signals()?,
            }
        }
    }
}
