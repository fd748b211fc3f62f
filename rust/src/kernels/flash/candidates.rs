//! Ranks the tiles of flash attention, and how far to split its keys. The orders follow
//! `benches/sweep.py attention causal backward` on an NVIDIA H100.

use super::{Flash, WIDEST, tensor};
use crate::ir::{Attention, COLUMN, ROW};
use crate::kernels::cores::{Cores, multiprocessors};
use crate::problem::Problem;
use crate::target::{Target, TensorCores};
use crate::tile::Grid;

/// A row of this many keys or fewer is not worth the dispatch that merges its splits.
pub const FEW_KEYS: i64 = 256;

pub fn of(problem: &Problem, target: &Target, attention: &Attention) -> Vec<(Flash, i64)> {
    let (format, mut plain) = (tensor(attention, target), by_fma(problem, target, attention));
    let mut tiles =
        format.map_or(Vec::new(), |it| on_tensor_cores(problem, target, attention, it.cores));
    if format.is_some_and(|it| it.may_lose_to_fma()) {
        // This is the last place that the tuner reaches by default.
        tiles.insert(3, plain.remove(0));
    }
    tiles.extend(plain);
    tiles.sort_by_key(|flash| !flash.has_registers(problem, attention, target));
    let keys = problem.row_len().value;
    let splits = |flash: &Flash| {
        let is_whole = keys <= FEW_KEYS || problem.segments.is_some();
        let workgroups = Grid::Swizzled(flash.tile).workgroups(problem).value.max(1);
        if is_whole { 1 } else { (2 * multiprocessors(target) / workgroups).min(keys / 128).max(1) }
    };
    let mut all: Vec<_> = tiles.iter().map(|flash| (*flash, splits(flash))).collect();
    // Where the default has no split, another would only add scratch memory.
    for flash in tiles.iter().filter(|flash| splits(flash) > 1) {
        let counts = [1, 2, 4, 16].into_iter().filter(|count| keys >= count * 64);
        all.extend(counts.map(|count| (*flash, count)));
    }
    all
}

/// The columns of the outputs, or 64 if their number must not matter.
fn columns(problem: &Problem) -> u32 {
    let columns = problem.axes[COLUMN].len;
    if problem.ignores_sizes() && !columns.is_fixed() {
        64
    } else {
        columns.value.clamp(1, WIDEST.into()) as u32
    }
}

fn by_fma(problem: &Problem, target: &Target, attention: &Attention) -> Vec<Flash> {
    let (rows, width) = (problem.axes[ROW].len, columns(problem).next_power_of_two().max(32));
    let tall_tiles_fill_the_gpu = !problem.ignores_sizes()
        && rows.value >= 64
        && Grid::Swizzled([64, width]).workgroups(problem).value >= multiprocessors(target);
    let height = match rows.value {
        ..=16 if rows.is_fixed() || !problem.ignores_sizes() => 16,
        _ if tall_tiles_fill_the_gpu => 64,
        _ => 32,
    };
    let all_columns = width * attention.outputs.len() as u32;
    // A thread has four keys of a step.
    let flash = |queries: u32, a_thread: u32, keys: u32| Flash {
        tile: [queries, width],
        keys: keys.min(width),
        cores: Cores::Fma { threads: [queries / a_thread, keys.min(width) / 4], slices: 1 },
    };
    // While multiprocessors stand idle, the time is that of one thread, so each takes one query.
    let is_brief = attention.logit.is_some()
        && !problem.ignores_sizes()
        && problem.row_len().value <= FEW_KEYS;
    let thin = [8, 16].into_iter().find(|queries| {
        let workgroups = Grid::Swizzled([*queries, width]).workgroups(problem).value;
        is_brief && workgroups <= multiprocessors(target)
    });
    let mut all: Vec<_> =
        thin.iter().flat_map(|queries| [64, 32].map(|keys| flash(*queries, 1, keys))).collect();
    all.extend([
        flash(height, if height == 64 && all_columns <= WIDEST { 8 } else { 4 }, 64),
        // The same tile in less shared memory.
        flash(height, 4, 32),
        flash(32, 4, 64),
        flash(64, 4, 64),
        flash(64, 8, 64),
        flash(16, 4, 64),
        flash(128, 8, 64),
        flash(32, 4, 32),
        // This one fits any problem.
        Flash { tile: [16, 32], ..flash(16, 4, 32) },
    ]);
    all
}

fn on_tensor_cores(
    problem: &Problem,
    target: &Target,
    attention: &Attention,
    cores: TensorCores,
) -> Vec<Flash> {
    let (size, width) = (cores.fragment, columns(problem).next_multiple_of(cores.fragment));
    // The queries of a subgroup and the keys of a step are counted in fragments.
    let flash = |subgroups: u32, queries: u32, keys: u32| Flash {
        tile: [subgroups * queries * size, width],
        keys: keys * size,
        cores: Cores::Tensor { subgroups: [subgroups, 1] },
    };
    // The longest step that fits in shared memory is the fastest.
    let mut all = Vec::from([4, 2, 1].map(|keys| flash(4, 1, keys)));
    // A tall tile stages the keys for twice as many queries, if its outputs leave it the registers.
    let tall = flash(4, 2, 4);
    // It wastes more at the last rows, and along the diagonal of a causal mask.
    let padded = |flash: Flash| {
        problem.axes[ROW].len.div_ceil(flash.tile[0]).value * i64::from(flash.tile[0])
    };
    let wastes_little = problem.axes[ROW].len.value >= 8 * i64::from(tall.tile[0])
        || problem.mask.last.is_none() && padded(tall) == padded(all[0]);
    let tall_pays = attention.logit.is_some()
        && width <= 4 * size
        && !problem.ignores_sizes()
        && wastes_little
        && Grid::Swizzled(tall.tile).workgroups(problem).value >= 4 * multiprocessors(target);
    all.push(flash(8, 1, 2));
    all.insert(if tall_pays { 0 } else { all.len() }, tall);
    all.extend([flash(8, 1, 4), flash(4, 2, 2), flash(2, 1, 1)]);
    all
}
