//! Plans programs without running them, for tests and for tuning by hand.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::session::with_runtime;
use crate::ir::Program;
use crate::plan::{Config, Plan};
use crate::target::Target;

/// Each dispatch's schedule, WGSL and bytes of shared memory, and then each kernel's candidates.
type Planned = (Vec<(String, String, u32)>, Vec<Vec<String>>);

/// The plan for a program. The `target`, the `config` and the candidates are JSON. A target lists how
/// it differs from the baseline; with none, the plan is for the adapter in use.
#[pyfunction]
#[pyo3(signature = (program, symbols, target = None, config = "{}"))]
pub fn plan(
    py: Python,
    program: &[u8],
    symbols: Vec<i64>,
    target: Option<&str>,
    config: &str,
) -> PyResult<Planned> {
    let invalid = |error: &dyn std::fmt::Display| PyValueError::new_err(error.to_string());
    let program = Program::decode(program).map_err(|error| invalid(&error))?;
    let config: Config = serde_json::from_str(config).map_err(|error| invalid(&error))?;
    let target: Target = match target {
        Some(json) => serde_json::from_str(json).map_err(|error| invalid(&error))?,
        None => with_runtime(py, |runtime| Ok(runtime.target().clone()))?,
    };
    let plan = Plan::new(&program, &symbols, &target, &config).map_err(|error| invalid(&error))?;
    let dispatches = plan
        .dispatches()
        .map(|it| (it.schedule.clone(), it.shader.wgsl.clone(), it.shader.workgroup_bytes));
    let as_json = |config: &Config| serde_json::to_string(config).unwrap_or_default();
    let candidates =
        plan.kernels.iter().map(|kernel| kernel.candidates.iter().map(as_json).collect());
    Ok((dispatches.collect(), candidates.collect()))
}
