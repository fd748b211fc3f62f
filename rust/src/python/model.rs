//! Exported models, as Python sees them. Host memory arrives as it does for a program.

use std::path::PathBuf;

use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyValueError};
use pyo3::prelude::*;

use super::device::storage_at;
use super::program::start;
use super::session::{Owned, is_deterministic, waiting};
use super::{errors, with_runtime};
use crate::export::{
    self, Archive, Description, Entry, Error, Input, Manifest, ModelFile, browser,
};
use crate::ir::{DType, Program};
use crate::runtime::{self, Argument, Settings};
use crate::target::Target;

/// An input's name, dtype and shape, and the address and length of its bytes.
type Given = (String, String, Vec<u64>, usize, usize);

#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Model {
    model: Owned<export::Model>,
    /// Each one's name, its manifest's JSON, and whether the order of threads may show in a result.
    #[pyo3(get)]
    entry_points: Vec<(String, Vec<u8>, bool)>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, path: PathBuf) -> PyResult<Self> {
        // A bad file is reported as such, even where there is no adapter.
        let open = || Archive::open(ModelFile::open(&path)?);
        let archive = raised(errors::guarded(py, || Ok(open()))?)?;
        let describe = |each: &Entry| {
            (each.name.clone(), each.manifest_text.clone(), each.program.depends_on_order())
        };
        let entry_points = archive.entries.iter().map(describe).collect();
        let model = with_runtime(py, |runtime| split(export::Model::new(runtime, archive)))?;
        Ok(Self { model: raised(model)?.into(), entry_points })
    }

    fn output_shapes(&self, name: &str, inputs: Vec<Given>) -> PyResult<Vec<Vec<u64>>> {
        let entry = raised(self.model.entry_point(name))?;
        let (manifest, program) = (entry.manifest(), &entry.executable().program);
        let described = inputs.iter().map(describe).collect::<PyResult<Vec<_>>>()?;
        raised(manifest.bind(&described).and_then(|sizes| manifest.output_shapes(program, &sizes)))
    }

    fn run(
        &self,
        py: Python,
        name: &str,
        inputs: Vec<Given>,
        outputs: Vec<(usize, usize)>,
        seed: u64,
    ) -> PyResult<()> {
        let inputs = borrowed(&inputs)?;
        let entry = raised(self.model.entry_point(name))?;
        entry.executable().set_deterministic(is_deterministic(py)?);
        // SAFETY: the caller keeps each output alive, and they are fresh, so none overlaps.
        let target = |(at, len)| unsafe { std::slice::from_raw_parts_mut(start(at, len), len) };
        let outputs = outputs.into_iter().map(target).map(Argument::Write).collect();
        let started = with_runtime(py, |gpu| split(entry.start(gpu, &inputs, outputs, seed)));
        let mut started = raised(started?)?;
        waiting(py, |runtime, patience| started.finish(runtime, patience))
    }

    /// As `run`, with the addresses of device tensors that each start a storage.
    fn run_on_device(
        &self,
        py: Python,
        name: &str,
        inputs: Vec<Given>,
        outputs: Vec<(usize, usize)>,
        seed: u64,
    ) -> PyResult<()> {
        let find = |(at, len): (usize, usize)| (len > 0).then(|| storage_at(at as u64)).transpose();
        let sources = inputs.iter().map(|(.., at, len)| find((*at, *len)));
        let sources = sources.collect::<PyResult<Vec<_>>>()?;
        let targets = outputs.into_iter().map(find).collect::<PyResult<Vec<_>>>()?;
        let described = inputs.iter().map(describe).collect::<PyResult<Vec<_>>>()?;
        let inputs: Vec<_> =
            described.into_iter().zip(sources.iter().map(Option::as_deref)).collect();
        let outputs: Vec<_> = targets.iter().map(Option::as_deref).collect();
        let entry = raised(self.model.entry_point(name))?;
        entry.executable().set_deterministic(is_deterministic(py)?);
        raised(with_runtime(py, |gpu| split(entry.run_resident(gpu, &inputs, &outputs, seed)))?)
    }

    fn reset(&self, py: Python) -> PyResult<()> {
        raised(with_runtime(py, |runtime| split(self.model.reset(runtime)))?)
    }
}

fn describe((name, dtype, shape, ..): &Given) -> PyResult<Description<'_>> {
    let dtype: DType = serde_json::from_value(dtype.as_str().into())
        .map_err(|error| PyValueError::new_err(error.to_string()))?;
    Ok((name, dtype, shape))
}

fn borrowed(inputs: &[Given]) -> PyResult<Vec<Input<'_>>> {
    let mut all = Vec::new();
    for given @ (.., address, nbytes) in inputs {
        let (name, dtype, shape) = describe(given)?;
        // SAFETY: the caller keeps each input alive for the call.
        let bytes = unsafe { std::slice::from_raw_parts(start(*address, *nbytes), *nbytes) };
        all.push(Input { name, dtype, shape, bytes });
    }
    Ok(all)
}

/// Takes out the runtime's errors, which become the exceptions that they do for any program.
fn split<T>(result: Result<T, Error>) -> Result<Result<T, Error>, runtime::Error> {
    match result {
        Err(Error::Runtime(error)) => Err(error),
        other => Ok(other),
    }
}

fn raised<T>(result: Result<T, Error>) -> PyResult<T> {
    result.map_err(|error| match &error {
        Error::Io(cause) => std::io::Error::new(cause.kind(), error.to_string()).into(),
        Error::HostMemory(_) => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    })
}

/// The plan for browsers, and whether it reaches every declared maximum. It needs no GPU.
#[pyfunction]
pub fn browser_plan(py: Python, low_ir: &[u8], manifest: &[u8]) -> PyResult<(Vec<u8>, bool)> {
    let (program, settings) =
        errors::guarded(py, || Ok((Program::decode(low_ir)?, Settings::from_environment()?)))?;
    let manifest = raised(Manifest::decode(manifest, &program))?;
    let page_bytes = settings.page_bytes.unwrap_or(Target::BASELINE.page_bytes);
    let plan = errors::guarded(py, || Ok(browser::plan(&program, &manifest, page_bytes)))?;
    let plan = plan.map_err(|error| {
        PyNotImplementedError::new_err(format!("A browser could not run this model. {error}"))
    })?;
    Ok((plan.json, plan.is_complete))
}
