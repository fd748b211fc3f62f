//! A GEMV of one to eight rows, for weights that lie along K.
//!
//! ```text
//!               along K ─►
//!   column 0    t0 ··· t0 t1 ··· t1 …     A thread takes a run of K, which is 16 or 32 bytes of each of
//!   column 1    t0 ··· t0 t1 ··· t1 …     its columns, and multiplies it by every row.
//! ```
//!
//! So each weight is unpacked once, each activation is widened once for several columns, and a
//! block's scale multiplies the block's sum and not its weights.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{Schedule, THREADS, are_powers_of_two, ceil_div};
use crate::ir::{COLUMN, DType, Family, K, ROW, Value, ValueId};
use crate::problem::{PACKED, Problem, Vector};
use crate::target::Target;
use crate::tile::{Grid, Launch, Patch, Runs, Workgroup};

const MOST_ROWS: u32 = 8;
/// The most products that a thread's loop spells out.
pub const MOST_PRODUCTS: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WideGemv {
    threads: u32,
    /// Threads that share their columns.
    lanes: u32,
    /// A thread's columns.
    columns: u32,
    /// The points of K in a run.
    run: u32,
    /// Runs that a thread has in flight.
    steps: u32,
    #[serde(default)]
    prefetches: bool,
}

impl Schedule for WideGemv {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let Some(run) = run_len(problem).filter(|_| has_few_rows(problem)) else {
            return Vec::new();
        };
        let (columns, runs) = (4, problem.row_len().value / i64::from(run));
        let patches = ceil_div(problem.rows().value, columns * rows(problem));
        let to_fill = ceil_div(target.busy_threads, patches);
        let is_f32 = plain_dtype(problem) == Some(DType::F32);
        let wanted = if is_f32 { 64 } else { to_fill.max(32) };
        let lanes = (wanted.min(runs).clamp(1, 128) as u32).next_power_of_two();
        // One row is done sooner in a single round than in two.
        let takes_two = rows(problem) == 1 && lanes < 128 && ceil_div(runs, lanes) == 2;
        let lanes = lanes << u32::from(takes_two);
        // Registers are short with several rows or weights, and a byte would take a whole one.
        let prefetches = runs > lanes.into() && rows(problem) <= 2 && is_in_words(problem);
        let is_single = weights(problem).len() == 1;
        let steps = if run == PACKED && !is_f32 { 2 } else { 1 };
        let plain = Self { threads: 128, lanes, columns, run, steps, prefetches: false };
        let default = Self { prefetches: prefetches && is_single, ..plain };
        let variants = [
            default,
            Self { prefetches: prefetches && !is_single, ..plain },
            Self { columns: 2, prefetches, ..plain },
            Self { lanes: lanes * 2, ..default },
            Self { lanes: lanes / 2, ..default },
            Self { steps: 3 - steps, ..plain },
            Self { columns: 1, ..default },
        ];
        variants.into_iter().map(|each| (each, 1)).collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        let Self { threads, lanes, columns, run, steps, .. } = *self;
        let fits = problem.family == Family::Gemm
            && are_powers_of_two(&[threads, lanes], THREADS.min(threads))
            && are_powers_of_two(&[columns, run], 32)
            && (1..=8).contains(&steps)
            && problem.row_len().value > 0
            && problem.splits_evenly(K, run)
            && problem.row_and_point_stores().1.is_empty();
        let products = || rows(problem) * columns * run * steps * weights(problem).len() as u32;
        (fits && (1..=MOST_PRODUCTS).contains(&products())).then(|| Launch {
            threads,
            grid: Grid::Swizzled([rows(problem), threads / lanes * columns]),
        })
    }

    fn emit(&self, g: &Workgroup) {
        let Self { lanes, columns, run, steps, prefetches, .. } = *self;
        let patch = [rows(g.problem), columns];
        let mut patch = Patch::new(g, Runs { patch, lanes, len: run, steps, prefetches });
        g.problem.passes().iter().for_each(|pass| patch.reduce(pass));
        patch.store();
    }
}

/// The rows that a thread takes. A number that varies is rounded up, so that few shaders serve all.
fn rows(problem: &Problem) -> u32 {
    let len = problem.axes[ROW].len;
    let rows = len.value.clamp(1, MOST_ROWS.into()) as u32;
    if len.is_fixed() { rows } else { rows.next_power_of_two() }
}

fn has_few_rows(problem: &Problem) -> bool {
    let len = problem.axes[ROW].len;
    len.value <= MOST_ROWS.into() && (len.is_fixed() || !problem.ignores_sizes())
}

/// The B of each contraction.
pub fn weights(problem: &Problem) -> Vec<ValueId> {
    let b = |value: &Value<_>| if let Value::Contract(it) = value { Some(it.b) } else { None };
    problem.values.iter().filter_map(b).collect()
}

/// That of its weights, unless they are packed or computed.
pub fn plain_dtype(problem: &Problem) -> Option<DType> {
    let Value::Load(operand, _) = problem.values[*weights(problem).first()?] else { return None };
    Some(problem.operands[operand].dtype)
}

/// The length of a run, if it is a GEMM whose weights are packed or plain, and lie along K.
pub fn packed_or_plain_run(problem: &Problem) -> Option<u32> {
    let weight = *weights(problem).first().filter(|_| problem.family == Family::Gemm)?;
    let Value::Load(_, index) = &problem.values[weight] else {
        return problem.packed_run(weight, K);
    };
    Vector::of_width(PACKED, K, problem, [index].into_iter()).map(|_| PACKED)
}

/// The same if it gains from runs. Plain weights do so only with several rows, since a reduction
/// keeps up with memory for fewer.
fn run_len(problem: &Problem) -> Option<u32> {
    let run = packed_or_plain_run(problem)?;
    let least_rows = match plain_dtype(problem) {
        None => return Some(run),
        Some(DType::F32) => 3,
        Some(dtype) if dtype.bytes() == 2 => 2,
        Some(_) => return None,
    };
    let is_wide = problem.is_large() && problem.axes[COLUMN].len.value > MOST_ROWS.into();
    (rows(problem) >= least_rows && is_wide).then_some(run)
}

fn is_in_words(problem: &Problem) -> bool {
    let mut loads = weights(problem).into_iter().flat_map(|id| problem.direct_loads(id, K));
    loads.all(|(_, period)| period >= 4)
}

impl Display for WideGemv {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { threads, lanes, columns, run, steps, prefetches } = self;
        write!(f, "wide GEMV: {} x {lanes} threads, ", threads / lanes)?;
        write!(f, "{columns} columns x {steps} runs of {run} a thread")?;
        f.write_str(if *prefetches { ", prefetched" } else { "" })
    }
}
