//! Sorts of rows that fit in shared memory. A row group sorts its keys, and then moves each value
//! that the sort carries.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::rows::Rows;
use super::{Schedule, THREADS, ceil_div};
use crate::problem::{Problem, Vector};
use crate::target::Target;
use crate::tile::{BlockSort, COLUMNS, Launch, Workgroup};

/// So many items make a thread's counters worth their scan.
const STEPS: i64 = 17;
/// More would not stay in registers.
const MOST_STEPS: u32 = 33;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RadixSort {
    /// Threads that share a row.
    lanes: u32,
    /// Items of each.
    steps: u32,
}

impl Schedule for RadixSort {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let len = problem.row_len();
        if problem.sort_key().is_none() {
            return Vec::new();
        }
        let sized = |lanes: i64| {
            let lanes = (lanes.clamp(1, THREADS.into()) as u32).next_power_of_two();
            Self { lanes, steps: ceil_div(len.value, lanes) as u32 | 1 }
        };
        // One of these serves all small sizes, so that a new one compiles no shader.
        let general = [16, THREADS].map(|lanes| Self { lanes, steps: 15 });
        let general = general.into_iter().filter(|_| problem.ignores_sizes() && !len.is_fixed());
        let rows = if problem.ignores_sizes() { 64 } else { problem.rows().value };
        let to_fill = ceil_div(target.busy_threads, rows).min(len.value / 3);
        let lanes = ceil_div(len.value, STEPS).max(to_fill);
        general.chain([lanes, 2 * lanes].map(sized)).map(|it| (it, 1)).collect()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let launch = self.rows(self.steps).launch()?;
        let fits = problem.sort_key().is_some()
            && self.steps <= MOST_STEPS
            && problem.row_len().value <= (self.lanes * self.steps).into()
            && BlockSort::bytes(THREADS, self.steps) <= target.workgroup_bytes;
        fits.then_some(launch)
    }

    fn emit(&self, g: &Workgroup) {
        let (problem, striped) = (g.problem, self.rows(self.steps).layout(1));
        let inner = problem.inner_axis();
        // A narrow element that is stored alone takes atomics.
        let narrow =
            problem.stores.iter().filter(|it| problem.operands[it.operand].dtype.bytes() < 4);
        let width =
            Vector::useful(inner, problem, narrow.map(|it| &it.index)).map_or(1, |it| it.width);
        let layout = self.rows(self.steps.div_ceil(width)).layout(width);

        let (g, row) = (g.in_own_row(&striped), g.extent(inner));
        let block = [g.unit(), row.range(row.begin, layout.len(COLUMNS))];
        let sort = BlockSort::new(&g, block, striped);
        let order = sort.order(problem.sort_key().expect("it was launched"), &layout, width);
        let (ids, carried): (Vec<_>, Vec<_>) = problem.sorted_values().unzip();
        let sorted: Vec<_> = ids.into_iter().zip(sort.gather(&carried, &order)).collect();
        g.store(&problem.stores.iter().collect::<Vec<_>>(), block, &layout, &sorted);
    }
}

impl RadixSort {
    fn rows(self, steps: u32) -> Rows {
        let rows = THREADS / self.lanes.max(1);
        Rows { lanes: self.lanes, rows, across: false, steps, resident: true }
    }
}

impl Display for RadixSort {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "radix sort: {}", self.rows(self.steps))
    }
}
