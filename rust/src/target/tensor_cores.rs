//! The shape of an adapter's tensor cores, and where a subgroup holds a fragment's elements.

use serde::{Deserialize, Serialize};

/// Cooperative matrices that multiply float16 and sum in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct TensorCores {
    /// The side of a square fragment.
    pub fragment: u32,
    /// The threads in every subgroup.
    pub subgroup: u32,
    /// They multiply bfloat16 too.
    pub bfloat16: bool,
    /// The conversion to it rounds to nearest even, and keeps infinities and NaN.
    #[serde(default)]
    pub rounds_bfloat16: bool,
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

impl TensorCores {
    pub fn elements_per_lane(&self) -> u32 {
        self.fragment.pow(2) / self.subgroup
    }
}

impl FragmentLayout {
    /// The layout with these holders, row by row, if there is one. A holder is the lane's number
    /// times [`TensorCores::elements_per_lane`], plus the element's.
    pub fn fit(holders: &[u32], cores: TensorCores) -> Option<Self> {
        let (side, elements) = (cores.fragment, cores.elements_per_lane());
        let step = |holder: u32| {
            let at = holders.iter().position(|each| *each == holder)? as u32;
            Some([at / side, at % side].map(|offset| offset as u8)).filter(|step| step.contains(&0))
        };
        let mut layout = Self { lanes: [[0; 2]; 6], elements: [[0; 2]; 4] };
        for bit in 0..cores.subgroup.ilog2() {
            *layout.lanes.get_mut(bit as usize)? = step(elements << bit)?;
        }
        for bit in 0..elements.ilog2() {
            *layout.elements.get_mut(bit as usize)? = step(1 << bit)?;
        }
        let is_in_place = |holder: u32| {
            let [row, column] = layout.position(holder / elements, holder % elements);
            column < side && holders.get((row * side + column) as usize) == Some(&holder)
        };
        (0..side * side).all(is_in_place).then_some(layout)
    }

    /// The row and column of a lane's element.
    pub fn position(&self, lane: u32, element: u32) -> [u32; 2] {
        let offset = |bits: &[[u8; 2]], number: u32, axis: usize| -> u32 {
            (0..).zip(bits).map(|(bit, step)| ((number >> bit) & 1) * u32::from(step[axis])).sum()
        };
        [0, 1].map(|axis| offset(&self.lanes, lane, axis) + offset(&self.elements, element, axis))
    }
}
