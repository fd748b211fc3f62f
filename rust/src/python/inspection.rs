//! What the bug report asks of the GPU in use, and what a stand-in for Metal asks of a plan.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::program::Program;
use super::with_runtime;
use crate::ir::Kernel;
use crate::plan::{Config, Dispatch, Plan};
use crate::problem::Slot;
use crate::shader::{Binding, translate};

/// What kernels are planned for, once the probes have run.
#[pyfunction]
pub fn describe_target(py: Python) -> PyResult<String> {
    with_runtime(py, |runtime| Ok(format!("{:?}", runtime.target())))
}

/// Bytes a second, operations a second in float32, and those of the tensor cores.
#[pyfunction]
pub fn measure_peaks(py: Python) -> PyResult<(f64, f64, Option<f64>)> {
    let peaks = with_runtime(py, |runtime| runtime.measure_peaks())?;
    Ok((peaks.bytes, peaks.flops, peaks.tensor_core_flops))
}

/// A dispatch's MSL, its grid, its parameters, and for each binding its kind or its argument's number.
type MetalLaunch = (String, [u32; 2], Vec<u32>, Vec<String>);

/// All that it takes to run a program's MSL without Metal, if it uses no memory but its arguments.
/// The `target` is JSON. For tests.
#[pyfunction]
pub fn metal_launches(
    program: &Program,
    symbols: Vec<i64>,
    target: &str,
) -> PyResult<Option<Vec<MetalLaunch>>> {
    let target = serde_json::from_str(target).map_err(|e| PyValueError::new_err(e.to_string()))?;
    let program = &program.executable().program;
    let Ok(plan) = Plan::new(program, &symbols, &target, &Config::default()) else {
        return Ok(None);
    };
    let launch = |(kernel, dispatch): (&Kernel, &Dispatch)| {
        let mut pages = dispatch.pages.iter();
        let bound = dispatch.shader.bindings.iter().map(|binding| {
            let Binding::Storage { .. } = binding else { return Some(format!("{binding:?}")) };
            let (Slot::Operand(operand), 0) = *pages.next()? else { return None };
            let number = program.arguments().position(|(id, _)| id == kernel.operands[operand])?;
            Some(number.to_string())
        });
        let msl = translate(&dispatch.shader).ok().map(|it| it.msl).filter(|it| !it.is_empty())?;
        Some((msl, dispatch.grid, dispatch.parameters.clone(), bound.collect::<Option<_>>()?))
    };
    let kernels = program.kernels.iter().zip(&plan.kernels);
    let all = kernels.flat_map(|(kernel, plan)| plan.dispatches.iter().map(move |it| (kernel, it)));
    Ok(all.map(launch).collect())
}
