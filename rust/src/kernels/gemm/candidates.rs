//! Ranks a GEMM's tiles, and how far to split K.
//!
//! Large tiles do more arithmetic for each load, but leave multiprocessors idle unless there are many
//! of them. Split-K makes more, at the price of a dispatch that merges the parts.

use super::{Gemm, fma_tiles, gathers, tensor, tensor_tiles};
use crate::kernels::cores::{Cores, multiprocessors};
use crate::kernels::{ceil_div, rounded_segment};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::Grid;

const SPLITS: [i64; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128];
/// The cycles for a merge: to start it, and for each partial result on a multiprocessor.
const MERGE_CYCLES: f64 = 5500.0;
const PARTIAL_CYCLES: f64 = 0.3;

pub fn of(problem: &Problem, target: &Target) -> Vec<(Gemm, i64)> {
    let mut all = tensor_tiles::ranked(problem, target);
    if all.is_empty() {
        return fma_tiles::ranked(problem, target);
    }
    // A gather can leave the tensor cores nothing to gain.
    if gathers(problem).contains(&true)
        || tensor(problem, target).is_some_and(|it| it.may_lose_to_fma())
    {
        all.insert(all.len().min(4), fma_tiles::ranked(problem, target)[0]);
    }
    all
}

pub fn workgroups(problem: &Problem, gemm: &Gemm) -> i64 {
    with_other_bodies(Grid::Swizzled(gemm.tile).workgroups(problem).value, problem, gemm)
}

/// What one body's count comes to in its whole dispatch. The model for tensor cores is too rough to
/// gain from knowing that.
fn with_other_bodies(own: i64, problem: &Problem, gemm: &Gemm) -> i64 {
    match gemm.cores {
        Cores::Fma { .. } => (own as f64 / problem.share).round() as i64,
        Cores::Tensor { .. } => own,
    }
}

/// The most points of `k` in one of so many splits.
pub fn segment(k: i64, splits: i64) -> i64 {
    rounded_segment(ceil_div(k, splits)).0.min(k)
}

/// Each tile with each split, the fastest first. A tile comes with its cycles at any split.
pub fn by_cycles(
    problem: &Problem,
    target: &Target,
    models: impl Iterator<Item = (Gemm, impl Fn(i64) -> f64)>,
) -> Vec<(Gemm, i64)> {
    let k = problem.row_len().value;
    let mut timed = Vec::new();
    for (gemm, cycles) in models {
        let outputs = with_other_bodies(problem.rows().value, problem, &gemm);
        // For a small product the host's time for a second dispatch outweighs what the GPU gains.
        let is_small = k <= 2048 && outputs.saturating_mul(k) <= 1 << 25;
        let most_splits = if problem.segments.is_some() || is_small { 1 } else { (k / 64).max(1) };
        let merge = |splits: i64| {
            let partials = outputs as f64 * splits as f64 / multiprocessors(target) as f64;
            let each = PARTIAL_CYCLES * f64::from(target.memory_slowness);
            if splits > 1 { MERGE_CYCLES + each * partials } else { 0.0 }
        };
        let mut splits = Vec::from(SPLITS);
        if let Cores::Fma { .. } = gemm.cores {
            // Arithmetic bounds these, so it pays to give all multiprocessors the same work.
            let tiles = workgroups(problem, &gemm).max(1);
            splits.extend([1, 2, 3].map(|each| (each * multiprocessors(target) / tiles).max(1)));
            splits.iter_mut().for_each(|it| *it = ceil_div(k, segment(k, *it)).max(1));
            splits.sort_unstable();
            splits.dedup();
        }
        let splits = splits.into_iter().filter(|splits| *splits <= most_splits);
        timed.extend(splits.map(|splits| (cycles(splits) + merge(splits), gemm, splits)));
    }
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.into_iter().map(|(_, gemm, splits)| (gemm, splits)).collect()
}
