//! The tiles for tensor cores, and their cost.
//!
//! Loading the operands takes longer than multiplying them. The constants are a rough fit to
//! products and convolutions on an NVIDIA H100, which `benches/sweep.py linear convolution` can check.

use super::candidates::{by_cycles, workgroups};
use super::{Gemm, gathers, tensor};
use crate::kernels::cores::{Cores, TensorFormat, multiprocessors};
use crate::kernels::{Schedule, ceil_div};
use crate::problem::Problem;
use crate::target::Target;

/// The tile and the step in fragments. Each has 2 × 2 subgroups, and the last fits any problem.
const TILES: [([u32; 2], u32); 12] = [
    ([8, 8], 4),
    ([8, 8], 2),
    ([8, 6], 4),
    ([8, 4], 4),
    ([8, 4], 2),
    ([4, 8], 4),
    ([4, 4], 8),
    ([4, 4], 4),
    ([4, 4], 2),
    ([2, 4], 8),
    ([2, 2], 8),
    ([2, 2], 2),
];

/// A multiprocessor's cycles for each 16-bit element that it loads, each product and each result.
const LOAD_CYCLES: f64 = 0.063;
const PRODUCT_CYCLES: f64 = 0.0005;
const RESULT_CYCLES: f64 = 0.17;
/// Matrices that take float32 run on the usual arithmetic units, at 128 products a cycle.
const SLOW_PRODUCT_CYCLES: f64 = 1.0 / 128.0;
/// Those for the barriers of a step.
const STEP_CYCLES: f64 = 200.0;
/// An element that is loaded on its own costs this many of the others.
const GATHER: f64 = 4.0;
/// A workgroup that has a multiprocessor to itself takes this much longer, since nothing runs while
/// it waits.
const ALONE: f64 = 1.4;

pub fn ranked(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    let Some(format @ TensorFormat { cores, parts, .. }) = tensor(problem, target) else {
        return Vec::new();
    };
    let sized = TILES.into_iter().map(|(tile, step)| Gemm {
        tile: tile.map(|count| count * cores.fragment),
        step: step * cores.fragment / format.halves(),
        cores: Cores::Tensor { subgroups: [2, 2] },
        double_buffered: false,
    });
    let gathers = gathers(problem).contains(&true);
    // A long step of a large tile takes too many registers to gather into.
    let has_room = |gemm: &Gemm| !gathers || (gemm.tile[0] + gemm.tile[1]) * gemm.step <= 128 * 64;
    let mut tiles = sized.filter(|gemm| has_room(gemm) && gemm.launch(problem, target).is_some());
    if problem.ignores_sizes() {
        let smallest = tiles.find(|gemm| gemm.tile == [2 * cores.fragment; 2]);
        return smallest.map(|gemm| (gemm, 1)).into_iter().collect();
    }
    let load = LOAD_CYCLES * if gathers { GATHER } else { format.halves().into() };
    let each = if cores.float32 { SLOW_PRODUCT_CYCLES } else { PRODUCT_CYCLES };
    let product = each * f64::from(2 * parts - 1);
    let model = |gemm: Gemm| {
        let [rows, columns] = gemm.tile.map(f64::from);
        let cycles = move |splits: i64| {
            let k = ceil_div(problem.row_len().value, splits);
            let steps = ceil_div(k, gemm.step);
            let padded = if steps > 1 { steps * i64::from(gemm.step) } else { k } as f64;
            let own = padded * ((rows + columns) * load + rows * columns * product)
                + steps as f64 * STEP_CYCLES
                + rows * columns * RESULT_CYCLES;
            let in_turn = ceil_div(workgroups(problem, &gemm) * splits, multiprocessors(target));
            own * (in_turn as f64).max(ALONE)
        };
        (gemm, cycles)
    };
    by_cycles(problem, target, tiles.map(model))
}
