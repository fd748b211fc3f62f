//! The shape of an adapter's tensor cores, and where a subgroup holds a fragment's elements.

use serde::{Deserialize, Serialize};

/// Cooperative matrices that multiply float16 and sum in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorCores {
    /// The M, N and K of one multiplication.
    pub shape: [u32; 3],
    /// The side of a fragment, which is the square that tiles are counted in. It is one matrix of
    /// that shape, or several.
    pub fragment: u32,
    /// The threads in the largest subgroup, which kernels are written for.
    pub subgroup: u32,
    /// Those in the smallest. If the driver picks smaller subgroups, several repeat one's work.
    pub least_subgroup: u32,
    /// They multiply bfloat16 too.
    #[serde(default)]
    pub bfloat16: bool,
    /// The conversion to it rounds to nearest even, and keeps infinities and NaN.
    #[serde(default)]
    pub rounds_bfloat16: bool,
    /// They multiply float32 too, with all of its bits.
    #[serde(default)]
    pub float32: bool,
    /// Matrices load from arrays of scalars only. SPIR-V also allows vectors.
    #[serde(default)]
    pub needs_scalars: bool,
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
    /// The shapes that kernels can use, the best first.
    pub const SHAPES: [[u32; 3]; 5] = [[16; 3], [8, 16, 16], [16, 8, 16], [8, 8, 16], [8; 3]];

    /// With no extras, unless the subgroups are so large that a lane gets under four elements.
    pub fn new(shape: [u32; 3], [least_subgroup, subgroup]: [u32; 2]) -> Option<Self> {
        let holds = |side: &u32| shape.iter().all(|len| len <= side) && 4 * subgroup <= side * side;
        Some(Self {
            shape,
            fragment: [8, 16].into_iter().find(holds).filter(|_| subgroup.is_power_of_two())?,
            subgroup,
            least_subgroup,
            bfloat16: false,
            rounds_bfloat16: false,
            float32: false,
            needs_scalars: false,
            layouts: None,
        })
    }

    /// WGSL has only square matrices.
    pub fn is_square(&self) -> bool {
        self.shape == [self.shape[0]; 3]
    }

    /// Whether every shader spreads a fragment over its lanes in the same way.
    pub fn may_have_layouts(&self) -> bool {
        self.shape == [self.fragment; 3] && self.least_subgroup == self.subgroup
    }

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
