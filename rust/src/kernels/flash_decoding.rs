//! Flash attention for a few queries, as in decoding: a workgroup takes one, or some that share
//! their keys, and its threads take the keys.
//!
//! ```text
//!   scores     a thread a key, over the whole depth
//!   outputs    a thread four columns, over its slice of the keys
//! ```
//!
//! Tiles of queries would leave such a kernel a few threads that wait for one step after another.
//! Here all of a step's keys and values are in flight at once.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::cores::multiprocessors;
use super::flash::{FEW_KEYS, QueryBlock, attention, tensor};
use super::{Schedule, THREADS, ceil_div};
use crate::ir::{BATCH, COLUMN, KEY, ROW};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{
    Arithmetic, COLUMNS, Fma, Grid, Launch, Layout, Mask, Mma, OnlineSoftmax, Staging, Workgroup,
};

/// The most queries that share keys. More fill a tile.
const FEW_QUERIES: i64 = 16;
/// Tensor cores are faster from fewer on, though most of their tile is then idle.
const FEW_BESIDE_TENSOR_CORES: i64 = 3;
/// Past this many scores, loading the keys again for each query costs more than the threads gain.
const FEW_SCORES: i64 = 1 << 17;
/// The most queries of a workgroup.
const TALLEST: u32 = 4;
/// The depth of a key that a thread has in flight, for one query.
const DEPTH_STEP: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlashDecoding {
    queries: u32,
    /// In a step, and so the threads.
    keys: u32,
    columns: u32,
}

impl Schedule for FlashDecoding {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let forward = attention(problem).filter(|it| it.logit.is_some() && it.scores.len() == 1);
        let Some(forward) = forward else { return Vec::new() };
        let [batches, rows, columns, keys] =
            [BATCH, ROW, COLUMN, KEY].map(|axis| problem.axes[axis].len);
        let has_fast_tiles = tensor(&forward, target).is_some_and(|it| !it.may_lose_to_fma());
        let most_queries = if has_fast_tiles { FEW_BESIDE_TENSOR_CORES } else { FEW_QUERIES };
        let fits_a_tile = keys.is_fixed() && keys.value <= 64;
        if !rows.is_fixed() || rows.value > most_queries || fits_a_tile {
            return Vec::new();
        }
        let together = (rows.value as u32).next_power_of_two().min(TALLEST);
        let is_short = batches.value * rows.value * keys.value <= FEW_SCORES;
        let heights = if is_short { [1, together] } else { [together, 1] };
        let widths: &[u32] = if columns.value > 64 { &[128, 64] } else { &[64] };
        let mut all = Vec::new();
        for (step, columns) in [THREADS, THREADS / 2]
            .into_iter()
            .flat_map(|step| widths.iter().map(move |width| (step, *width)))
        {
            for queries in heights {
                let workgroups = batches.value * ceil_div(rows.value, queries);
                let splits = (4 * multiprocessors(target) / workgroups.max(1))
                    .min(ceil_div(keys.value, FEW_KEYS));
                let splits = if problem.segments.is_some() { 1 } else { splits.max(1) };
                all.push((Self { queries, keys: step, columns }, splits));
            }
        }
        all
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let is_known = [1, 2, TALLEST].contains(&self.queries)
            && [128, 256].contains(&self.keys)
            && [64, 128].contains(&self.columns);
        let [qk, pv] = attention(problem).filter(|_| is_known).map(|_| self.products())?;
        // The weights change layout through a padded tile of floats.
        let weights = 4 * self.queries * (self.keys + WIDTH);
        let bytes = weights + OnlineSoftmax::shared_bytes(&qk, &pv) + Mask::SHARED_BYTES;
        let grid = Grid::Swizzled([self.queries, self.columns]);
        (bytes <= target.workgroup_bytes).then_some(Launch { threads: self.keys, grid })
    }

    fn emit(&self, g: &Workgroup) {
        let [qk, pv] = self.products();
        QueryBlock { g, attention: attention(g.problem).expect("it was launched"), qk, pv }
            .attend();
    }
}

impl FlashDecoding {
    /// The products of the scores and of the outputs.
    fn products(&self) -> [Mma; 2] {
        let Self { queries, keys, columns } = *self;
        let direct = |layout: Layout, step| Mma {
            shape: [queries, layout.len(COLUMNS)],
            step,
            arithmetic: Arithmetic::Fma(Fma { layout, staging: Staging::Direct }),
        };
        let scores = Layout::patch([queries, 1]).spread(COLUMNS, keys);
        let outputs = Layout::patch([queries, WIDTH]).spread(COLUMNS, columns / WIDTH);
        let depth_step = (DEPTH_STEP / queries).max(16);
        [direct(scores, depth_step), direct(outputs.replicated(keys), keys)]
    }
}

impl Display for FlashDecoding {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { queries, keys, columns } = self;
        let height = if *queries > 1 { format!("{queries} queries x ") } else { String::new() };
        write!(f, "flash decoding: {height}{keys} keys x {columns} columns")
    }
}
