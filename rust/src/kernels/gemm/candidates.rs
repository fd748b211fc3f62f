//! Ranks a GEMM's tiles, and how far to split K.
//!
//! Large tiles do more arithmetic for each load, but leave multiprocessors idle unless there are many
//! of them. Split-K makes more, at the price of a dispatch that merges the parts. The constants are a
//! least-squares fit to `benches/sweep.py linear convolution` on an NVIDIA H200.

use super::{Gemm, contractions};
use crate::ir::{COLUMN, K, ROW};
use crate::kernels::cores::{Cores, MULTIPROCESSOR_THREADS, multiprocessors, tensor_cores};
use crate::kernels::{Schedule, ceil_div};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{Grid, is_gathered};

const fn fma(tile: [u32; 2], step: u32, threads: [u32; 2], slices: u32) -> Gemm {
    Gemm { tile, step, cores: Cores::Fma { threads, slices }, double_buffered: false }
}

const SMALLEST: Gemm = fma([32, 32], 16, [8, 8], 1);
/// Its threads take so many registers that few run at once. That pays only in a long product.
const WIDEST: Gemm = fma([128, 128], 16, [16, 8], 1);
const LONG_PRODUCT: i64 = 1 << 35;

/// Each with the share of a multiprocessor's peak that it reaches when that is full.
const FMA_TILES: [(Gemm, f64); 13] = [
    (WIDEST, 0.79),
    (Gemm { double_buffered: true, ..fma([128, 128], 8, [16, 16], 1) }, 0.69),
    (fma([128, 128], 16, [16, 16], 1), 0.77),
    (fma([128, 128], 8, [16, 16], 1), 0.68),
    (fma([128, 64], 16, [16, 8], 1), 0.73),
    (fma([64, 128], 16, [8, 16], 1), 0.72),
    (fma([64, 64], 16, [8, 16], 1), 0.67),
    (SMALLEST, 0.44),
    (fma([64, 64], 32, [8, 16], 2), 0.58),
    (fma([64, 32], 64, [8, 8], 4), 0.5),
    (fma([32, 32], 64, [8, 8], 4), 0.42),
    (fma([32, 32], 32, [8, 8], 2), 0.4),
    (fma([16, 32], 64, [4, 8], 4), 0.33),
];

/// The products that a multiprocessor does in a cycle.
const RATE: f64 = 128.0;
/// The cycles that one thread needs for a step however idle the GPU is: a fixed wait, and some for
/// each of its products.
const STEP_CYCLES: f64 = 140.0;
const PRODUCT_CYCLES: f64 = 0.8;
/// The cycles for a merge: to start it, and for each partial result on a multiprocessor.
const MERGE_CYCLES: f64 = 6500.0;
const PARTIAL_CYCLES: f64 = 0.3;

/// The tile and the step in fragments, and the subgroups. From the largest to the smallest.
const TENSOR_TILES: [([u32; 2], u32, [u32; 2]); 7] = [
    ([8, 8], 4, [2, 2]),
    ([8, 8], 2, [2, 2]),
    ([8, 8], 2, [2, 4]),
    ([8, 4], 4, [2, 2]),
    ([4, 4], 8, [2, 2]),
    ([2, 2], 8, [2, 2]),
    ([2, 2], 2, [2, 2]),
];

pub fn of(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    let by_fma =
        if problem.ignores_sizes() { vec![(SMALLEST, 1)] } else { by_cycles(problem, target) };
    let mut all = on_tensor_cores(problem, target);
    if all.is_empty() {
        return by_fma;
    }
    // A short K or a costly prologue can leave the tensor cores nothing to gain.
    all.insert(all.len().min(4), by_fma[0]);
    all
}

fn workgroups(problem: &Problem, gemm: &Gemm) -> i64 {
    Grid::Swizzled(gemm.tile).workgroups(problem).value
}

