//! The plan that a browser plays: WGSL, with parameters, grids and sizes as formulas.
//!
//! The program is planned for a few ranges of its sizes, sets of features and sizes of GPU. Each
//! kernel keeps the variants that differ, and equal shaders, formulas and kernels appear once.

mod dialect;
mod document;
mod ranges;

pub use dialect::{for_browsers, save_all};

use super::Manifest;
use crate::ir::{Dim, FormulaScope, Kernel, Program};
use crate::plan::{Config, Error, Plan};
use crate::target::Target;
use document::{Document, Plans};

/// The smallest subgroup of each variant, fastest first: that of most GPUs, and WebGPU's least.
const SUBGROUP_SIZES: [Option<u32>; 3] = [Some(32), Some(4), None];
/// About the size of an integrated GPU, which gains nothing from work that is split finer.
const SMALL_GPU_MULTIPROCESSORS: i64 = 16;
/// The most storage buffers that Chromium lets a shader bind.
const MOST_BINDINGS: usize = 16;

pub struct BrowserPlan {
    pub json: Vec<u8>,
    /// Whether it reaches every maximum that the manifest declares.
    pub is_complete: bool,
}

pub fn plan(program: &Program, manifest: &Manifest, page_bytes: u64) -> Result<BrowserPlan, Error> {
    let _formulas = FormulaScope::open();
    let mut document = Document::new(program, page_bytes);
    let large = Target { page_bytes, wants_f16_variants: true, ..Target::BASELINE };
    let busy_threads = SMALL_GPU_MULTIPROCESSORS * Target::MULTIPROCESSOR_THREADS;
    let small = Target { busy_threads, registers: 128, ..large.clone() };
    let plan_for = |gpu: &Target, dims: &[Dim]| {
        let plan = |subgroup_size| {
            let (target, config) = (Target { subgroup_size, ..gpu.clone() }, Config::default());
            let baseline = Plan::over(program, dims, &target, &config)?;
            let target = Target { bindings: MOST_BINDINGS, ..target };
            let is_fused = |kernel: &Kernel| kernel.bodies.len() > 1;
            let fused = Plan::of_some(program, is_fused, dims, &target, &config)?;
            Ok(Plans { subgroup_size, baseline, fused })
        };
        SUBGROUP_SIZES.into_iter().map(plan).collect::<Result<Vec<_>, Error>>()
    };
    let plan_all = |dims: &[Dim]| Ok((plan_for(&large, dims)?, plan_for(&small, dims)?));
    let (symbols, mut is_complete) = (&manifest.symbols, true);
    let mut ladder = ranges::ladder(symbols).into_iter().peekable();
    while let Some(wanted) = ladder.next() {
        let (most, plans) = match ranges::shrink(program, symbols, &wanted, page_bytes, plan_all) {
            // The model's conditions rule out all of this narrow range.
            Err(Error::BadSize(_)) if ladder.peek().is_some() => continue,
            other => other?,
        };
        let reaches = |id: usize| symbols[id].max.is_none() || wanted[id] == Some(most[id]);
        is_complete &= (0..symbols.len()).all(reaches);
        document.add_range(most, &plans.0, &plans.1);
    }
    // Wide ranges, so that each length is a formula.
    let symbols: Vec<Dim> =
        (0..program.symbols.len()).map(|id| Dim::ranging(id, 0, i64::MAX)).collect();
    Ok(BrowserPlan { json: document.finish(&symbols), is_complete })
}
