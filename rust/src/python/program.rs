//! Programs and GPU storage, as Python sees them.
//!
//! Host memory arrives as an address and a length, since the crate knows nothing of tensors.
//! The private Python side keeps each tensor alive for the call, and passes fresh ones to write.

use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::session::{Owned, is_deterministic, waiting};
use super::{errors, tensors, with_runtime};
use crate::ir::Role;
use crate::plan::{Config, Dispatch, Plan};
use crate::runtime::{self, Argument, Call, Effort, Executable};
use crate::shader;

#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Storage(Owned<Arc<runtime::Storage>>);

impl From<runtime::Storage> for Storage {
    fn from(storage: runtime::Storage) -> Self {
        Self(Arc::new(storage).into())
    }
}

#[pymethods]
impl Storage {
    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.bytes()
    }
}

#[pyfunction]
pub fn upload(py: Python, address: usize, nbytes: usize) -> PyResult<Storage> {
    // SAFETY: see the module's contract.
    let bytes = unsafe { std::slice::from_raw_parts(start(address, nbytes), nbytes) };
    with_runtime(py, |runtime| runtime.upload(bytes).map(Storage::from))
}

/// Like `upload` but with no copy, where the GPU can read the bytes in place. It holds `owner`,
/// which must keep them as they are, until the GPU is done with them.
#[pyfunction]
pub fn share(
    py: Python,
    address: usize,
    nbytes: usize,
    owner: Py<PyAny>,
) -> PyResult<Option<Storage>> {
    let owner: runtime::Owner = Arc::new(owner);
    // SAFETY: see the module's contract, which the owner extends.
    with_runtime(py, |runtime| unsafe {
        let bytes = std::slice::from_raw_parts(start(address, nbytes), nbytes);
        Ok(runtime.share(bytes, &owner).map(Storage::from))
    })
}

#[pyfunction]
pub fn allocate(py: Python, nbytes: u64) -> PyResult<Storage> {
    with_runtime(py, |runtime| runtime.allocate(nbytes).map(Storage::from))
}

/// An empty tensor's address is null, which no slice may have.
pub fn start(address: usize, nbytes: usize) -> *mut u8 {
    if nbytes == 0 {
        std::ptr::dangling_mut()
    } else {
        std::ptr::with_exposed_provenance_mut(address)
    }
}

/// A dispatch's kernel, schedule, seconds, WGSL, bytes and floating-point operations.
type ProfileRow = (String, String, f64, String, u64, u64);
/// Each dispatch's schedule, WGSL and bytes of shared memory, and then each kernel's candidates.
type Planned = (Vec<(String, String, u32)>, Vec<Vec<String>>);
/// A shader as WGSL, SPIR-V, MSL and HLSL. A text is empty if that platform never gets the shader.
type Translated = (String, Vec<u8>, String, String);

