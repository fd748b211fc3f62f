//! The `torch_webgpu._native` module. It converts between Python's objects and the runtime's.

mod calls;
mod device;
mod digest;
mod dlpack;
mod errors;
mod inspection;
mod model;
mod program;
mod session;
mod signals;
mod tensors;

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::runtime::{self, AdapterSummary, Error, STATS, Settings};
use crate::{export, ir, shader};
use session::{with_driver, with_runtime};

fn adapter_dict(py: Python, adapter: AdapterSummary) -> PyResult<Bound<PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("name", adapter.name)?;
    dict.set_item("backend", adapter.backend)?;
    dict.set_item("device_type", adapter.device_type)?;
    dict.set_item("driver", adapter.driver)?;
    dict.set_item("software", adapter.software)?;
    dict.set_item("selected", adapter.selected)?;
    Ok(dict)
}

#[pyfunction]
fn adapters(py: Python) -> PyResult<Vec<Bound<PyDict>>> {
    let found = with_driver(py, || Ok(runtime::adapters(&Settings::from_environment()?)))?;
    found.into_iter().map(|adapter| adapter_dict(py, adapter)).collect()
}

/// Opens the device if need be, and describes its adapter.
#[pyfunction]
fn open_adapter(py: Python) -> PyResult<Bound<PyDict>> {
    adapter_dict(py, with_runtime(py, |runtime| Ok(runtime.adapter().clone()))?)
}

/// The buffers that one kernel may use, the bytes in one binding, and whether it has subgroups.
#[pyfunction]
fn limits(py: Python) -> PyResult<(usize, u64, bool)> {
    with_runtime(py, |runtime| {
        let target = runtime.target();
        Ok((target.bindings, target.page_bytes, target.subgroup_size.is_some()))
    })
}

#[pyfunction]
fn stats() -> HashMap<&'static str, u64> {
    HashMap::from([
        ("dispatches", STATS.dispatches.get()),
        ("submits", STATS.submits.get()),
        ("bytes_uploaded", STATS.bytes_uploaded.get()),
        ("bytes_downloaded", STATS.bytes_downloaded.get()),
        ("pipelines_compiled", STATS.pipelines_compiled.get()),
        ("plans_made", STATS.plans_made.get()),
        ("bytes_allocated", STATS.bytes_allocated.get()),
    ])
}

#[pyfunction]
fn bytes_staged() -> u64 {
    STATS.bytes_staged.get()
}

#[pyfunction]
fn buffers_created() -> u64 {
    STATS.buffers_created.get()
}

#[pyfunction]
fn calls_replayed() -> u64 {
    STATS.calls_replayed.get()
}

#[pyfunction]
fn calls_anticipated() -> u64 {
    STATS.calls_anticipated.get()
}

#[pyfunction]
fn kernels_tuned() -> u64 {
    STATS.kernels_tuned.get()
}

#[pyfunction]
fn read_cache(py: Python, name: &str) -> PyResult<Option<Vec<u8>>> {
    with_runtime(py, |runtime| Ok(runtime.disk_cache.read(name)))
}

#[pyfunction]
fn write_cache(py: Python, name: &str, contents: &[u8]) -> PyResult<()> {
    with_runtime(py, |runtime| {
        runtime.disk_cache.write(name, contents);
        Ok(())
    })
}

/// The name and arity of each scalar op.
#[pyfunction]
fn scalar_ops() -> Vec<(&'static str, usize)> {
    ir::Op::ALL.iter().map(|op| (op.name(), op.arity())).collect()
}

/// Translates the shaders compiled since the last call to MSL and HLSL, and counts them.
/// Those that a browser could get are also written to `folder`, as it would get them.
#[pyfunction]
#[pyo3(signature = (folder = None))]
fn translate_new_shaders(py: Python, folder: Option<PathBuf>) -> PyResult<usize> {
    errors::guarded(py, || {
        let shaders = session::take_new_shaders();
        shaders
            .iter()
            .try_for_each(|each| shader::translate(each).map(drop))
            .map_err(Error::Device)?;
        if let Some(folder) = &folder {
            export::browser::save_all(&shaders, folder)
                .map_err(|e| Error::Device(e.to_string()))?;
        }
        Ok(shaders.len())
    })
}

// Reading tensors through DLPack relies on the GIL.
#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::calls::{CallCache, Launch};
    #[pymodule_export]
    use super::device::{
        Event, Readback, empty_cache, has_timestamps, lose_device, lose_submit, memory_in_use,
        read, synchronize, total_memory, write,
    };
    #[pymodule_export]
    use super::digest::digest;
    #[pymodule_export]
    use super::errors::DeviceLost;
    #[pymodule_export]
    use super::inspection::{describe_target, measure_peaks, metal_launches};
    #[pymodule_export]
    use super::model::{Model, browser_plan};
    #[pymodule_export]
    use super::program::{Program, Storage, allocate, share, upload};
    #[pymodule_export]
    use super::signals::{set_signal_handler, settle, with_stand_ins, without_signals};
    #[pymodule_export]
    use super::tensors::{Allocator, Layouts};
    #[pymodule_export]
    use super::{
        adapters, buffers_created, bytes_staged, calls_anticipated, calls_replayed, kernels_tuned,
        limits, open_adapter, read_cache, scalar_ops, stats, translate_new_shaders, write_cache,
    };
}
