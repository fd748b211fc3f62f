//! Picks a matmul's tiles, and how far to split its inner axis, by a model of its time.
//!
//! Large tiles do more arithmetic for each load, but leave cores idle unless there are many of
//! them. Splitting the inner axis makes more, at the price of a dispatch that merges the parts.
//! The constants are a least-squares fit to `benches/sweep.py linear convolution` on an NVIDIA H200.

use super::family::cooperative::Fragments;
use super::family::cooperative_attention::Bands;
use super::family::matmul::{INNER, Product, Tiles};
use super::family::{attention, decoding, slices};
use super::problem::Problem;
use super::schedule::ceil_div;
use super::{Target, TensorCores};
use crate::ir::{Attention, BATCH, COLUMN, KEY, ROW};

pub const SMALLEST: Tiles = Tiles::new([32, 32], [4, 4], 16);

/// Its threads take so many registers that few fit on a core. That pays only in a long product.
const WIDEST: Tiles = Tiles::new([128, 128], [8, 16], 16);
const LONG_PRODUCT: i64 = 1 << 35;

/// Each with the share of a core's peak that it reaches when the core is full.
const CANDIDATES: [(Tiles, f64); 13] = [
    (WIDEST, 0.79),
    (Tiles { doubled: true, ..Tiles::new([128, 128], [8, 8], 8) }, 0.69),
    (Tiles::new([128, 128], [8, 8], 16), 0.77),
    (Tiles::new([128, 128], [8, 8], 8), 0.68),
    (Tiles::new([128, 64], [8, 8], 16), 0.73),
    (Tiles::new([64, 128], [8, 8], 16), 0.72),
    (Tiles::new([64, 64], [8, 4], 16), 0.67),
    (SMALLEST, 0.44),
    (Tiles::new([64, 64], [8, 4], 32).in_teams(2), 0.58),
    (Tiles::new([64, 32], [8, 4], 64).in_teams(4), 0.5),
    (Tiles::new([32, 32], [4, 4], 64).in_teams(4), 0.42),
    (Tiles::new([32, 32], [4, 4], 32).in_teams(2), 0.4),
    (Tiles::new([16, 32], [4, 4], 64).in_teams(4), 0.33),
];

/// Threads that keep one core busy, and the products that it does in a cycle.
const CORE_THREADS: i64 = 512;
const CORE_RATE: f64 = 128.0;
/// The cycles that one thread needs for a step however idle its core is: a fixed wait, and some
/// for each of its products.
const STEP_CYCLES: f64 = 140.0;
const PRODUCT_CYCLES: f64 = 0.8;
/// The cycles for a merge: to start it, and for each partial result on a core.
const MERGE_CYCLES: f64 = 6500.0;
const PARTIAL_CYCLES: f64 = 0.3;

fn cores(target: &Target) -> i64 {
    (target.busy_threads / CORE_THREADS).max(1)
}

/// Tiles, each with a number of parts for the inner axis, fastest first.
pub fn ranked(problem: &Problem, target: &Target) -> Vec<(Tiles, i64)> {
    let cores = cores(target);
    let [rows, columns] = [ROW, COLUMN].map(|axis| problem.axes[axis].len.value);
    let segments = problem.segments.map(|segments| problem.axes[segments.axis].len.value);
    let batches = problem.axes[BATCH].len.value * segments.unwrap_or(1);
    let cycles = |&(tiles, share, parts): &(Tiles, f64, i64)| {
        let groups =
            batches * parts * ceil_div(rows, tiles.tile[0]) * ceil_div(columns, tiles.tile[1]);
        let on_a_core = ceil_div(groups, cores);
        let rounds = ceil_div(on_a_core * i64::from(tiles.threads()), CORE_THREADS) as f64;
        let steps = ceil_div(ceil_div(problem.row_len().value, parts), tiles.depth) as f64;
        let products = f64::from(tiles.tile[0] * tiles.tile[1] * tiles.depth);
        // Waiting and arithmetic overlap, though not fully.
        let step = (on_a_core as f64 * products / (CORE_RATE * share))
            .hypot(rounds * STEP_CYCLES + products / f64::from(tiles.threads()) * PRODUCT_CYCLES);
        let partials = (batches * rows * columns) as f64 * parts as f64 / cores as f64;
        (steps + 0.5) * step
            + if parts > 1 { MERGE_CYCLES + PARTIAL_CYCLES * partials } else { 0.0 }
    };
    let inner = problem.row_len().value;
    // For a small product the host's time for a second dispatch outweighs what the GPU gains.
    let is_small = inner <= 2048 && problem.rows().value.saturating_mul(inner) <= 1 << 25;
    let most_parts = if segments.is_some() || is_small { 1 } else { (inner / 64).max(1) };
    let splits = [1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128].into_iter().filter(|n| *n <= most_parts);
    let is_long = inner >= 2048 && problem.rows().value.saturating_mul(inner) >= LONG_PRODUCT;
    let fitting = CANDIDATES
        .iter()
        .filter(|(tiles, _)| tiles.fits(target.workgroup_bytes) && (is_long || *tiles != WIDEST));
    let choices =
        fitting.flat_map(|&(tiles, share)| splits.clone().map(move |parts| (tiles, share, parts)));
    let mut timed: Vec<_> = choices.map(|each| (cycles(&each), each.0, each.2)).collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.into_iter().map(|(_, tiles, parts)| (tiles, parts)).collect()
}

/// From the largest tile to the smallest.
pub const FRAGMENTS: [Fragments; 5] = [
    Fragments::new([2, 2], [4, 4], 2, false),
    Fragments::new([2, 4], [4, 2], 2, false),
    Fragments::new([2, 2], [4, 2], 4, false),
    Fragments::new([2, 2], [2, 2], 8, false),
    Fragments::new([2, 2], [1, 1], 8, false),
];