fn invalid(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

#[pyclass(frozen, module = "torch_webgpu._native")]
pub struct Program(Owned<Executable>);

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (low_ir, tune_thoroughly = false, replays = false))]
    fn new(py: Python, low_ir: &[u8], tune_thoroughly: bool, replays: bool) -> PyResult<Self> {
        let mut executable = errors::guarded(py, || Executable::decode(low_ir))?;
        if tune_thoroughly {
            executable.effort = Effort::Thorough;
        }
        executable.replays = replays;
        executable.set_deterministic(is_deterministic(py)?);
        Ok(Self(executable.into()))
    }

    fn set_single_op(&self) {
        self.0.set_single_op();
    }

    fn text(&self) -> String {
        self.0.program.to_string()
    }

    /// Says that `run` is about to be called, once its buffers have been found.
    fn anticipate(&self, py: Python) -> PyResult<()> {
        if !self.0.is_in_a_loop() {
            return Ok(());
        }
        with_runtime(py, |runtime| runtime.anticipate(&self.0))
    }

    fn run(
        &self,
        py: Python,
        symbols: Vec<i64>,
        scalars: Vec<u64>,
        buffers: Vec<Buffer>,
    ) -> PyResult<()> {
        let mut call =
            Call { symbols: &symbols, scalars: &scalars, arguments: self.arguments(&buffers) };
        let mut started = None;
        waiting(py, |runtime, patience| {
            let leases = started.take().map_or_else(|| runtime.start(&self.0, &call), Ok)?;
            runtime.download(started.insert(leases), &mut call, patience)
        })
    }

    /// Plans it without running it. The `target`, the `config` and the candidates are JSON. A target
    /// lists how it differs from the baseline; with none, the plan is for the adapter in use.
    #[pyo3(signature = (symbols, target = None, config = "{}"))]
    fn plan(
        &self,
        py: Python,
        symbols: Vec<i64>,
        target: Option<&str>,
        config: &str,
    ) -> PyResult<Planned> {
        let config = serde_json::from_str(config).map_err(invalid)?;
        let target = match target {
            Some(json) => serde_json::from_str(json).map_err(invalid)?,
            None => with_runtime(py, |runtime| Ok(runtime.target().clone()))?,
        };
        let mut plan = Plan::new(&self.0.program, &symbols, &target, &config).map_err(invalid)?;
        let row = |it: &Dispatch| {
            (it.schedule.clone(), it.shader.wgsl.clone(), it.shader.workgroup_bytes)
        };
        let as_json = |config: &Config| serde_json::to_string(config).unwrap_or_default();
        let candidates = plan.kernels.iter().map(|it| it.candidates.iter().map(as_json).collect());
        let candidates = candidates.collect();
        plan.fuse_merges(&self.0.program, &target);
        Ok((plan.dispatches().map(row).collect(), candidates))
    }

    /// Plans it for a `target`, as `plan` does, and writes each dispatch for the platforms' compilers.
    fn translate(&self, symbols: Vec<i64>, target: &str) -> PyResult<Vec<Translated>> {
        let target = serde_json::from_str(target).map_err(invalid)?;
        let mut plan =
            Plan::new(&self.0.program, &symbols, &target, &Config::default()).map_err(invalid)?;
        plan.fuse_merges(&self.0.program, &target);
        let translated = |Dispatch { shader, .. }: &Dispatch| {
            let shader::Translation { msl, hlsl } = shader::translate(shader).map_err(invalid)?;
            let words =
                shader::spirv::compile(shader, shader::spirv::NEWEST, false).map_err(invalid)?;
            Ok((shader.wgsl.clone(), bytemuck::cast_slice(&words).to_vec(), msl, hlsl))
        };
        plan.dispatches().map(translated).collect()
    }

    /// Like `run`, and returns a row for each dispatch.
    /// `timing` is the seconds of warm-up, the repeats, and a forced config as JSON.
    fn profile(
        &self,
        py: Python,
        symbols: Vec<i64>,
        scalars: Vec<u64>,
        buffers: Vec<Buffer>,
        timing: (f64, usize, String),
    ) -> PyResult<Vec<ProfileRow>> {
        let config: Option<Config> = serde_json::from_str(&timing.2).map_err(invalid)?;
        let warm_up = Duration::try_from_secs_f64(timing.0).map_err(invalid)?;
        let call =
            Call { symbols: &symbols, scalars: &scalars, arguments: self.arguments(&buffers) };
        let times = with_runtime(py, |runtime| {
            runtime.profile(&self.0, call, config.as_ref(), (warm_up, timing.1))
        })?;
        Ok(times
            .into_iter()
            .map(|time| {
                (
                    time.kernel,
                    time.schedule,
                    time.seconds,
                    time.wgsl,
                    time.work.bytes,
                    time.work.flops,
                )
            })
            .collect())
    }
}

/// A [`Storage`], the address of a tensor on the GPU, or a host address and a length.
enum Buffer {
    Gpu(Arc<runtime::Storage>, u64),
    Host(usize, usize),
}

impl FromPyObject<'_, '_> for Buffer {
    type Error = PyErr;

    fn extract(buffer: Borrowed<PyAny>) -> PyResult<Self> {
        if buffer.is_instance_of::<PyInt>() {
            tensors::find(buffer.extract()?).map(|(storage, offset)| Self::Gpu(storage, offset))
        } else if let Ok(storage) = buffer.cast::<Storage>() {
            Ok(Self::Gpu(Arc::clone(&storage.get().0), 0))
        } else {
            buffer.extract().map(|(address, nbytes)| Self::Host(address, nbytes))
        }
    }
}

impl Program {
    pub fn executable(&self) -> &Executable {
        &self.0
    }

    fn arguments<'a>(&self, buffers: &'a [Buffer]) -> Vec<Argument<'a>> {
        let roles = self.0.program.arguments().map(|(_, buffer)| buffer.role);
        // The runtime reports a surplus, so it must see one.
        let roles = roles.chain(std::iter::repeat(Role::Input));
        let convert = |(buffer, role): (&'a Buffer, Role)| match *buffer {
            Buffer::Gpu(ref storage, offset) => Argument::Resident(storage, offset),
            // SAFETY: see the module's contract. What is written overlaps no other argument.
            Buffer::Host(address, nbytes) => unsafe {
                let start = start(address, nbytes);
                if role.is_writable() {
                    Argument::Write(std::slice::from_raw_parts_mut(start, nbytes))
                } else {
                    Argument::Read(std::slice::from_raw_parts(start, nbytes))
                }
            },
        };
        buffers.iter().zip(roles).map(convert).collect()
    }
}
