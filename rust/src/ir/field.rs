//! The numbers that a packed weight keeps side by side in its words.

use std::fmt::{Display, Formatter, Result};

use serde::Deserialize;

/// How some neighbouring bits of a word stand for a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    /// So many bits in two's complement.
    Int(u32),
    Uint(u32),
    F16,
    Bf16,
}

impl Field {
    pub const MOST_BITS: u32 = 16;

    pub fn bits(self) -> u32 {
        match self {
            Self::Int(bits) | Self::Uint(bits) => bits,
            Self::F16 | Self::Bf16 => 16,
        }
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Self::Int(bits) => write!(f, "i{bits}"),
            Self::Uint(bits) => write!(f, "u{bits}"),
            Self::F16 => f.write_str("f16"),
            Self::Bf16 => f.write_str("bf16"),
        }
    }
}
