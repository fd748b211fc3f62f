//! The types of a shader's values.

use std::fmt::{Display, Formatter, Result};

use crate::ir::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Bool,
    I32,
    U32,
    F16,
    Bf16,
    F32,
    F64,
}

/// A fragment's part in `A · B + accumulator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    A,
    B,
    Accumulator,
}

impl Role {
    /// Its rows and columns in a product of this shape.
    pub fn sides(self, [m, n, k]: [u32; 3]) -> [u32; 2] {
        match self {
            Self::A => [m, k],
            Self::B => [k, n],
            Self::Accumulator => [m, n],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ty {
    Scalar(Scalar),
    Vector(Scalar, u32),
    Atomic(Scalar),
    /// A matrix that a whole subgroup holds, in a product with this M, N and K.
    Fragment(Scalar, [u32; 3], Role),
    /// No value that a kernel computes with: an array, a pointer, a struct, or nothing.
    Opaque,
}

impl Ty {
    pub const BOOL: Self = Self::Scalar(Scalar::Bool);
    pub const I32: Self = Self::Scalar(Scalar::I32);
    pub const U32: Self = Self::Scalar(Scalar::U32);
    pub const F32: Self = Self::Scalar(Scalar::F32);
    /// The low word, then the high word.
    pub const PAIR: Self = Self::Vector(Scalar::U32, 2);
    /// Sixteen bytes, the most that one access moves.
    pub const WORDS: Self = Self::Vector(Scalar::U32, 4);

    /// A vector, or the scalar itself at a width of one.
    pub fn of_width(scalar: Scalar, width: u32) -> Self {
        if width == 1 { Self::Scalar(scalar) } else { Self::Vector(scalar, width) }
    }

    pub fn scalar(self) -> Scalar {
        match self {
            Self::Scalar(of) | Self::Vector(of, _) | Self::Atomic(of) | Self::Fragment(of, ..) => {
                of
            }
            Self::Opaque => unreachable!("nothing is computed with an opaque value"),
        }
    }

    pub fn width(self) -> u32 {
        if let Self::Vector(_, width) = self { width } else { 1 }
    }

    pub fn bytes(self) -> u32 {
        let each = match self.scalar() {
            Scalar::F16 | Scalar::Bf16 => 2,
            Scalar::F64 => 8,
            _ => 4,
        };
        each * self.width()
    }
}

impl From<Type> for Ty {
    fn from(of: Type) -> Self {
        match of {
            Type::Bool => Self::BOOL,
            Type::I32 => Self::I32,
            Type::I64 => Self::PAIR,
            Type::F32 => Self::F32,
            Type::F64 => Self::Scalar(Scalar::F64),
        }
    }
}

impl Display for Scalar {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Scalar(of) => write!(f, "{of}"),
            Self::Vector(of, width) => write!(f, "vec{width}<{of}>"),
            Self::Atomic(of) => write!(f, "atomic<{of}>"),
            Self::Fragment(of, [m, n, k], role) => {
                // A square stands for any other shape until the module is SPIR-V.
                let size = m.max(n).max(k);
                let role = ["A", "B", "C"][*role as usize];
                write!(f, "coop_mat{size}x{size}<{of}, {role}>")
            }
            Self::Opaque => unreachable!("no declaration has an opaque type"),
        }
    }
}
