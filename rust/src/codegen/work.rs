//! What a task must do at least, to set its time against, and what it may take at worst.

use super::range::reached;
use super::task::Task;
use super::{Capabilities, worst_case};
use crate::ir::{Attention, BATCH, COLUMN, DEPTH, Family, ROW, Value};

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

    pub(super) fn of<'a>(
        tasks: impl IntoIterator<Item = &'a Task>,
        capabilities: &Capabilities,
    ) -> Self {
        let weighted = |task| worst_case::at_worst(task, capabilities.float_atomics).min(MOST);
        let add = |all: Self, task| Self {
            bytes: all.bytes + bytes(task),
            flops: all.flops + flops(task),
            values: all.values + values(task),
            weighted: all.weighted + weighted(task) as u64,
        };
        tasks.into_iter().fold(Self::default(), add)
    }
}

fn bytes(task: &Task) -> u64 {
    let mut most = vec![[0; 2]; task.operands.len()];
    let loads = task.accesses().count() - task.stores.len();
    let varies: Vec<_> = (0..task.axes.len()).map(|axis| task.dependents(axis)).collect();
    for (number, (operand, index)) in task.accesses().enumerate() {
        let moves = |axis: &usize| {
            index.names_axis(*axis) || index.values().iter().any(|id| varies[*axis][*id])
        };
        let lens = (0..task.axes.len()).filter(moves).map(|axis| task.axes[axis].len.value);
        let range = reached(index, task.operands[operand].len, task);
        let elements = lens.fold(1, i64::saturating_mul).min(range.high - range.low + 1);
        let slot = &mut most[operand][usize::from(number >= loads)];
        *slot = (elements as u64 * task.operands[operand].dtype.bytes()).max(*slot);
    }
    most.concat().iter().sum()
}

fn values(task: &Task) -> u64 {
    let is_product = matches!(task.family, Family::Matmul | Family::Attention);
    let points = (task.rows() * task.row_len()).value as f64;
    if is_product { 0 } else { (points * task.values.len() as f64).min(MOST) as u64 }
}

fn flops(task: &Task) -> u64 {
    let len = |axis: usize| task.axes[axis].len.value as f64;
    let (Family::Matmul | Family::Attention, Some(inner)) = (task.family, task.inner) else {
        return 0;
    };
    let products = Attention::of(&task.values).map_or_else(
        || {
            let by_column = task.dependents(COLUMN);
            let folds =
                (0..task.values.len()).filter(|id| matches!(task.values[*id], Value::Fold(..)));
            folds.filter(|id| by_column[*id]).count().max(1) as f64 * len(COLUMN)
        },
        |attention| attention.dots.len() as f64 * len(DEPTH) + len(COLUMN),
    );
    (2.0 * len(BATCH) * len(ROW) * len(inner) * products).min(MOST) as u64
}
