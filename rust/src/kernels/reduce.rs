//! Reductions over rows, in as many passes as they need, and then the stores.
//!
//! After each pass every thread of a row group holds the row's totals, so later passes and the stores
//! read them like any other value.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::rows::Rows;
use super::{Schedule, ceil_div};
use crate::ir::{Family, ValueId};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{Block, COLUMNS, Launch, Layout, SharedRow, Tile, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce(Rows);

impl Schedule for Reduce {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if problem.family != Family::Reduce {
            return Vec::new();
        }
        let all = Rows::default_for(problem, target).candidates(problem, target);
        all.map(|(rows, splits)| (Self(rows), splits)).collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        self.0.launch().filter(|_| problem.family == Family::Reduce)
    }

    fn emit(&self, g: &Workgroup) {
        RowReduction::new(g, self.0).reduce(&g.problem.passes()).store();
    }

    fn longest_segment(&self) -> i64 {
        self.0.longest_segment()
    }
}

/// The reductions of a thread's row.
pub struct RowReduction<'a> {
    /// It stands at that row, and knows the totals so far.
    pub g: Workgroup<'a>,
    pub layout: Layout,
    pub resident: bool,
    /// A value that all rows share, and that lies in shared memory already.
    pub staged: Option<SharedRow<'a>>,
}

impl<'a> RowReduction<'a> {
    pub fn new(g: &Workgroup<'a>, rows: Rows) -> Self {
        let layout = rows.layout(rows.width(g.problem));
        Self { g: g.in_own_row(&layout), layout, resident: rows.resident, staged: None }
    }

    /// The same with all of the workgroup's threads on one row, which they must have in common.
    pub fn by_whole_workgroup(&self) -> Self {
        let (g, round) = (self.g.clone(), WIDTH * self.g.threads);
        // A row of up to four rounds stays in registers between the passes.
        let rounds = ceil_div(g.problem.row_len().value, round);
        let len = round * if (1..=4).contains(&rounds) { rounds as u32 } else { 1 };
        let item = Layout::patch([1, g.problem.vector_width(g.problem.inner_axis())]);
        Self {
            layout: item.spread(COLUMNS, g.threads).covering([1, len]),
            g,
            resident: true,
            staged: None,
        }
    }

    pub fn reduce(mut self, passes: &[Vec<ValueId>]) -> Self {
        for pass in passes {
            let (arguments, reductions) = self.g.start_reductions(pass, &self.layout);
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
        let g = self
            .hoisting(&per_point.iter().flat_map(|store| store.arguments()).collect::<Vec<_>>());
        g.store(&per_row, [g.unit(); 2], &self.layout.of_rows(), &[]);
        if !per_point.is_empty() {
            self.along(&g, |g, block, inputs| g.store(&per_point, block, &self.layout, inputs));
        }
    }

    fn hoisting(&self, roots: &[ValueId]) -> Workgroup<'a> {
        self.g.hoisting(roots, self.g.problem.inner_axis(), self.staged.map(|row| row.value))
    }

    /// Runs `visit` on each round's block, with the staged value there.
    pub fn along(
        &self,
        g: &Workgroup<'a>,
        visit: impl FnOnce(&Workgroup<'a>, Block<'a>, &[(ValueId, Tile<'a>)]),
    ) {
        let sweep = g.sweep(g.extent(g.problem.inner_axis()), self.layout.len(COLUMNS));
        sweep.single_step_if_fits(self.resident).each(|range| {
            let block = [g.unit(), range];
            let staged = self.staged.map(|row| (row.value, row.read(block, &self.layout)));
            visit(g, block, staged.as_slice());
        });
    }
}

impl Display for Reduce {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "reduce: {}", self.0)
    }
}
