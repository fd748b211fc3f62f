//! Flash attention for a few queries, as in decoding: a workgroup takes one, and its threads the keys.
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
use super::flash::{FEW_KEYS, QueryBlock, attention};
use super::{Schedule, THREADS, ceil_div};
use crate::ir::{BATCH, COLUMN, KEY, ROW};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{Arithmetic, COLUMNS, Fma, Grid, Launch, Layout, Mma, Staging, Workgroup};

/// The most queries that share keys, and the most scores over all of them. Past those, loading the
/// keys again for each query costs more than tiles leave idle.
const FEW_QUERIES: i64 = 16;
const FEW_SCORES: i64 = 1 << 17;
/// The depth of a key that a thread has in flight.
const DEPTH_STEP: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlashDecoding {
    /// In a step, and so the threads.
    keys: u32,
    columns: u32,
}

impl Schedule for FlashDecoding {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if !attention(problem).is_some_and(|it| it.logit.is_some() && it.scores.len() == 1) {
            return Vec::new();
        }
        let [batches, rows, columns, keys] =
            [BATCH, ROW, COLUMN, KEY].map(|axis| problem.axes[axis].len);
        let queries = batches.value * rows.value;
        let is_short = rows.value <= FEW_QUERIES && queries * keys.value <= FEW_SCORES;
        let fits_a_tile = keys.is_fixed() && keys.value <= 64;
        if !rows.is_fixed() || (rows.value > 1 && !is_short) || fits_a_tile {
            return Vec::new();
        }
        let splits =
            (4 * multiprocessors(target) / queries.max(1)).min(ceil_div(keys.value, FEW_KEYS));
        let splits = if problem.segments.is_some() { 1 } else { splits.max(1) };
        let widths = [64, 128]
            .into_iter()
            .filter(|width| columns.value > i64::from(*width / 2) || *width == 64);
        widths
            .flat_map(|columns| [THREADS, THREADS / 2].map(|keys| (Self { keys, columns }, splits)))
            .collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        let fits = [128, 256].contains(&self.keys) && [64, 128].contains(&self.columns);
        (fits && attention(problem).is_some())
            .then_some(Launch { threads: self.keys, grid: Grid::Swizzled([1, self.columns]) })
    }

    fn emit(&self, g: &Workgroup) {
        let direct = |layout: Layout, step| Mma {
            shape: [1, layout.len(COLUMNS)],
            step,
            arithmetic: Arithmetic::Fma(Fma { layout, staging: Staging::Direct }),
        };
        let qk = direct(Layout::patch([1, 1]).spread(COLUMNS, self.keys), DEPTH_STEP);
        let pv = direct(
            Layout::patch([1, WIDTH]).spread(COLUMNS, self.columns / WIDTH).replicated(self.keys),
            self.keys,
        );
        QueryBlock { g, attention: attention(g.problem).expect("it was launched"), qk, pv }
            .attend();
    }
}

impl Display for FlashDecoding {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "flash decoding: {} keys x {} columns", self.keys, self.columns)
    }
}
