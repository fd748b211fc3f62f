//! The shape of an adapter's tensor cores, and where a subgroup holds a fragment's elements.

use serde::{Deserialize, Serialize};

/// Cooperative matrices that multiply float16 and sum in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCores {
    /// The side of a square fragment.
    pub fragment: u32,
    /// The threads in every subgroup.
    pub subgroup: u32,
    /// They multiply bfloat16 too.
    pub bfloat16: bool,
    /// Without these, a kernel reaches a fragment's elements only through workgroup memory.
    pub layouts: Option<FragmentLayouts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FragmentLayouts {
    pub accumulator: FragmentLayout,
    /// That of a left operand, in float16 and in bfloat16.
    pub a: FragmentLayout,
}

/// Which element of a fragment each lane holds under each number. No element is held twice.
///
/// Each bit moves along one axis only, and unused bits are `[0, 0]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FragmentLayout {
    /// The rows and columns that each bit of the lane's number adds.
    pub lanes: [[u8; 2]; 6],
    /// Those that each bit of the element's number adds.
    pub elements: [[u8; 2]; 4],
}

impl FragmentLayout {
    /// The row and column of a lane's element.
    pub fn position(&self, lane: u32, element: u32) -> [u32; 2] {
        let offset = |bits: &[[u8; 2]], number: u32, axis: usize| -> u32 {
            (0..).zip(bits).map(|(bit, step)| ((number >> bit) & 1) * u32::from(step[axis])).sum()
        };
        [0, 1].map(|axis| offset(&self.lanes, lane, axis) + offset(&self.elements, element, axis))
    }
}
