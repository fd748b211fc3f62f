//! A depthwise convolution, which arrives as a GEMM of one short row: a thread takes an output, with
//! every tap unrolled.

use std::borrow::Cow;
use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::reduce::RowReduction;
use super::rows::Rows;
use super::{Schedule, THREADS};
use crate::ir::{COLUMN, Family, K, ROW};
use crate::problem::{Problem, distance};
use crate::target::Target;
use crate::tile::{Launch, Workgroup};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Depthwise {
    taps: u32,
}

impl Schedule for Depthwise {
    fn candidates(problem: &Problem, _: &Target) -> Vec<(Self, i64)> {
        let (taps, len) = (problem.row_len(), |axis: usize| problem.axes[axis].len);
        let mut tapped =
            problem.accesses().map(|(_, index)| index).filter(|index| index.names_axis(K));
        let suits = problem.family == Family::Gemm
            && len(ROW).is(1)
            && !len(COLUMN).is(1)
            && taps.is_fixed()
            && problem.segments.is_none()
            && problem.passes().len() <= 1
            // Neighbouring outputs read neighbouring inputs.
            && tapped.all(|index| distance(problem, &[index], COLUMN) <= 2);
        if suits { vec![(Self { taps: taps.value as u32 }, 1)] } else { Vec::new() }
    }

    fn launch(&self, problem: &Problem, _: &Target) -> Option<Launch> {
        self.rows().launch().filter(|_| problem.family == Family::Gemm)
    }

    fn rewrite<'a>(&self, problem: &'a Problem) -> Cow<'a, Problem> {
        Cow::Owned(problem.without_contractions())
    }

    fn emit(&self, g: &Workgroup) {
        RowReduction::new(g, self.rows()).reduce(&g.problem.passes()).store();
    }
}

impl Depthwise {
    fn rows(self) -> Rows {
        Rows { lanes: 1, rows: THREADS, across: true, steps: self.taps, resident: true }
    }
}

impl Display for Depthwise {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "depthwise: {} taps a thread", self.taps)
    }
}
