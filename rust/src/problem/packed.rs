//! Finds the operands that are packed weights.

use super::Problem;
use crate::ir::{Value, ValueId};

impl Problem {
    /// How many neighbours along `axis` a thread should take of `value`, if that is dequantized from
    /// codes that lie side by side along it: those in 16 bytes, or as many as divide the axis.
    pub fn packed_run(&self, value: ValueId, axis: usize) -> Option<u32> {
        let Value::Dequantize(code, ..) = self.values[value] else { return None };
        let (needed, varies) = (self.needed(&[code], |_| false), self.dependents(axis));
        let bits = self.values.iter().zip(needed).filter_map(|pair| match pair {
            (Value::Unpack(field, _, shift), true) if varies[*shift] => Some(field.bits()),
            _ => None,
        });
        let longest = if bits.min()? < 8 { 32 } else { 16 };
        [longest, 16, 8].into_iter().find(|len| self.splits_evenly(axis, *len))
    }
}
