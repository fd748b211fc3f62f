//! The tiles of flash attention, for many queries.

mod algorithm;

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

pub use algorithm::attend;

use super::cores::{Cores, multiprocessors, tensor_cores};
use super::{Schedule, ceil_div};
use crate::ir::{Attention, BATCH, COLUMN, DEPTH, Dim, Family, ROW};
use crate::problem::Problem;
use crate::shader::Scalar;
use crate::target::{Target, TensorCores};
use crate::tile::{EXCHANGE_BYTES, Grid, Launch, Mma, Staging, Workgroup};

/// A row of this many keys or fewer is not worth the dispatch that merges its parts.
pub const FEW_KEYS: i64 = 256;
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
        let Some(attention) = attention(problem) else { return Vec::new() };
        let tiles = match tensor(&attention, target) {
            Some((cores, _)) => {
                [on_tensor_cores(problem, &attention, cores), by_fma(problem, target, &attention)]
                    .concat()
            }
            None => by_fma(problem, target, &attention),
        };
        let keys = problem.row_len().value;
        let parts = |flash: &Self| {
            let is_whole = keys <= FEW_KEYS || problem.segments.is_some();
            let to_fill = 2 * multiprocessors(target) / workgroups(problem, flash.tile).max(1);
            if is_whole { 1 } else { to_fill.min(keys / 128).max(1) }
        };
        // Unless the usual split has several parts, another would only add scratch memory.
        let split = tiles.iter().filter(|flash| parts(flash) > 1);
        let others = split
            .flat_map(|flash| [1, 2, 4, 16].map(|parts| (*flash, parts)))
            .filter(|it| keys >= it.1 * 64);
        tiles.iter().map(|flash| (*flash, parts(flash))).chain(others).collect()
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let attention = attention(problem)?;
        let [qk, pv] = self.products(problem, &attention, target)?;
        let (scores, outputs) = (attention.scores.len() as u32, attention.outputs.len() as u32);
        let [keys, values] = [(&qk, problem.axes[DEPTH].len), (&pv, Dim::fixed(self.keys.into()))]
            .map(|(mma, k)| (mma.whole_k(k).is_some(), mma.operand_bytes(1, mma.step_for(k))));
        // A B that takes one step stays for all of it. Any other shares its memory with the next.
        let stays =
            |(is_whole, bytes), count: u32| if is_whole { [count * bytes, 0] } else { [0, bytes] };
        let (keys, values) = (stays(keys, scores), stays(values, outputs));
        let passing = (qk.held_bytes() + keys[1]).max(pv.computed_bytes(self.keys) + values[1]);
        let exchange = (16 * qk.threads()).min(EXCHANGE_BYTES).max(pv.result_bytes());
        let grid = if problem.mask.last.is_some() { Grid::LastRowsFirst } else { Grid::Swizzled };
        let fits = keys[0] + values[0] + passing + exchange + 8 * self.tile[0] + 64
            <= target.workgroup_bytes;
        fits.then(|| Launch { threads: qk.threads(), grid: grid(self.tile) })
    }

    fn emit(&self, g: &Workgroup) {
        let attention = attention(g.problem).expect("it was launched");
        let [qk, pv] = self.products(g.problem, &attention, &g.b.target).expect("it was launched");
        attend(g, &attention, &qk, &pv);
    }
}

impl Flash {
    /// Those of the scores and of the outputs. A row's threads are the same in both.
    fn products(
        &self,
        problem: &Problem,
        attention: &Attention,
        target: &Target,
    ) -> Option<[Mma; 2]> {
        let depth = problem.axes[DEPTH].len;
        let steps = match self.cores {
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
            |shape, step| self.cores.mma(shape, step, Staging::Reused, tensor(attention, target));
        self.keys
            .is_power_of_two()
            .then_some([mma([self.tile[0], self.keys], steps[0])?, mma(self.tile, steps[1])?])
    }
}

pub fn attention(problem: &Problem) -> Option<Attention> {
    (problem.family == Family::Attention).then(|| Attention::of(&problem.values))?
}

fn tensor(attention: &Attention, target: &Target) -> Option<(TensorCores, Scalar)> {
    tensor_cores(attention.scores.iter().chain(&attention.outputs).map(|(_, each)| *each), target)
}

fn workgroups(problem: &Problem, [rows, columns]: [u32; 2]) -> i64 {
    let len = |axis: usize| problem.axes[axis].len.value;
    len(BATCH) * ceil_div(len(ROW), rows) * ceil_div(len(COLUMN), columns)
}

/// Whether tiles of this shape have enough queries, and leave no multiprocessor idle.
fn fills(problem: &Problem, target: &Target, tile: [u32; 2]) -> bool {
    !problem.ignores_sizes()
        && problem.axes[ROW].len.value >= tile[0].into()
        && workgroups(problem, tile) >= multiprocessors(target)
}

/// The columns of the outputs, or 64 if their number must not matter.
fn columns(problem: &Problem) -> u32 {
    let columns = problem.axes[COLUMN].len;
    if problem.ignores_sizes() && !columns.is_fixed() {
        64
    } else {
        columns.value.clamp(1, WIDEST.into()) as u32
    }
}

fn by_fma(problem: &Problem, target: &Target, attention: &Attention) -> Vec<Flash> {
    let (rows, width) = (problem.axes[ROW].len, columns(problem).next_power_of_two().max(32));
    let height = match rows.value {
        ..=16 if rows.is_fixed() || !problem.ignores_sizes() => 16,
        _ if fills(problem, target, [64, width]) => 64,
        _ => 32,
    };
    let each = if height == 64 && attention.outputs.len() <= 1 { 8 } else { 4 };
    let flash = |[height, each, keys, width]: [u32; 4]| Flash {
        tile: [height, width],
        keys: keys.min(width),
        cores: Cores::Fma { threads: [height / each, keys.min(width) / 4], slices: 1 },
    };
    // The second has the same tile in less shared memory, and the last fits any problem.
    let shapes = [
        [height, each, 64],
        [height, 4, 32],
        [32, 4, 64],
        [64, 4, 64],
        [64, 8, 64],
        [16, 4, 64],
        [128, 8, 64],
        [32, 4, 32],
    ];
    shapes
        .map(|[height, each, keys]| [height, each, keys, width])
        .into_iter()
        .chain([[16, 4, 32, 32]])
        .map(flash)
        .collect()
}

fn on_tensor_cores(problem: &Problem, attention: &Attention, cores: TensorCores) -> Vec<Flash> {
    let (size, width) = (cores.fragment, columns(problem).next_multiple_of(cores.fragment));
    // Wide operands that stay for a whole step take the registers that more keys would need.
    let is_held = problem.axes[DEPTH].len.value <= WIDEST.into();
    let is_crowded = width > 64 && is_held && problem.axes[ROW].len.value > size.into();
    let keys = [4, 2, 1][usize::from(is_crowded) + usize::from(attention.outputs.len() > 1)];
    let flash = |[subgroups, each, keys]: [u32; 3]| Flash {
        tile: [subgroups * each * size, width],
        keys: keys * size,
        cores: Cores::Tensor { subgroups: [subgroups, 1] },
    };
    [
        [4, 1, keys],
        [8, 1, keys],
        [4, 2, keys],
        [4, 1, 4],
        [4, 1, 2],
        [4, 1, 1],
        [8, 1, 2],
        [2, 1, 1],
    ]
    .map(flash)
    .into()
}

impl Display for Flash {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Self { tile: [queries, columns], keys, cores } = self;
        write!(f, "flash attention: {queries} queries x {keys} keys x {columns} columns, {cores}")
    }
}
