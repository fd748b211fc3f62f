//! The tiles for fused multiply-adds, and their cost.
//!
//! The constants are a least-squares fit to `benches/sweep.py linear convolution` on an NVIDIA H200.

use super::candidates::{by_cycles, segment, workgroups};
use super::{Gemm, gathers};
use crate::kernels::cores::{Cores, multiprocessors};
use crate::kernels::{Schedule, ceil_div};
use crate::problem::Problem;
use crate::target::Target;

const fn fma(tile: [u32; 2], step: u32, threads: [u32; 2], slices: u32) -> Gemm {
    Gemm { tile, step, cores: Cores::Fma { threads, slices }, double_buffered: false }
}

const fn double_buffered(gemm: Gemm) -> Gemm {
    Gemm { double_buffered: true, ..gemm }
}

const SMALLEST: Gemm = fma([32, 32], 16, [8, 8], 1);
/// Its threads take so many registers that few run at once. That pays only in a long product.
const WIDEST: Gemm = fma([128, 128], 16, [16, 8], 1);
const LONG_PRODUCT: i64 = 1 << 35;

/// Each with the share of a multiprocessor's peak that it reaches when that is full. Those of 24
/// and 96 columns share out widths such as 768 evenly.
const FMA_TILES: [(Gemm, f64); 20] = [
    (WIDEST, 0.74),
    (double_buffered(fma([128, 128], 8, [16, 16], 1)), 0.67),
    (fma([128, 128], 16, [16, 16], 1), 0.7),
    (fma([128, 128], 8, [16, 16], 1), 0.68),
    (fma([128, 64], 16, [16, 8], 1), 0.71),
    (fma([64, 128], 16, [8, 16], 1), 0.69),
    (fma([64, 96], 16, [16, 8], 1), 0.69),
    (fma([64, 64], 16, [8, 16], 1), 0.65),
    (SMALLEST, 0.44),
    (fma([64, 64], 32, [8, 16], 2), 0.63),
    (double_buffered(fma([32, 96], 32, [8, 8], 4)), 0.6),
    (double_buffered(fma([64, 32], 32, [8, 8], 4)), 0.57),
    (fma([64, 32], 64, [8, 8], 4), 0.52),
    (fma([32, 32], 64, [4, 8], 8), 0.47),
    (fma([32, 32], 64, [8, 8], 4), 0.47),
    (fma([32, 32], 32, [8, 8], 2), 0.48),
    (double_buffered(fma([32, 24], 64, [8, 2], 8)), 0.44),
    (fma([32, 24], 128, [8, 2], 16), 0.4),
    (fma([16, 32], 64, [4, 8], 4), 0.42),
    (fma([16, 32], 128, [4, 8], 8), 0.4),
];

/// The products that a multiprocessor does in a cycle.
const RATE: f64 = 128.0;
/// The cycles that one thread needs for a step however idle the GPU is: a fixed wait, and some for
/// each of its products.
const STEP_CYCLES: f64 = 230.0;
const PRODUCT_CYCLES: f64 = 1.15;
/// A multiprocessor's cycles for each result.
const RESULT_CYCLES: f64 = 0.26;
/// The epilogue is written out for each of a thread's results, and that code must be fetched.
const CODE_CYCLES: f64 = 40.0;
/// An element that is loaded on its own costs this many products.
const GATHER: u32 = 8;

pub fn ranked(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    if problem.ignores_sizes() {
        return vec![(SMALLEST, 1)];
    }
    let (k, gathers) = (problem.row_len().value, gathers(problem));
    let is_long = k >= 2048 && problem.points().value >= LONG_PRODUCT;
    let tiles = FMA_TILES.into_iter().filter(|(gemm, _)| is_long || *gemm != WIDEST);
    let models = tiles.filter_map(|(gemm, share)| {
        let threads = gemm.launch(problem, target)?.threads;
        let gathered: u32 = (0..2).filter(|side| gathers[*side]).map(|side| gemm.tile[side]).sum();
        let results = gemm.tile[0] * gemm.tile[1];
        Some((gemm, move |splits: i64| {
            let side_by_side =
                ceil_div(workgroups(problem, &gemm) * splits, multiprocessors(target));
            let products = f64::from((results + GATHER * gathered) * gemm.step);
            // Waiting and arithmetic overlap, though not fully.
            let step_of = |count: i64| {
                let rounds = ceil_div(count * i64::from(threads), Target::MULTIPROCESSOR_THREADS);
                let own = products / f64::from(threads) * PRODUCT_CYCLES;
                (count as f64 * products / (RATE * share)).hypot(rounds as f64 * STEP_CYCLES + own)
            };
            let step = match tail(side_by_side, threads, results / threads) {
                0 => step_of(side_by_side),
                last => step_of(side_by_side - last) + step_of(last),
            };
            (ceil_div(segment(k, splits), gemm.step) as f64 + 0.5) * step
                + side_by_side as f64 * f64::from(results) * RESULT_CYCLES
                + f64::from(results / threads) * CODE_CYCLES
        }))
    });
    by_cycles(problem, target, models)
}

/// How many of a multiprocessor's workgroups run after its full waves, with too few threads to keep
/// it busy. That matters for the tiles whose `sums` leave it registers for only two or three.
fn tail(side_by_side: i64, threads: u32, sums: u32) -> i64 {
    let resident = match (threads, sums) {
        (128, 64) => 3,
        (128, 128) => 2,
        _ => return 0,
    };
    if side_by_side > resident { side_by_side % resident } else { 0 }
}
