//! Fourier transforms of rows that fit in shared memory, in stages whose butterflies fit in registers.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{Schedule, THREADS};
use crate::ir::{Dim, Index, factors};
use crate::problem::{Problem, step};
use crate::target::Target;
use crate::tile::{Grid, Launch, Transform, Workgroup};

const LARGEST_RADIX: u32 = 20;
/// About so many numbers are a thread's share of a row.
const SHARE: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fft {
    /// Rows in a workgroup.
    rows: u32,
}

impl Schedule for Fft {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        let Some(one) = (Self { rows: 1 }).transform(problem) else { return Vec::new() };
        let most = (THREADS / one.lanes).min(target.workgroup_bytes / one.shared_bytes().max(1));
        // Four numbers fill a sector of the cache.
        let whole =
            |rows: u32| if one.across.contains(&true) && rows > 4 { rows / 4 * 4 } else { rows };
        [most, most / 2].map(|rows| (Self { rows: whole(rows) }, 1)).into()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let transform = self.transform(problem).filter(|_| (1..=THREADS).contains(&self.rows))?;
        let launch = Launch { threads: self.rows * transform.lanes, grid: Grid::Flat(self.rows) };
        (transform.shared_bytes() <= target.workgroup_bytes).then_some(launch)
    }

    fn emit(&self, g: &Workgroup) {
        let found = self.transform(g.problem).zip(g.problem.transformed());
        let (transform, (id, signal)) = found.expect("it was launched");
        transform.run(g, (id, signal.value()));
    }
}

impl Fft {
    fn transform(self, problem: &Problem) -> Option<Transform> {
        let (_, signal) = problem.transformed()?;
        let is_real = signal.is_real();
        let len = problem.row_len().value as u32 / 2 - u32::from(is_real);
        let radices = factors(len, LARGEST_RADIX);
        let lanes = (len / radices[0]).div_ceil((SHARE / radices[0]).max(1));
        let stores = problem.stores.iter().map(|store| &store.index).collect();
        let across = [problem.loads_behind(signal.value()), stores]
            .map(|indices| runs_across(problem, &indices));
        (lanes <= THREADS).then_some(Transform { radices, lanes, rows: self.rows, across, is_real })
    }
}

/// Whether one of `indices` finds the same number of the next row next to its own.
fn runs_across(problem: &Problem, indices: &[&Index<Dim>]) -> bool {
    let fastest = problem.outer_axes().into_iter().rfind(|axis| !problem.axes[*axis].len.is(1));
    let mut varying = indices.iter().filter(|index| index.names_axis(problem.inner_axis()));
    fastest.is_some_and(|axis| varying.any(|index| (1..=2).contains(&step(problem, index, axis))))
}

impl Display for Fft {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "FFT: {} rows", self.rows)
    }
}
