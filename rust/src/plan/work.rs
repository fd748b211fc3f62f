//! What a problem must do at least, to set its time against, and what it may take at worst.

use super::worst_case;
use crate::ir::{Attention, BATCH, COLUMN, DEPTH, Family, ROW};
use crate::problem::Problem;
use crate::problem::reached;
use crate::target::Target;

/// No real work comes near this bound, which keeps sums of it from overflowing.
const MOST: f64 = 1e15;

#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Each element that is read or written counts once.
    pub bytes: u64,
    /// Those of its matrix products only.
    pub flops: u64,
    /// The values that it computes, if it has no such products.
    values: u64,
    /// All but its products, with each op and access at its full weight.
    weighted: u64,
}

impl Work {
    /// In operations. A GPU does some ten of them in the time that it moves a byte.
    pub fn cost(self) -> u64 {
        self.flops + self.values + worst_case::BYTE as u64 * self.bytes
    }

    /// Likewise if its gathers miss every cache, its atomics all meet, and its loops run longest.
    pub fn worst_cost(self) -> u64 {
        self.cost().max(self.flops + self.weighted)
    }

    pub fn divided(self, parts: u64) -> Self {
        let [bytes, flops, values, weighted] =
            [self.bytes, self.flops, self.values, self.weighted].map(|amount| amount / parts);
        Self { bytes, flops, values, weighted }
    }

    /// That of a routine, from its own estimate of its operations.
    pub(super) fn of_routine(bytes: u64, operations: f64) -> Self {
        Self { bytes, values: operations.min(MOST) as u64, ..Self::default() }
    }

    pub(super) fn of<'a>(problems: impl IntoIterator<Item = &'a Problem>, target: &Target) -> Self {
        let weighted = |problem| worst_case::at_worst(problem, target.float_atomics).min(MOST);
        let add = |all: Self, problem| Self {
            bytes: all.bytes + bytes(problem),
            flops: all.flops + flops(problem),
            values: all.values + values(problem),
            weighted: all.weighted + weighted(problem) as u64,
        };
        problems.into_iter().fold(Self::default(), add)
    }
}

fn bytes(problem: &Problem) -> u64 {
    let mut most = vec![[0; 2]; problem.operands.len()];
    let loads = problem.accesses().count() - problem.stores.len();
    let varies: Vec<_> = (0..problem.axes.len()).map(|axis| problem.dependents(axis)).collect();
    for (number, (operand, index)) in problem.accesses().enumerate() {
        let moves = |axis: &usize| {
            index.names_axis(*axis) || index.values().iter().any(|id| varies[*axis][*id])
        };
        let lens = (0..problem.axes.len()).filter(moves).map(|axis| problem.axes[axis].len.value);
        let range = reached(index, problem.operands[operand].len, problem);
        let elements = lens.fold(1, i64::saturating_mul).min(range.high - range.low + 1);
        let slot = &mut most[operand][usize::from(number >= loads)];
        *slot = (elements as u64 * problem.operands[operand].dtype.bytes()).max(*slot);
    }
    most.concat().iter().sum()
}

fn values(problem: &Problem) -> u64 {
    let is_product = matches!(problem.family, Family::Gemm | Family::Attention);
    let points = problem.points().value as f64;
    if is_product { 0 } else { (points * problem.values.len() as f64).min(MOST) as u64 }
}

fn flops(problem: &Problem) -> u64 {
    let len = |axis: usize| problem.axes[axis].len.value as f64;
    let (Family::Gemm | Family::Attention, Some(inner)) = (problem.family, problem.inner) else {
        return 0;
    };
    let products = match Attention::of(&problem.values) {
        Some(Attention { scores, outputs, .. }) => {
            scores.len() as f64 * len(DEPTH) + outputs.len().max(1) as f64 * len(COLUMN)
        }
        None => {
            let values = problem.values.iter().zip(problem.dependents(COLUMN));
            let wide = values.filter(|(value, by_column)| value.is_reduction() && *by_column);
            wide.count().max(1) as f64 * len(COLUMN)
        }
    };
    (2.0 * len(BATCH) * len(ROW) * len(inner) * products).min(MOST) as u64
}