fn by_cycles(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    let (width, outputs, k) =
        (multiprocessors(target), problem.rows().value, problem.row_len().value);
    let cycles = |gemm: &Gemm, share: f64, threads: u32, splits: i64| {
        let side_by_side = ceil_div(workgroups(problem, gemm) * splits, width);
        let rounds = ceil_div(side_by_side * i64::from(threads), MULTIPROCESSOR_THREADS) as f64;
        let products = f64::from(gemm.tile[0] * gemm.tile[1] * gemm.step);
        // Waiting and arithmetic overlap, though not fully.
        let step = (side_by_side as f64 * products / (RATE * share))
            .hypot(rounds * STEP_CYCLES + products / f64::from(threads) * PRODUCT_CYCLES);
        let merge = MERGE_CYCLES + PARTIAL_CYCLES * outputs as f64 * splits as f64 / width as f64;
        (ceil_div(ceil_div(k, splits), gemm.step) as f64 + 0.5) * step
            + if splits > 1 { merge } else { 0.0 }
    };
    // For a small product the host's time for a second dispatch outweighs what the GPU gains.
    let is_small = k <= 2048 && outputs.saturating_mul(k) <= 1 << 25;
    let most_splits = if problem.segments.is_some() || is_small { 1 } else { (k / 64).max(1) };
    let is_long = k >= 2048 && outputs.saturating_mul(k) >= LONG_PRODUCT;
    let mut timed = Vec::new();
    for (gemm, share) in FMA_TILES.into_iter().filter(|(gemm, _)| is_long || *gemm != WIDEST) {
        let Some(launch) = gemm.launch(problem, target) else { continue };
        let splits =
            [1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128].into_iter().filter(|n| *n <= most_splits);
        timed.extend(
            splits.map(|splits| (cycles(&gemm, share, launch.threads, splits), gemm, splits)),
        );
    }
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.into_iter().map(|(_, gemm, splits)| (gemm, splits)).collect()
}

/// First the largest tile that leaves no multiprocessor idle, and then those nearest to it in size.
fn on_tensor_cores(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    let products: Vec<_> =
        contractions(problem).into_iter().flatten().map(|(_, each)| each).collect();
    let Some((cores, _)) = tensor_cores(products.iter().copied(), target) else {
        return Vec::new();
    };
    let gathers = products
        .iter()
        .any(|it| is_gathered(problem, it.a, [ROW, K]) || is_gathered(problem, it.b, [COLUMN, K]));
    let sized = TENSOR_TILES.into_iter().map(|(tile, step, subgroups)| Gemm {
        tile: tile.map(|count| count * cores.fragment),
        step: step * cores.fragment,
        cores: Cores::Tensor { subgroups },
        double_buffered: false,
    });
    // The first one's long step takes too many registers to gather into.
    let tiles: Vec<_> =
        sized.skip(gathers.into()).filter(|gemm| gemm.launch(problem, target).is_some()).collect();
    let (width, k) = (multiprocessors(target), problem.row_len().value);
    let is_half_empty = |gemm: &Gemm| {
        [ROW, COLUMN]
            .iter()
            .zip(gemm.tile)
            .any(|(axis, len)| 2 * problem.axes[*axis].len.value <= len.into())
    };
    let fills = |gemm: &Gemm| match gemm.tile[0] / cores.fragment {
        // The smallest loads so much more that idle multiprocessors are the lesser evil.
        ..=2 => true,
        _ if problem.ignores_sizes() || is_half_empty(gemm) => false,
        4 => workgroups(problem, gemm) >= width / 2,
        _ => workgroups(problem, gemm) >= width,
    };
    let Some(default) = tiles.iter().position(fills) else { return Vec::new() };
    // A gather waits for each step's loads, so shorter sweeps pay even if most of the GPU has work.
    let (wanted, shortest) = if gathers { (4 * width, 256) } else { (2 * width, 512) };
    let splits = |gemm: &Gemm| {
        let groups = workgroups(problem, gemm).max(1);
        let may_split =
            groups < wanted / 4 && problem.segments.is_none() && !problem.ignores_sizes();
        if may_split { (wanted / groups).min(k / shortest).max(1) } else { 1 }
    };
    let mut nearest: Vec<_> = (0..tiles.len()).collect();
    nearest.sort_by_key(|number| number.abs_diff(default));
    let first = nearest.iter().map(|number| (tiles[*number], splits(&tiles[*number])));
    first
        .chain(
            [1, 2, 4].into_iter().flat_map(|splits| tiles.iter().map(move |gemm| (*gemm, splits))),
        )
        .collect()
}
