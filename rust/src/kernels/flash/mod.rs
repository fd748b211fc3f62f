//! The tiles of flash attention, for many queries.

mod algorithm;
mod candidates;
mod feed;

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

pub use algorithm::QueryBlock;
pub use candidates::FEW_KEYS;

use super::Schedule;
use super::cores::{Cores, TensorFormat};
use crate::ir::{Attention, DEPTH, Family};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{Grid, Launch, Mask, Mma, OnlineSoftmax, Staging, Workgroup};
use feed::Feed;

/// The queries' fragments and the outputs stay in registers, which bounds both.
const WIDEST: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flash {
    /// A workgroup's queries and columns. Each further tile of columns computes the scores again.
    tile: [u32; 2],
    /// In a step of the sweep.
    keys: u32,
    cores: Cores,
}

impl Schedule for Flash {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        attention(problem).map_or(Vec::new(), |it| candidates::of(problem, target, &it))
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let attention = attention(problem)?;
        let [qk, pv] = self.products(problem, &attention, target)?;
        let Feed { twins, lines, .. } = Feed::of(problem, &attention, [&qk, &pv]);
        let staged = twins.iter().filter(|twin| twin.is_none()).count() as u32;
        let scores = qk.footprint_of_dots(problem.axes[DEPTH].len, staged);
        let outputs = pv.footprint_of_tiles(self.keys, attention.outputs.len() as u32);
        let bytes = scores.then(outputs).bytes()
            + qk.line_bytes(lines.len() as u32)
            + OnlineSoftmax::shared_bytes(&qk, &pv)
            + Mask::SHARED_BYTES;
        let grid = if problem.mask.last.is_some() { Grid::LastRowsFirst } else { Grid::Swizzled };
        (bytes <= target.workgroup_bytes)
            .then(|| Launch { threads: qk.threads(), grid: grid(self.tile) })
    }

    fn emit(&self, g: &Workgroup) {
        let attention = attention(g.problem).expect("it was launched");
        let [qk, pv] = self.products(g.problem, &attention, &g.b.target).expect("it was launched");
        QueryBlock { g, attention, qk, pv }.attend();
    }
}

impl Flash {
    /// Whether its scores and outputs leave a thread enough registers.
    fn has_registers(&self, problem: &Problem, attention: &Attention, target: &Target) -> bool {
        self.products(problem, attention, target).is_some_and(|[qk, pv]| {
            let sums = qk.sum_registers() * attention.scores.len() as u32
                + pv.sum_registers() * attention.outputs.len() as u32;
            sums <= qk.spare_registers(target)
        })
    }

    /// The products of the scores and of the outputs. A row's threads are the same in both.
    fn products(
        &self,
        problem: &Problem,
        attention: &Attention,
        target: &Target,
    ) -> Option<[Mma; 2]> {
        let depth = problem.axes[DEPTH].len;
        let steps = match self.cores {
            // A thread with one query has short code even in long steps, and then waits for fewer loads.
            Cores::Fma { slices: 1, threads } if threads[0] == self.tile[0] => [self.keys; 2],
            Cores::Fma { slices: 1, .. } => [16; 2],
            Cores::Tensor { subgroups: [_, 1] }
                if depth.is_fixed() && depth.value <= WIDEST.into() =>
            {
                [WIDEST, self.keys]
            }
            Cores::Tensor { subgroups: [_, 1] } => [WIDEST / 2, self.keys],
            _ => return None,
        };
        let mma =
            |shape, step| self.cores.mma(shape, step, Staging::Chained, tensor(attention, target));
        self.keys
            .is_power_of_two()
            .then_some([mma([self.tile[0], self.keys], steps[0])?, mma(self.tile, steps[1])?])
    }
}

pub fn attention(problem: &Problem) -> Option<Attention> {
    (problem.family == Family::Attention).then(|| Attention::of(&problem.values))?
}

pub fn tensor(attention: &Attention, target: &Target) -> Option<TensorFormat> {
    let products = attention.scores.iter().chain(&attention.outputs).map(|(_, each)| *each);
    // Queries and weights stay in fragments, as one 16-bit number each.
    TensorFormat::of(products, target).filter(|it| it.halves() == 1)
}

impl Display for Flash {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { tile: [queries, columns], keys, cores } = self;
        write!(f, "flash attention: {queries} queries x {keys} keys x {columns} columns, {cores}")
    }
}
