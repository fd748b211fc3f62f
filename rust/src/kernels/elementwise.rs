//! Independent points.
//!
//! A workgroup covers `threads · steps` neighbouring items, each a point or a vector of them.
//! A thread's items lie `threads` apart, so that every access of the workgroup is contiguous.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{Schedule, THREADS, are_powers_of_two};
use crate::ir::Family;
use crate::problem::{Problem, Vector};
use crate::target::Target;
use crate::tile::{COLUMNS, Grid, Launch, Layout, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Elementwise {
    pub threads: u32,
    /// Items that a thread loads before it stores any.
    pub steps: u32,
}

impl Schedule for Elementwise {
    fn candidates(problem: &Problem, _: &Target) -> Vec<(Self, i64)> {
        let default = if problem.is_large() && problem.values.len() <= 64 { 2 } else { 1 };
        // Several copies of a long body would only take time to compile.
        let others: &[u32] = if problem.values.len() > 256 { &[] } else { &[1, 2, 4] };
        [default].iter().chain(others).map(|&steps| (Self { threads: THREADS, steps }, 1)).collect()
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        let fits = are_powers_of_two(&[self.threads], THREADS) && (1..=64).contains(&self.steps);
        (problem.family == Family::Map && fits).then(|| Launch {
            threads: self.threads,
            grid: Grid::Flat(self.layout(problem).len(COLUMNS)),
        })
    }

    fn emit(&self, g: &Workgroup) {
        g.epilogue(&self.layout(g.problem), &[]);
    }
}

impl Elementwise {
    fn layout(&self, problem: &Problem) -> Layout {
        let width = problem.outer_axes().last().map_or(1, |&axis| {
            Vector::of_pairs(axis, problem).map_or(problem.vector_width(axis), |pair| pair.width)
        });
        Layout::patch([1, width])
            .spread(COLUMNS, self.threads)
            .covering([1, width * self.threads * self.steps])
    }
}

impl Display for Elementwise {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "elementwise: {} threads x {} steps", self.threads, self.steps)
    }
}
