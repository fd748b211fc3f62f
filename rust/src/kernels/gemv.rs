//! A GEMM that is too thin for tiles, as a reduction: a row group takes an output, along K.
//!
//! Such a product moves little but its B, the weight. So with a few rows, a row group takes its column
//! for all of them, and loads the weight once. And a norm before it is computed by each workgroup, into
//! shared memory, which spares a dispatch.

use std::borrow::Cow;
use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::reduce::RowReduction;
use super::rows::Rows;
use super::{Schedule, THREADS, ceil_div, gemm};
use crate::ir::{BATCH, COLUMN, Family, K, ROW, Store, Type, Value, ValueId};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{COLUMNS, Launch, SharedRow, Workgroup};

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
        let mut default = Rows::default_for(problem, target);
        if all_rows {
            // Each row's sums and stores add to a thread's registers.
            let lanes = default.lanes.min(64);
            default = Rows { lanes, rows: THREADS / lanes, steps: 2, resident: false, ..default };
        } else if has_prologue(problem) {
            // Each workgroup repeats the prologue, so it takes enough outputs to pay for that.
            let each = ceil_div(problem.row_len().value, 32 * default.width(problem)).max(1);
            let resident = each <= 8 && problem.row_len().is_fixed();
            default = Rows {
                lanes: 32,
                rows: 8,
                steps: if resident { each as u32 } else { 4 },
                resident,
                ..default
            };
        }
        // Each part would need the whole norm.
        let splits = |splits| if has_prologue(problem) { 1 } else { splits };
        default
            .candidates(problem, target)
            .map(|(layout, split)| (Self { layout, all_rows }, splits(split)))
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
        let (mut reduction, mut passes) = (RowReduction::new(g, self.layout), g.problem.passes());
        let norm = reduction.by_whole_workgroup();
        let share = |value| SharedRow::new(g, value, &norm.layout, &reduction.layout);
        if let Some(row) = self.normalized(g.problem).and_then(share) {
            let product = passes.split_off(passes.len() - 1);
            prefetch_weights(&reduction);
            let norm = norm.reduce(&passes);
            row.fill(&norm.g, &norm.layout);
            (reduction.staged, passes) = (Some(row), product);
        }
        reduction.reduce(&passes).store();
    }

    fn longest_segment(&self) -> i64 {
        self.layout.longest_segment()
    }
}

impl Gemv {
    /// The A, if it takes reductions of its own that all rows of a workgroup have in common.
    fn normalized(&self, problem: &Problem) -> Option<ValueId> {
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
            && problem.types()[value] == Type::F32;
        is_shared.then_some(value)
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
fn prefetch_weights(reduction: &RowReduction) {
    let problem = reduction.g.problem;
    let (by_column, by_k) = (problem.dependents(COLUMN), problem.dependents(K));
    let is_plain =
        |id: ValueId| matches!(&problem.values[id], Value::Load(_, at) if at.values().is_empty());
    let loads: Vec<_> =
        (0..by_k.len()).filter(|id| by_column[*id] && by_k[*id] && is_plain(*id)).collect();
    if problem.row_len().value <= reduction.layout.len(COLUMNS).into() {
        reduction.along(&reduction.g, |g, block, _| g.prefetch(&loads, block, &reduction.layout));
    }
}

impl Display for Gemv {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}GEMV: {}", if self.all_rows { "multi-row " } else { "" }, self.layout)
    }
}
