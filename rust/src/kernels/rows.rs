//! The layout that reductions, GEMVs and scans share: a workgroup takes some rows, and a row group of
//! its threads walks each of them.
//!
//! ```text
//!            along the row ─►
//!   row 0    t0 t1 t2 t3 t0 t1 t2 t3 …      a row group of four lanes
//!   row 1    t4 t5 t6 t7 t4 t5 t6 t7 …
//! ```
//!
//! When memory runs across the rows instead, neighbouring threads take neighbouring rows.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{LONGEST_WALK, THREADS, are_powers_of_two, ceil_div};
use crate::problem::{Problem, distance};
use crate::target::Target;
use crate::tile::{COLUMNS, Grid, Launch, Layout, ROWS};

/// From this many points in a row on, speed matters more than sharing a shader between sizes.
const LONG_ROW: i64 = 1 << 14;
/// Likewise for rows of a dynamic length, as the merge of a split has: most lanes could be idle.
const MANY_ROWS: i64 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    /// Threads that share a row.
    pub lanes: u32,
    /// Rows in a workgroup.
    pub rows: u32,
    /// Neighbouring threads take neighbouring rows.
    pub across: bool,
    /// Items that a thread has in flight.
    pub steps: u32,
    /// If one round of `steps` covers the row, every pass finds it in registers.
    pub resident: bool,
}

impl Rows {
    pub fn default_for(problem: &Problem, target: &Target) -> Self {
        let (rows, len) = (problem.rows(), problem.row_len());
        let (is_small, across) = (!heeds_sizes(problem), runs_across_rows(problem));
        let base = Self { lanes: 32, rows: 8, across, steps: 1, resident: false };
        if is_small && !len.is_fixed() {
            return base;
        }
        let rows = if is_small && !rows.is_fixed() { 64 } else { rows.value };
        let width = base.width(problem);
        let (items, to_fill) = (ceil_div(len.value, width), ceil_div(target.busy_threads, rows));
        let (wanted, most) = if across {
            (to_fill.min(items / 8), if rows >= 1024 { 8 } else { 32 })
        } else {
            // At least a cache line of each row at once, and about four items a thread.
            (ceil_div(items, 4).max(to_fill.min(items)).max(items.min(8)), THREADS.into())
        };
        let lanes = (wanted.clamp(1, most) as u32).next_power_of_two();
        let (each, budget) =
            (ceil_div(items, lanes), if problem.values.len() <= 64 { 32 / width } else { 2 });
        let resident = each <= budget.min(16).into();
        let steps = if resident { each.max(1) as u32 } else { budget.min(4) };
        Self { lanes, rows: THREADS / lanes, across, steps, resident }
    }

    /// Itself and its variants, each with the parts that it would cut the rows of `problem` into.
    pub fn candidates(
        self,
        problem: &Problem,
        target: &Target,
    ) -> impl Iterator<Item = (Self, i64)> {
        let lanes = [self.lanes / 2, self.lanes * 2, self.lanes / 4, self.lanes * 4, self.lanes];
        let variants = [4, 8, 2].into_iter().flat_map(move |steps| {
            let fitting = lanes.into_iter().filter(|lanes| (1..=THREADS).contains(lanes));
            fitting.map(move |lanes| Self {
                lanes,
                rows: THREADS / lanes,
                steps,
                resident: false,
                ..self
            })
        });
        [self].into_iter().chain(variants).map(|each| (each, each.splits(problem, target)))
    }

    /// Rows that are too few to fill the GPU are split, but a second dispatch costs more than a
    /// short walk.
    pub fn splits(self, problem: &Problem, target: &Target) -> i64 {
        let lanes = i64::from(self.lanes);
        let to_fill = if heeds_sizes(problem) {
            target.busy_threads / (problem.rows().value * lanes).max(1)
        } else {
            1
        };
        to_fill.min(problem.row_len().value / (lanes * 32)).max(1)
    }

    pub fn longest_segment(self) -> i64 {
        i64::from(self.lanes) * LONGEST_WALK
    }

    pub fn launch(self) -> Option<Launch> {
        let fits =
            are_powers_of_two(&[self.lanes, self.rows], THREADS) && (1..=64).contains(&self.steps);
        fits.then(|| Launch { threads: self.lanes * self.rows, grid: Grid::Flat(self.rows) })
    }

    /// The points in an item.
    pub fn width(self, problem: &Problem) -> u32 {
        problem.inner.filter(|_| !self.across).map_or(1, |axis| problem.vector_width(axis))
    }

    /// The layout of one round, with items of `width` points.
    pub fn layout(self, width: u32) -> Layout {
        let item = Layout::patch([1, width]);
        let one_step = match self.across {
            true => item.spread(ROWS, self.rows).spread(COLUMNS, self.lanes),
            false => item.spread(COLUMNS, self.lanes).spread(ROWS, self.rows),
        };
        one_step.covering([self.rows, self.lanes * width * self.steps])
    }
}

fn heeds_sizes(problem: &Problem) -> bool {
    problem.is_large()
        || problem.inner.is_some_and(|axis| problem.axes[axis].len.value >= LONG_ROW)
        || problem.rows().value >= MANY_ROWS && !problem.row_len().is_fixed()
}

/// Whether memory runs from row to row rather than along a row.
pub fn runs_across_rows(problem: &Problem) -> bool {
    let fastest = problem.outer_axes().into_iter().rfind(|axis| !problem.axes[*axis].len.is(1));
    let (Some(inner), Some(outer)) = (problem.inner, fastest) else { return false };
    let indices = problem.accesses().map(|(_, index)| index);
    let varying: Vec<_> = indices.filter(|index| index.names_axis(inner)).collect();
    let cost = |axis| distance(problem, &varying, axis);
    // An index that stays in place from row to row is cached either way.
    let moving = varying.iter().filter(|index| distance(problem, &[index], outer) > 0).count();
    problem.segments.is_none_or(|segments| segments.axis != outer)
        && moving > 0
        && cost(outer) + ((varying.len() - moving) as i64) < cost(inner)
}

impl Display for Rows {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{} rows x {} threads x {} steps", self.rows, self.lanes, self.steps)?;
        f.write_str(if self.across { ", across rows" } else { "" })?;
        f.write_str(if self.resident { ", in registers" } else { "" })
    }
}
