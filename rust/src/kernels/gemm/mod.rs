//! Tiled matrix products, convolutions among them: their A or B is a prologue that gathers patches.
//!
//! ```text
//!                      B: step × columns
//!                    ┌───────────────────┐
//!   A: rows × step   │ sum += A · B      │    A workgroup sweeps along K, with both
//!                    └───────────────────┘    operands' blocks in shared memory.
//! ```

mod candidates;
mod fma_tiles;
mod tensor_tiles;

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::Schedule;
use super::cores::{Cores, TensorFormat};
use crate::ir::{COLUMN, Contraction, Family, K, ROW, Value, ValueId};
use crate::problem::Problem;
use crate::target::Target;
use crate::tile::{Grid, Launch, Mma, Prefetch, Staging, Workgroup, is_gathered};

/// A product with no more rows or columns than this is too thin for tiles.
const THIN: i64 = 4;
/// The most sums that a thread keeps in registers.
const MOST_SUMS: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gemm {
    /// A workgroup's rows and columns.
    tile: [u32; 2],
    /// Along K.
    step: u32,
    cores: Cores,
    #[serde(default)]
    double_buffered: bool,
}

impl Schedule for Gemm {
    fn candidates(problem: &Problem, target: &Target) -> Vec<(Self, i64)> {
        if suits(problem) { candidates::of(problem, target) } else { Vec::new() }
    }

    fn launch(&self, problem: &Problem, target: &Target) -> Option<Launch> {
        let (count, mma) = (contractions(problem)?.len() as u32, self.mma(problem, target)?);
        let stages = mma.staging_bytes(count) << u32::from(self.double_buffered);
        // The results reuse the stages' memory if that holds vectors too.
        let reuses = matches!(self.cores, Cores::Fma { .. }) && target.component_stores;
        let results = mma.result_bytes().saturating_sub(if reuses { stages } else { 0 });
        let fits = stages + results <= target.workgroup_bytes
            && count * self.tile[0] * self.tile[1] <= MOST_SUMS * mma.threads()
            && count * (mma.sum_registers() + mma.prefetch_registers())
                <= mma.spare_registers(target);
        fits.then(|| Launch { threads: mma.threads(), grid: Grid::Swizzled(self.tile) })
    }

    fn emit(&self, g: &Workgroup) {
        let (products, mma) =
            contractions(g.problem).zip(self.mma(g.problem, &g.b.target)).expect("it was launched");
        let ([rows, columns], k) = (g.tile, g.extent(K));
        let sums: Vec<_> = products.iter().map(|_| mma.zeros(g, g.tile)).collect();
        let sources = products
            .iter()
            .flat_map(|(_, it)| [mma.a_along_k(it.a, rows), mma.b_along_k(it.b, columns)]);

        let sweep = g.sweep(k, mma.step_for(k.len)).double_buffered(self.double_buffered);
        sweep.prefetching(self.prefetch()).run(&sources.collect::<Vec<_>>(), |_, operands| {
            sums.iter().zip(operands.chunks(2)).for_each(|(sum, pair)| sum.mma(&pair[0], &pair[1]));
        });
        g.store_sums(products.iter().map(|(id, _)| *id).zip(&sums));
    }
}

impl Gemm {
    /// Small tiles are for products with few other workgroups to run while one waits for a load.
    fn prefetch(&self) -> Prefetch {
        let is_small = match self.cores {
            Cores::Fma { slices, .. } => slices > 1,
            Cores::Tensor { .. } => self.tile[0] <= 32,
        };
        if is_small { Prefetch::Pinned } else { Prefetch::Early }
    }

    fn mma(&self, problem: &Problem, target: &Target) -> Option<Mma> {
        self.cores.mma(self.tile, self.step, Staging::Shared, tensor(problem, target))
    }
}

fn tensor(problem: &Problem, target: &Target) -> Option<TensorFormat> {
    TensorFormat::of(contractions(problem)?.into_iter().map(|(_, each)| each), target)
}

/// Whether the elements of an A, and those of a B, are loaded one by one.
fn gathers(problem: &Problem) -> [bool; 2] {
    let all = contractions(problem).unwrap_or_default();
    [
        all.iter().any(|(_, it)| is_gathered(problem, it.a, [ROW, K])),
        all.iter().any(|(_, it)| is_gathered(problem, it.b, [COLUMN, K])),
    ]
}

/// Whether tiles can run it, and are not mostly empty.
pub fn suits(problem: &Problem) -> bool {
    let is_thin = |axis: usize| {
        let side = problem.axes[axis].len;
        side.value <= THIN && (side.is_fixed() || !problem.ignores_sizes())
    };
    contractions(problem).is_some() && !is_thin(ROW) && !is_thin(COLUMN)
}

/// Its one or two contractions, if it is a GEMM that has no other reduction and no store along K.
fn contractions(problem: &Problem) -> Option<Vec<(ValueId, Contraction)>> {
    let [pass] = &(problem.family == Family::Gemm).then(|| problem.passes())?[..] else {
        return None;
    };
    let contraction = |id: &ValueId| {
        if let Value::Contract(it) = problem.values[*id] { Some((*id, it)) } else { None }
    };
    (pass.len() <= 2 && problem.row_and_point_stores().1.is_empty())
        .then(|| pass.iter().map(contraction).collect())?
}

impl Display for Gemm {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "GEMM: {}x{}x{} tiles, {}", self.tile[0], self.tile[1], self.step, self.cores)?;
        f.write_str(if self.double_buffered { ", double-buffered" } else { "" })
    }
}
