//! Attention for a few queries, in which a few lanes of a subgroup share each key.
//!
//! ```text
//!             depth, and then columns
//!   key 0     t0 ··· t0 t1 ··· t1 …     A thread takes a run of each key and of its value. Each team
//!   key 1     t4 ··· t4 t5 ··· t5 …     of lanes has a softmax of its own over the keys that it takes.
//! ```
//!
//! So every load is coalesced, and the only barrier is the one at which the teams' results meet.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::cores::multiprocessors;
use super::flash::{FEW_KEYS, attention};
use super::{Schedule, THREADS, are_powers_of_two, ceil_div};
use crate::ir::{Attention, BATCH, COLUMN, DEPTH, KEY, ROW};
use crate::problem::{PACKED, Problem, distance};
use crate::target::Target;
use crate::tile::{Grid, KeySweep, Launch, Workgroup};

/// The most queries that share keys. More fill a tile.
const FEW_QUERIES: i64 = 8;
/// The most sums of a thread, and the most elements of keys that it has in flight.
const MOST_ELEMENTS: u32 = 64;
/// Up to this many scores, each query loads the keys for itself, which gives more threads.
const FEW_SCORES: i64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StreamingAttention {
    threads: u32,
    queries: u32,
    /// Those that a team has in flight.
    keys: u32,
}

impl Schedule for StreamingAttention {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let Some(forward) = forward(problem) else { return Vec::new() };
        let [batches, rows, keys] = [BATCH, ROW, KEY].map(|axis| problem.axes[axis].len);
        let lies_along = |id, axis| {
            problem.loads_behind(id).into_iter().all(|at| distance(problem, &[at], axis) <= 1)
        };
        let suits = rows.is_fixed()
            && rows.value <= FEW_QUERIES
            && !(keys.is_fixed() && keys.value <= 64)
            && lies_along(forward.scores[0].1.b, DEPTH)
            && lies_along(forward.outputs[0].1.b, COLUMN);
        if !suits {
            return Vec::new();
        }
        let alone = Self { threads: THREADS, queries: 1, keys: 4 };
        let queries = (rows.value as u32).next_power_of_two().min(4);
        let together = Self { threads: THREADS / 2, queries, keys: 4 };
        let is_short = batches.value * rows.value * keys.value <= FEW_SCORES;
        let with_splits = |each: Self| {
            let workgroups = (batches.value * ceil_div(rows.value, each.queries)).max(1);
            let splits =
                (6 * multiprocessors(target) / workgroups).min(keys.value / (FEW_KEYS / 2));
            let is_whole = problem.segments.is_some() || keys.value <= FEW_KEYS;
            (each, if is_whole { 1 } else { splits.max(1) })
        };
        if is_short { [alone, together] } else { [together, alone] }.map(with_splits).into()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let sweep = self.sweep(problem, target)?;
        let grid = Grid::Swizzled([self.queries, sweep.lanes * sweep.run]);
        (sweep.shared_bytes(self.threads, target) <= target.workgroup_bytes)
            .then_some(Launch { threads: self.threads, grid })
    }

    fn emit(&self, g: &Workgroup) {
        let both = self.sweep(g.problem, &g.b.target).zip(forward(g.problem));
        let (sweep, attention) = both.expect("it was launched");
        sweep.run(g, &attention);
    }
}

impl StreamingAttention {
    /// A team must fit in a subgroup, and its runs must cover the depth and the columns.
    fn sweep(&self, problem: &Problem, target: &Target) -> Option<KeySweep> {
        let Self { threads, queries, keys } = *self;
        let is_known = are_powers_of_two(&[queries, keys], 8) && [128, 256].contains(&threads);
        let subgroup = forward(problem).filter(|_| is_known).and(target.subgroup_size)?;
        let lens = [DEPTH, COLUMN].map(|axis| problem.axes[axis].len);
        if !lens.iter().all(|len| len.is_fixed() && (1..=256).contains(&len.value)) {
            return None;
        }
        let width = (lens[0].value.max(lens[1].value) as u32).next_power_of_two();
        let run = (width / subgroup).max(PACKED);
        let fits = [DEPTH, COLUMN].iter().all(|axis| problem.splits_evenly(*axis, run))
            && run * queries.max(keys) <= MOST_ELEMENTS;
        fits.then(|| KeySweep { queries, keys, lanes: width / run, run })
    }
}

/// If it is a softmax of one score, with one output.
fn forward(problem: &Problem) -> Option<Attention> {
    attention(problem)
        .filter(|it| it.logit.is_some() && [it.scores.len(), it.outputs.len()] == [1; 2])
}

impl Display for StreamingAttention {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { threads, queries, keys } = self;
        write!(f, "streaming attention: {queries} queries x {threads} threads, {keys} keys a team")
    }
}
