//! Reductions over rows, in as many passes as they need, and then the stores.
//!
//! After each pass every thread of a row group holds the row's totals, so later passes and the stores
//! read them like any other value.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::rows::Rows;
use crate::ir::{Family, Value, ValueId};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{Block, Launch, Layout, Reducer, Reduction, SharedTile, Tile, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce(Rows);

impl Schedule for Reduce {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if problem.family != Family::Reduce {
            return Vec::new();
        }
        let all = Rows::usual(problem, target).candidates(problem, target);
        all.map(|(rows, parts)| (Self(rows), parts)).collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        self.0.launch().filter(|_| problem.family == Family::Reduce)
    }

    fn emit(&self, g: &Workgroup) {
        Walk::new(g, self.0).reduce(&g.problem.passes()).store();
    }

    fn longest_segment(&self) -> i64 {
        self.0.longest_segment()
    }
}

/// A thread's way along its row.
pub struct Walk<'a> {
    /// It stands at that row, and knows the totals so far.
    pub g: Workgroup<'a>,
    pub layout: Layout,
    pub resident: bool,
    /// A value that all rows share, and that lies in shared memory already.
    pub staged: Option<(ValueId, SharedTile<'a>)>,
}

impl<'a> Walk<'a> {
    pub fn new(g: &Workgroup<'a>, rows: Rows) -> Self {
        let layout = rows.layout(rows.width(g.problem));
        Self { g: g.in_own_row(&layout), layout, resident: rows.resident, staged: None }
    }

    pub fn reduce(mut self, passes: &[Vec<ValueId>]) -> Self {
        for pass in passes {
            let start = |id: &ValueId| {
                let Value::Reduce(op, argument) = self.g.problem.values[*id] else {
                    unreachable!("it is in a pass")
                };
                (
                    argument,
                    Reduction::new(&self.g, Reducer::Exact(op, self.g.types[*id]), &self.layout),
                )
            };
            let (arguments, reductions): (Vec<_>, Vec<_>) = pass.iter().map(start).unzip();
            self.along(&self.hoisting(&arguments), |g, block, inputs| {
                let tiles = g.map(&arguments, block, &self.layout, inputs);
                reductions.iter().zip(&tiles).for_each(|(reduction, tile)| reduction.add(tile));
            });
            for (id, reduction) in pass.iter().zip(reductions) {
                let total = reduction.finish(&self.g)[0];
                self.g = self.g.given(*id, total);
            }
        }
        self
    }

    pub fn store(&self) {
        let (per_row, per_point) = self.g.problem.row_and_point_stores();
        // This comes first, since a store to the row may replace something that the points read.
        let g = self
            .hoisting(&per_point.iter().flat_map(|store| store.arguments()).collect::<Vec<_>>());
        g.store(&per_row, [g.unit(); 2], &self.layout.of_rows(), &[]);
        if !per_point.is_empty() {
            self.along(&g, |g, block, inputs| g.store(&per_point, block, &self.layout, inputs));
        }
    }

    fn hoisting(&self, roots: &[ValueId]) -> Workgroup<'a> {
        self.g.hoisting(roots, self.g.problem.inner_axis(), self.staged.map(|(id, _)| id))
    }

    /// Runs `visit` on each round's block, with the staged value there.
    pub fn along(
        &self,
        g: &Workgroup<'a>,
        visit: impl FnOnce(&Workgroup<'a>, Block<'a>, &[(ValueId, Tile<'a>)]),
    ) {
        let sweep = g.sweep(g.extent(g.problem.inner_axis()), self.layout.len(1));
        sweep.heeding_length(self.resident).each(|range| {
            let block = [g.unit(), range];
            let read = |(id, row): (_, SharedTile<'a>)| {
                (id, row.moved(1, range.start).read(block, &self.layout.of_columns()))
            };
            visit(g, block, self.staged.map(read).as_slice());
        });
    }
}

impl Display for Reduce {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "reduce: {}", self.0)
    }
}
