//! A GEMM that is too thin for tiles, as a reduction: a row group takes an output, along K.
//!
//! Such a product moves little but its B, the weight. So with a few rows, a row group takes its column
//! for all of them, and loads the weight once. And a norm before it is computed by each workgroup, into
//! shared memory, which spares a dispatch.

use std::borrow::Cow;
use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::reduce::Walk;
use super::rows::Rows;
use super::{Schedule, THREADS, ceil_div, gemm};
use crate::ir::{BATCH, COLUMN, Family, K, ROW, Store, Type, Value, ValueId};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{EXCHANGE_BYTES, Launch, Layout, SharedTile, Workgroup};

/// The most rows whose sums one thread keeps.
const FEW_ROWS: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gemv {
    layout: Rows,
    /// A row group takes all rows of its column.
    all_rows: bool,
}

impl Schedule for Gemv {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if problem.family != Family::Gemm {
            return Vec::new();
        }
        let all_rows =
            can_unroll(problem) && problem.is_large() && problem.axes[COLUMN].len.value > FEW_ROWS;
        if !all_rows && gemm::suits(problem) {
            return Vec::new();
        }
        let problem = &as_reduction(problem, all_rows);
        let mut usual = Rows::usual(problem, target);
        if all_rows {
            // Each row's sums and stores add to a thread's registers.
            let lanes = usual.lanes.min(64);
            usual = Rows { lanes, rows: THREADS / lanes, steps: 2, resident: false, ..usual };
        } else if has_prologue(problem) {
            // Each workgroup repeats the prologue, so it takes enough outputs to pay for that.
            let each = ceil_div(problem.row_len().value, 32 * usual.width(problem)).max(1);
            let resident = each <= 8 && problem.row_len().is_fixed();
            usual = Rows {
                lanes: 32,
                rows: 8,
                steps: if resident { each as u32 } else { 4 },
                resident,
                ..usual
            };
        }
        // Each part would need the whole norm.
        let parts = |parts| if has_prologue(problem) { 1 } else { parts };
        usual
            .candidates(problem, target)
            .map(|(layout, split)| (Self { layout, all_rows }, parts(split)))
            .collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        self.layout
            .launch()
            .filter(|_| problem.family == Family::Gemm && (!self.all_rows || can_unroll(problem)))
    }

    fn rewrite<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
        Cow::Owned(as_reduction(problem, self.all_rows))
    }

    fn emit(&self, g: &Workgroup) {
        let (mut walk, mut passes) = (Walk::new(g, self.layout), g.problem.passes());
        if let Some((value, len)) = self.normalized(&walk) {
            let last = passes.split_off(passes.len() - 1);
            load_weights_early(&walk);
            walk.staged = Some((value, stage(&walk.g, &passes, value, len)));
            passes = last;
        }
        walk.reduce(&passes).store();
    }

    fn longest_segment(&self) -> i64 {
        self.layout.longest_segment()
    }
}

impl Gemv {
    /// The A, if it takes reductions of its own that the workgroup can share, and the room for it.
    fn normalized(&self, walk: &Walk) -> Option<(ValueId, u32)> {
        let (problem, len) = (walk.g.problem, walk.g.problem.row_len());
        let (passes, by_column, by_k) =
            (problem.passes(), problem.dependents(COLUMN), problem.dependents(K));
        let (last, earlier) = passes.split_last().filter(|(_, earlier)| !earlier.is_empty())?;
        let Value::Reduce(_, product) = problem.values[last[0]] else { return None };
        let value = problem.values[product]
            .arguments()
            .into_iter()
            .find(|id| !by_column[*id] && by_k[*id])?;
        let stored: Vec<ValueId> = problem.stores.iter().flat_map(Store::arguments).collect();
        let needed = problem.needed(&stored, |id| id == value);
        let is_one_row = [BATCH, ROW].iter().all(|axis| problem.axes[*axis].len.is(1));
        let is_shared = earlier.concat().iter().all(|id| !by_column[*id] && !needed[*id])
            && (is_one_row || problem.axes[COLUMN].len.has_factor(self.layout.rows))
            && problem.segments.is_none()
            && len.is_fixed()
            && walk.g.types[value] == Type::F32;
        // Both walks go on to the end of their last round.
        let room = [walk.layout.len(1), WIDTH * walk.g.threads]
            .map(|round| ceil_div(len.value, round) * i64::from(round));
        let (room, spare) =
            (room[0].max(room[1]), walk.g.b.target.workgroup_bytes - EXCHANGE_BYTES);
        (is_shared && (1..i64::from(spare / 4) - 4).contains(&room)).then_some((value, room as u32))
    }
}

fn has_prologue(problem: &Problem) -> bool {
    problem.passes().len() > 1
}

fn can_unroll(problem: &Problem) -> bool {
    let rows = problem.axes[ROW].len;
    rows.is_fixed()
        && (2..=FEW_ROWS).contains(&rows.value)
        && problem.windows.is_empty()
        && !has_prologue(problem)
}

fn as_reduction(problem: &Problem, all_rows: bool) -> Problem {
    let plain = problem.without_contractions();
    if all_rows { plain.unrolled(ROW) } else { plain }
}

/// Starts the loads of the weights, if their row stays in registers, so that the norm hides them.
fn load_weights_early(walk: &Walk) {
    let problem = walk.g.problem;
    let (by_column, by_k) = (problem.dependents(COLUMN), problem.dependents(K));
    let is_plain =
        |id: ValueId| matches!(&problem.values[id], Value::Load(_, at) if at.values().is_empty());
    let loads: Vec<_> =
        (0..by_k.len()).filter(|id| by_column[*id] && by_k[*id] && is_plain(*id)).collect();
    if problem.row_len().value <= walk.layout.len(1).into() {
        walk.along(&walk.g, |g, block, _| drop(g.map(&loads, block, &walk.layout, &[])));
    }
}

/// Runs `passes` with the whole workgroup on one row, and leaves `value` in shared memory.
fn stage<'a>(
    g: &Workgroup<'a>,
    passes: &[Vec<ValueId>],
    value: ValueId,
    room: u32,
) -> SharedTile<'a> {
    let (width, round) = (g.problem.vector_width(K), WIDTH * g.threads);
    // A row of up to four rounds stays in registers between the passes.
    let rounds =
        Some(ceil_div(g.problem.row_len().value, round) as u32).filter(|rounds| *rounds <= 4);
    let layout =
        Layout::patch([1, width]).across(1, g.threads).covering([1, round * rounds.unwrap_or(1)]);
    let row = g.shared_tile([1, room], 1, g.shared_floats(width == WIDTH));
    let walk = Walk { g: g.clone(), layout, resident: true, staged: None }.reduce(passes);
    walk.along(&walk.g, |g, block, _| {
        row.moved(1, block[1].start).write(&g.load(value, block, &walk.layout))
    });
    g.b.barrier();
    row
}

impl Display for Gemv {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}GEMV: {}", if self.all_rows { "multi-row " } else { "" }, self.layout)
    }
}
