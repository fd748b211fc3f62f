//! Counts the digits in each tile of a long sort. A workgroup takes a tile, and has a counter for each
//! digit in shared memory.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::rows::Rows;
use super::{Schedule, THREADS, ceil_div};
use crate::ir::{Value, ValueId};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{COLUMNS, Launch, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {}

impl Schedule for Histogram {
    fn candidates(_: &Problem, _: &Target) -> Vec<(Self, i64)> {
        vec![(Self {}, 1)]
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        counted(problem).and_then(|_| rows(problem, 1).launch())
    }

    fn emit(&self, g: &Workgroup) {
        let (id, digit) = counted(g.problem).expect("it was launched");
        let width = g.problem.vector_width(g.problem.inner_axis());
        let layout = rows(g.problem, width).layout(width);
        let (g, row) = (g.in_own_row(&layout), g.extent(g.problem.inner_axis()));
        let block = [g.unit(), row.range(row.begin, layout.len(COLUMNS))];
        let counts = g.cumulative_histogram(&g.load(digit, block, &layout));
        let stores: Vec<_> = g.problem.stores.iter().collect();
        g.store(&stores, block, &counts.layout.clone(), &[(id, counts)]);
    }
}

/// The problem's histogram, and the digit that it counts.
fn counted(problem: &Problem) -> Option<(ValueId, ValueId)> {
    problem.values.iter().enumerate().find_map(|(id, value)| match value {
        Value::Histogram(digit) => Some((id, *digit)),
        _ => None,
    })
}

fn rows(problem: &Problem, width: u32) -> Rows {
    let steps = ceil_div(problem.row_len().value, THREADS * width) as u32;
    Rows { lanes: THREADS, rows: 1, across: false, steps, resident: true }
}

impl Display for Histogram {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str("histogram: a tile a workgroup")
    }
}
