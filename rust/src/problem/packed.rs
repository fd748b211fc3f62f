//! Finds the operands that are packed weights, and how their loads move along an axis.

use super::{Pattern, Problem, Vector, distance};
use crate::ir::{Value, ValueId};

/// The most points in a run.
const LONGEST_RUN: u32 = 32;
/// The bits that one load can take.
const LOAD_BITS: u32 = 128;

impl Problem {
    /// How many neighbours along `axis` a thread should take of `value`, if that is dequantized from
    /// codes that lie side by side along it: those in 16 bytes, or as many as divide the axis.
    pub fn packed_run(&self, value: ValueId, axis: usize) -> Option<u32> {
        let Value::Dequantize(code, ..) = self.values[value] else { return None };
        let mut longest = 0;
        for (id, period) in self.direct_loads(code, axis) {
            let Value::Load(operand, index) = &self.values[id] else { continue };
            if distance(self, &[index], axis) > 1 {
                return None;
            } else if index.names_axis(axis) {
                let bits = 8 * self.operands[*operand].dtype.bytes() as u32;
                longest = longest.max(LOAD_BITS / bits * period);
            }
        }
        [LONGEST_RUN, 16, 8]
            .into_iter()
            .find(|len| *len <= longest && self.splits_evenly(axis, *len))
    }

    /// The loads behind `value` that need no data to move along `axis`, as a lookup in a table does.
    /// Each comes with the number of neighbours that share its element.
    pub fn direct_loads(&self, value: ValueId, axis: usize) -> Vec<(ValueId, u32)> {
        let shared: Vec<_> = self.dependents(axis).into_iter().map(|varies| !varies).collect();
        let direct = |id: ValueId| match &self.values[id] {
            Value::Load(_, index) if index.values().iter().all(|id| shared[*id]) => Some(index),
            _ => None,
        };
        let is_leaf = |id: ValueId| direct(id).is_some() || self.values[id].is_reduction();
        let needed = self.needed(&[value], is_leaf);
        let with_period = |id: ValueId| {
            let index = direct(id).filter(|_| needed[id])?;
            let is_shared = |width: &u32| {
                let vector = Vector { axis, width: *width, shared: shared.clone() };
                matches!(vector.pattern(index), Pattern::Same { .. })
            };
            Some((id, [LONGEST_RUN, 16, 8, 4, 2].into_iter().find(is_shared).unwrap_or(1)))
        };
        (0..needed.len()).filter_map(with_period).collect()
    }
}
