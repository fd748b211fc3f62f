//! How much shared memory and how many registers products take, so that a schedule can tell whether it fits.

use super::{Arithmetic, Mma, SharedTile};
use crate::ir::Dim;
use crate::shader::{Scalar, Ty};
use crate::target::Target;

/// Bytes of shared memory, within one step of a sweep.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// The operands that the sweep stages, which stay for the whole step.
    kept: u32,
    /// What a product takes only while it runs, and the next one reuses.
    passing: u32,
    /// What an A takes on its way into registers, before the sweep begins.
    before: u32,
}

impl Footprint {
    /// That of both, one after the other.
    pub fn then(self, other: Self) -> Self {
        Self {
            kept: self.kept + other.kept,
            passing: self.passing.max(other.passing),
            before: self.before.max(other.before),
        }
    }

    pub fn bytes(self) -> u32 {
        (self.kept + self.passing).max(self.before)
    }
}

impl Mma {
    /// For a sweep along K that stages the A and the B of `count` products.
    pub fn staging_bytes(&self, count: u32) -> u32 {
        count * (self.operand_bytes(0, self.step) + self.operand_bytes(1, self.step))
    }

    /// For `count` products over `k`, each of an A from [`Self::hold`] and a B that a sweep brings.
    pub fn footprint_of_dots(&self, k: Dim, count: u32) -> Footprint {
        match (&self.arithmetic, self.whole_k(k)) {
            (Arithmetic::TensorCores(_), Some(len)) => {
                Footprint { before: self.operand_bytes(0, len), ..self.with_b(0, k, count) }
            }
            _ => self.with_b(self.operand_bytes(0, self.step), k, count),
        }
    }

    /// Likewise if each A is a computed tile.
    pub fn footprint_of_tiles(&self, k: u32, count: u32) -> Footprint {
        let stays_in_registers =
            matches!(self.arithmetic, Arithmetic::TensorCores(it) if it.reuses_results());
        let a_bytes = if stays_in_registers { 0 } else { self.operand_bytes(0, k) };
        self.with_b(a_bytes, Dim::fixed(k.into()), count)
    }

    /// What `count` of [`Self::line`] take.
    pub fn line_bytes(&self, count: u32) -> u32 {
        count * SharedTile::bytes([1, self.shape[1]], 1, Scalar::F32)
    }

    /// What [`Accumulator::finish`](super::Accumulator::finish) takes.
    pub fn result_bytes(&self) -> u32 {
        match &self.arithmetic {
            Arithmetic::Fma(fma) => fma.exchange_bytes(),
            Arithmetic::TensorCores(fragments) => fragments.spill_bytes(),
        }
    }

    /// The registers in which each thread holds its sums.
    pub fn sum_registers(&self) -> u32 {
        self.layout().offsets.iter().map(|each| each.len() as u32).product()
    }

    /// Those in which it holds the next step's A and B.
    pub fn prefetch_registers(&self) -> u32 {
        let bytes = match &self.arithmetic {
            Arithmetic::Fma(_) => 4,
            Arithmetic::TensorCores(it) => it.parts * Ty::Scalar(it.input).bytes(),
        };
        (self.shape[0] + self.shape[1]) * self.step * bytes / 4 / self.threads()
    }

    /// The most that those may take. The rest are for addresses, and the operands at hand.
    pub fn spare_registers(&self, target: &Target) -> u32 {
        let all = match &self.arithmetic {
            Arithmetic::Fma(_) => target.registers,
            // A subgroup's registers must hold its fragments, whichever size the driver picks.
            Arithmetic::TensorCores(it) => {
                target.registers * it.cores.least_subgroup / it.cores.subgroup
            }
        };
        all / 4 * 3
    }

    fn with_b(&self, a_bytes: u32, k: Dim, count: u32) -> Footprint {
        let (kept, passing) = match self.whole_k(k) {
            Some(len) => (count * self.operand_bytes(1, len), a_bytes),
            None => (0, a_bytes + self.operand_bytes(1, self.step)),
        };
        Footprint { kept, passing, before: 0 }
    }

    /// The A (side 0) or the B (side 1) over `k` points, whichever way round it lies.
    fn operand_bytes(&self, side: usize, k: u32) -> u32 {
        let bytes = |fast, of| SharedTile::bytes([self.shape[side], k], fast, of);
        match &self.arithmetic {
            Arithmetic::Fma(_) if !self.is_staged() => 0,
            Arithmetic::Fma(_) => bytes(0, Scalar::F32),
            Arithmetic::TensorCores(it) => it.parts * bytes(0, it.input).max(bytes(1, it.input)),
        }
    }
}
