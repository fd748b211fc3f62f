//! A GEMV of one row, whose activations stay in registers while the weights stream past.
//!
//! ```text
//!               along K ─►
//!   the row     t0 ··· t0 t1 ··· t1 …     Each thread computes its runs of the row once,
//!   round 0     t0 ··· t0 t1 ··· t1 …     and then multiplies them by a few columns in each round,
//!   round 1     t0 ··· t0 t1 ··· t1 …     while the next round's weights are on their way.
//! ```
//!
//! So the loop loads nothing but weights, and a norm in the prologue is shared by many columns.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::wide_gemv::{MOST_PRODUCTS, packed_or_plain_run, plain_dtype, weights};
use super::{Schedule, THREADS, are_powers_of_two, ceil_div};
use crate::ir::{COLUMN, Family, K, ROW, Value};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{ColumnSweep, Grid, Launch, Runs, Workgroup};

/// The most activations that a thread keeps.
const MOST_KEPT: u32 = 64;
/// A shorter row would leave most of a workgroup idle.
const SHORTEST_ROW: i64 = 512;
/// The loads of 16 bytes that a thread has in flight.
const LOADS: u32 = 4;
/// A workgroup takes a column for each so many elements of the row, to pay for computing those.
const ROW_A_COLUMN: i64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StationaryGemv {
    threads: u32,
    /// Threads that share their columns, and so cover K.
    lanes: u32,
    /// A thread's columns in a round.
    columns: u32,
    rounds: u32,
}

impl Schedule for StationaryGemv {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let Some(run) = packed_or_plain_run(problem) else { return Vec::new() };
        let (len, has_norm) = (problem.row_len().value, problem.passes().len() > 1);
        // A plain reduction keeps up with memory for wider weights, and for halves without a norm.
        let suits = plain_dtype(problem).is_none_or(|dtype| dtype.bytes() == 2 && has_norm);
        let gains = len >= SHORTEST_ROW && suits;
        if !gains || target.subgroup_size.is_none() {
            return Vec::new();
        }
        // Products that are fused horizontally must all agree, so their columns have no say here.
        let lanes = (ceil_div(len, run).min(THREADS.into()) as u32).next_power_of_two();
        let (threads, steps) = (lanes.max(THREADS / 2), ceil_div(len, lanes * run));
        let columns = 1 << (i64::from(LOADS) / steps).max(1).ilog2();
        let width = (ceil_div(len, ROW_A_COLUMN).min(16) as u32).next_power_of_two();
        let rounds = width.div_ceil(threads / lanes * columns);
        [rounds, 2 * rounds].map(|rounds| (Self { threads, lanes, columns, rounds }, 1)).into()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let Self { threads, lanes, columns, rounds } = *self;
        let is_known = problem.family == Family::Gemm
            && are_powers_of_two(&[threads, lanes], THREADS.min(threads))
            && are_powers_of_two(&[columns], 32)
            && (1..=256).contains(&rounds)
            && problem.axes[ROW].len.is(1)
            && problem.segments.is_none()
            && problem.row_len().is_fixed()
            && (1..=i64::from(lanes * MOST_KEPT)).contains(&problem.row_len().value)
            && problem.row_and_point_stores().1.is_empty()
            && ends_in_its_products(problem);
        let sweep = is_known.then(|| self.sweep(problem))??;
        let (Runs { len, steps, .. }, sums) = (sweep.runs, weights(problem).len() as u32);
        let fits = columns * len * steps * sums <= MOST_PRODUCTS
            && sweep.shared_bytes(sums, threads, target) <= target.workgroup_bytes;
        fits.then(|| Launch { threads, grid: Grid::Swizzled([1, sweep.width(threads)]) })
    }

    fn emit(&self, g: &Workgroup) {
        self.sweep(g.problem).expect("it was launched").run(g);
    }
}

impl StationaryGemv {
    fn sweep(&self, problem: &Problem) -> Option<ColumnSweep> {
        let Self { lanes, columns, rounds, .. } = *self;
        let len = packed_or_plain_run(problem).filter(|len| problem.splits_evenly(K, *len))?;
        let steps = ceil_div(problem.row_len().value, lanes * len) as u32;
        let runs = Runs { patch: [1, columns], lanes, len, steps, prefetches: false };
        Some(ColumnSweep { runs, rounds })
    }
}

/// Whether the last pass is all the products, and the others serve only their A, for all columns.
fn ends_in_its_products(problem: &Problem) -> bool {
    let (passes, by_column) = (problem.passes(), problem.dependents(COLUMN));
    let Some((last, earlier)) = passes.split_last() else { return false };
    let behind_weights = problem.needed(&weights(problem), |_| false);
    let is_product = |id: &usize| matches!(problem.values[*id], Value::Contract(_));
    let is_shared = |id: &usize| !is_product(id) && !by_column[*id] && !behind_weights[*id];
    last.iter().all(|id| is_product(id) && by_column[*id]) && earlier.concat().iter().all(is_shared)
}

impl Display for StationaryGemv {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { threads, lanes, columns, rounds } = self;
        write!(f, "stationary GEMV: {} x {lanes} threads, ", threads / lanes)?;
        write!(f, "{rounds} rounds of {columns} columns")
    }
}
