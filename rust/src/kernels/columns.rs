//! Reductions whose memory runs across the rows, such as the sums of a matrix's columns.
//!
//! A thread takes four neighbouring rows, so that each of its loads is a vector.
//!
//! ```text
//!                along the row ─►
//!   rows 0..4    t0 t2 t4 t0 t2 t4 …
//!   rows 4..8    t1 t3 t5 t1 t3 t5 …
//! ```

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::rows::runs_across_rows;
use super::{LONGEST_WALK, Schedule, THREADS, are_powers_of_two, ceil_div};
use crate::ir::{Family, ValueId};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{COLUMNS, Grid, Launch, Layout, ROWS, Workgroup};

/// A thread that loads fewer vectors than this spends its time on combining them.
const SHORTEST_WALK: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// Threads that share four rows.
    lanes: u32,
    /// Vectors that a thread has in flight.
    steps: u32,
}

impl Schedule for Columns {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if !(has_vectors(problem) && problem.is_large() && runs_across_rows(problem)) {
            return Vec::new();
        }
        // A split leaves these as they were, and so the choice too.
        let segments = problem.segments.map_or(1, |it| problem.axes[it.axis].len.value.max(1));
        let vectors = (problem.rows().value / segments / i64::from(WIDTH)).max(1);
        let len = problem.axes[problem.inner_axis()].len.value;

        let most_lanes = THREADS >> vectors.clamp(2, 32).ilog2();
        let steps = match problem.values.len() {
            ..=24 => 8,
            25..=100 => 2,
            _ => 1,
        };
        let sized = |(threads, steps): (i64, i64)| {
            let wanted = ceil_div(threads, vectors).min(len / SHORTEST_WALK);
            let lanes = (wanted.clamp(1, most_lanes.into()) as u32).next_power_of_two();
            let steps = ceil_div(len, lanes).clamp(1, steps) as u32;
            (Self { lanes, steps }, (wanted / i64::from(lanes)).max(1))
        };
        let busy = target.busy_threads;
        [(2 * busy, steps), (4 * busy, (steps / 2).max(1)), (busy, steps)].map(sized).into()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        let fits = are_powers_of_two(&[self.lanes], THREADS) && (1..=16).contains(&self.steps);
        (fits && has_vectors(problem))
            .then(|| Launch { threads: THREADS, grid: Grid::Flat(self.layout().len(ROWS)) })
    }

    fn emit(&self, g: &Workgroup) {
        let (problem, layout) = (g.problem, self.layout());
        let ((g, rows), of_rows) = (g.in_own_rows(&layout), layout.of_rows());
        let sweep = || g.sweep(g.extent(problem.inner_axis()), layout.len(COLUMNS));
        // With what `roots` need and is constant along the row computed now.
        let hoisting = |roots: &[ValueId], totals: &[_]| {
            let fixed = problem.constants_along(problem.inner_axis(), roots, None);
            let tiles = g.map(&fixed, [rows, g.unit()], &of_rows, totals);
            fixed.into_iter().zip(tiles).collect::<Vec<_>>()
        };

        let mut totals = Vec::new();
        for pass in problem.passes() {
            let (arguments, reductions) = g.start_reductions(&pass, &layout);
            let known = hoisting(&arguments, &totals);
            sweep().each(|range| {
                let tiles = g.map(&arguments, [rows, range], &layout, &known);
                reductions.iter().zip(&tiles).for_each(|(reduction, tile)| reduction.add(tile));
            });
            for (id, reduction) in pass.into_iter().zip(&reductions) {
                totals.push((id, g.column([rows, g.unit()], &layout, reduction.finish(&g))));
            }
        }

        let (per_row, per_point) = problem.row_and_point_stores();
        let stored: Vec<_> = per_point.iter().flat_map(|store| store.arguments()).collect();
        let known = hoisting(&stored, &totals);
        g.store(&per_row, [rows, g.unit()], &of_rows, &totals);
        if !per_point.is_empty() {
            sweep().each(|range| g.store(&per_point, [rows, range], &layout, &known));
        }
    }

    fn longest_segment(&self) -> i64 {
        i64::from(self.lanes) * LONGEST_WALK
    }
}

impl Columns {
    fn layout(self) -> Layout {
        let one_step = Layout::patch([WIDTH, 1])
            .spread(ROWS, THREADS / self.lanes)
            .spread(COLUMNS, self.lanes);
        let rows = one_step.len(ROWS);
        one_step.covering([rows, self.lanes * self.steps])
    }
}

fn has_vectors(problem: &Problem) -> bool {
    let is_segment = |axis| problem.segments.is_some_and(|segments| segments.axis == axis);
    let suits = |axis| !is_segment(axis) && problem.vector_width(axis) == WIDTH;
    problem.family == Family::Reduce && problem.outer_axes().pop().is_some_and(suits)
}

impl Display for Columns {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let rows = self.layout().len(ROWS);
        write!(f, "columns: {rows} rows x {} threads x {} steps", self.lanes, self.steps)
    }
}
