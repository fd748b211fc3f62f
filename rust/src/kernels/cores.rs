//! The choice of arithmetic that GEMM and flash attention share.

use std::fmt::{Display, Formatter, Result};

use serde::{Deserialize, Serialize};

use super::{THREADS, are_powers_of_two};
use crate::ir::{Contraction, Precision};
use crate::problem::WIDTH;
use crate::shader::{Scalar, Ty};
use crate::target::{Target, TensorCores};
use crate::tile::{Arithmetic, Fma, Fragments, Mma, Staging};

/// One thread adds up a sum's parts from all slices.
const MOST_SLICES: u32 = 16;

pub fn multiprocessors(target: &Target) -> i64 {
    (target.busy_threads / Target::MULTIPROCESSOR_THREADS).max(1)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cores {
    /// Threads down and across the tile, and how many such sets slice K.
    Fma { threads: [u32; 2], slices: u32 },
    /// Subgroups down and across the tile.
    Tensor { subgroups: [u32; 2] },
}

/// How tensor cores take a problem's operands.
#[derive(Clone, Copy)]
pub struct TensorFormat {
    pub cores: TensorCores,
    /// What the operands are rounded to.
    pub input: Scalar,
    /// An operand is the sum of so many of those.
    pub parts: u32,
}

impl TensorFormat {
    /// The one in which the target's tensor cores may multiply all of `contractions`, if any.
    pub fn of(
        mut contractions: impl Iterator<Item = Contraction>,
        target: &Target,
    ) -> Option<Self> {
        let (cores, precision) = (target.tensor_cores?, contractions.next()?.precision);
        let (input, parts) = match precision {
            Precision::F16 => (Scalar::F16, 1),
            Precision::Bf16 if cores.bfloat16 => (Scalar::Bf16, 1),
            Precision::Tf32 if cores.bfloat16 => (Scalar::Bf16, 2),
            _ if cores.float32 => (Scalar::F32, 1),
            _ => return None,
        };
        // Threads with single elements of a fragment would write components of one shared vector.
        let layouts = cores.layouts.filter(|_| target.component_stores);
        let cores = TensorCores { layouts, ..cores };
        contractions.all(|each| each.precision == precision).then_some(Self { cores, input, parts })
    }

    /// How many 16-bit numbers an operand's element is as large as.
    pub fn halves(self) -> u32 {
        self.parts * Ty::Scalar(self.input).bytes() / 2
    }

    /// Opaque fragments pass through shared memory, which can cost more than they gain.
    pub fn may_lose_to_fma(self) -> bool {
        self.cores.layouts.is_none()
    }
}

impl Cores {
    /// Their product for a tile of `shape`, unless they do not divide it evenly.
    pub fn mma(
        self,
        shape: [u32; 2],
        step: u32,
        staging: Staging,
        tensor: Option<TensorFormat>,
    ) -> Option<Mma> {
        let divides = |grid: [u32; 2], unit: [u32; 2], copies: u32| {
            are_powers_of_two(&[grid[0], grid[1], copies], THREADS)
                && (2..=THREADS).contains(&(grid[0] * grid[1] * copies))
                && [0, 1].iter().all(|side| shape[*side].is_multiple_of(grid[*side] * unit[*side]))
                && [shape[0], shape[1], step].iter().all(|len| (1..=256).contains(len))
                && step.is_multiple_of(unit[1])
        };
        let arithmetic = match self {
            Self::Fma { threads, slices }
                if slices <= step.min(MOST_SLICES)
                    && step.is_power_of_two()
                    && shape[0].is_multiple_of(WIDTH)
                    // A thread has whole patches, or one row.
                    && divides(threads, [if shape[0] == threads[0] { 1 } else { WIDTH }, WIDTH], slices) =>
            {
                Arithmetic::Fma(Fma::new(shape, threads, slices, staging))
            }
            Self::Tensor { subgroups } => {
                let TensorFormat { cores, input, parts } = tensor
                    .filter(|it| divides(subgroups, [it.cores.fragment; 2], it.cores.subgroup))?;
                Arithmetic::TensorCores(Fragments { cores, input, parts, subgroups })
            }
            Self::Fma { .. } => return None,
        };
        Some(Mma { shape, step, arithmetic })
    }
}

impl Display for Cores {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Self::Fma { threads: [down, across], slices: 1 } => {
                write!(f, "{down}x{across} threads")
            }
            Self::Fma { threads: [down, across], slices } => {
                write!(f, "{down}x{across} threads, sliced-K {slices}")
            }
            Self::Tensor { subgroups: [down, across] } => {
                write!(f, "{down}x{across} subgroups on tensor cores")
            }
        }
    }
}
