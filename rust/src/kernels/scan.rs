//! Scans along rows. A row group takes its row in rounds, in which each thread has a few runs
//! of four neighbours.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::rows::Rows;
use super::{Schedule, ceil_div};
use crate::ir::{Family, Value};
use crate::problem::{Problem, WIDTH};
use crate::target::Target;
use crate::tile::{COLUMNS, Launch, Reducer, RunningScan, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan(Rows);

impl Schedule for Scan {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if problem.family != Family::Scan {
            return Vec::new();
        }
        let default = Rows { resident: false, ..Rows::default_for(problem, target) };
        let runs = ceil_div(problem.row_len().value, WIDTH * default.lanes);
        let most = if problem.is_large() && problem.values.len() <= 32 { 4 } else { 1 };
        // A workgroup loads nothing while it scans, so it takes more of them to fill the GPU.
        let crowded = Target { busy_threads: 4 * target.busy_threads, ..target.clone() };
        let splits = match default.splits(problem, target) {
            1 => 1,
            _ => default.splits(problem, &crowded),
        };
        let with_steps =
            |most: i64| (Self(Rows { steps: runs.clamp(1, most) as u32, ..default }), splits);
        [most, 1, 2].map(with_steps).into()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        self.0.launch().filter(|_| problem.family == Family::Scan && self.0.steps <= 4)
    }

    fn emit(&self, g: &Workgroup) {
        let layout = self.0.layout(WIDTH);
        let g = &g.in_own_row(&layout);
        let scans = g.problem.values.iter().enumerate().filter_map(|(id, value)| {
            let Value::Scan(op, argument) = *value else { return None };
            Some((id, argument, RunningScan::new(g, Reducer::Exact(op, g.types[id]))))
        });
        let scans: Vec<_> = scans.collect();
        let (row, (per_row, per_point)) =
            (g.extent(g.problem.inner_axis()), g.problem.row_and_point_stores());
        g.in_lockstep(row, layout.len(COLUMNS), |range| {
            let block = [g.unit(), range];
            let results = scans.iter().map(|(id, argument, scan)| {
                (*id, scan.next(g, &g.load(*argument, block, &layout)))
            });
            g.store(&per_point, block, &layout, &results.collect::<Vec<_>>());
        });
        g.only_if(row.begin.equals(0)).store(&per_row, [g.unit(); 2], &layout.of_rows(), &[]);
    }

    fn longest_segment(&self) -> i64 {
        self.0.longest_segment()
    }
}

impl Display for Scan {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "scan: {}", self.0)
    }
}