/// The largest tile that leaves no core idle. If even the smallest does, a long inner axis is split.
pub fn for_tensor_cores(
    problem: &Problem,
    target: &Target,
    units: TensorCores,
    ignores_sizes: bool,
) -> (Fragments, i64) {
    let groups = |fragments: &Fragments| {
        let tile = fragments.tile(units);
        let [down, across] =
            [0, 1].map(|side| ceil_div(problem.axes[ROW + side].len.value, tile[side]));
        problem.axes[BATCH].len.value * down * across
    };
    let fits = |fragments: &Fragments| fragments.fits(units, target.workgroup_bytes);
    let [.., middling, smallest] = FRAGMENTS;
    let smallest = Some(smallest).filter(fits).unwrap_or(Fragments { depth: 2, ..smallest });
    if ignores_sizes {
        return (smallest, 1);
    }
    let cores = cores(target);
    // The smallest tile loads so much more that idle cores are the lesser evil.
    let fills = |each: &Fragments| {
        fits(each) && groups(each) >= if *each == middling { cores / 2 } else { cores }
    };
    let fragments = FRAGMENTS.into_iter().find(fills).unwrap_or(smallest);
    // A gather waits for each step's loads, so shorter walks pay even if most cores have work.
    let gathers = Product::of(problem).is_some_and(|product| {
        (0..2).any(|side| slices::is_gathered(problem, product.factors[side], [ROW + side, INNER]))
    });
    let (wanted, shortest) = if gathers { (4 * cores, 256) } else { (2 * cores, 512) };
    let may_split = groups(&fragments) < wanted / 4 && problem.segments.is_none();
    let parts = (wanted / groups(&fragments).max(1)).min(problem.row_len().value / shortest);
    (fragments, if may_split { parts.max(1) } else { 1 })
}

/// From the most rows in a workgroup to the fewest.
pub const BANDS: [Bands; 2] = [Bands { subgroups: 4, keys: 1 }, Bands { subgroups: 2, keys: 1 }];

/// The most rows that leave no core idle, if any fit.
pub fn bands(
    problem: &Problem,
    target: &Target,
    units: TensorCores,
    ignores_rows: bool,
) -> Option<Bands> {
    let [batches, rows] = [BATCH, ROW].map(|axis| problem.axes[axis].len.value);
    let mut fitting = BANDS.into_iter().filter(|b| b.fits(problem, units, target.workgroup_bytes));
    let fills = |bands: &Bands| {
        let height = i64::from(bands.threads(units));
        !ignores_rows && rows >= height && batches * ceil_div(rows, height) >= cores(target)
    };
    fitting.clone().find(fills).or_else(|| fitting.next_back())
}

/// A row of this many keys or fewer is not worth the dispatch that merges its parts.
const FEW_KEYS: i64 = 256;

/// The most queries that share keys, and the most keys over all of them, for a workgroup a query.
/// Past those, loading the keys again for each costs more than tiles leave idle.
const FEW_QUERIES: i64 = 16;
const FEW_LOGITS: i64 = 1 << 17;

/// The parts to cut the keys into, if a workgroup should take each row of an attention.
pub fn for_decoding(problem: &Problem, target: &Target) -> Option<i64> {
    let [batches, rows] = [BATCH, ROW].map(|axis| problem.axes[axis].len);
    let (groups, keys) = (batches.value * rows.value, problem.row_len().value);
    let all_keys = problem.axes[KEY].len;
    let fits_a_tile = all_keys.is_fixed() && all_keys.value <= 64;
    let is_short = rows.value <= FEW_QUERIES && groups * all_keys.value <= FEW_LOGITS;
    let is_few = rows.is_fixed() && (rows.value == 1 || is_short) && !fits_a_tile;
    let parts = (4 * cores(target) / groups.max(1)).min(ceil_div(keys, FEW_KEYS)).max(1);
    (is_few && decoding::suits(problem)).then_some(if problem.segments.is_some() {
        1
    } else {
        parts
    })
}

/// The tiles and parts for attention. A tile is as wide as the values if it can be, since each further
/// one computes the scores again. With `ignores_rows` the choice holds for any number of rows.
pub fn for_attention(problem: &Problem, target: &Target, ignores_rows: bool) -> (Tiles, i64) {
    let cores = cores(target);
    let [batches, rows, columns] = [BATCH, ROW, COLUMN].map(|axis| problem.axes[axis].len);
    let groups = |tiles: &Tiles| {
        batches.value * ceil_div(rows.value, tiles.tile[0]) * ceil_div(columns.value, tiles.tile[1])
    };
    let width = match columns.value {
        _ if ignores_rows && !columns.is_fixed() => 64,
        ..=32 => 32,
        33..=64 => 64,
        _ => 128,
    };
    let has_one_dot = Attention::of(&problem.values).is_some_and(|found| found.scores.len() == 1);
    let of = |height, width| {
        let tall = if height == 64 && has_one_dot || height * width > 4096 { 8 } else { 4 };
        Tiles::new([height, width], [tall, 4], 16)
    };
    let height = match rows.value {
        _ if ignores_rows && !rows.is_fixed() => 32,
        ..=16 => 16,
        64.. if !ignores_rows && groups(&of(64, width)) >= cores => 64,
        _ => 32,
    };
    let fits = |tiles: &Tiles| attention::fits(tiles, target.workgroup_bytes);
    let tiles = Some(of(height, width)).filter(fits).unwrap_or(of(height, 64));
    let keys = problem.row_len().value;
    let is_whole = keys <= FEW_KEYS || problem.segments.is_some();
    let parts = (2 * cores / groups(&tiles).max(1)).min(keys / 128).max(1);
    (tiles, if is_whole { 1 } else { parts })
}
