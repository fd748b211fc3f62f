//! How elements are stored, and the wider types that they compute in.

use serde::{Deserialize, Serialize};

/// The type of a buffer's elements. Each is stored at its own width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DType {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

/// The type of a value in a scalar program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I32,
    I64,
    F32,
    F64,
}

impl DType {
    pub fn bytes(self) -> u64 {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// What a load of this dtype yields.
    pub fn widened(self) -> Type {
        match self {
            Self::Bool => Type::Bool,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 => Type::I32,
            Self::I64 => Type::I64,
            Self::F16 | Self::Bf16 | Self::F32 => Type::F32,
            Self::F64 => Type::F64,
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// As PyTorch spells it.
    pub fn long_name(self) -> String {
        let prefixes = [("bf", "bfloat"), ("f", "float"), ("i", "int"), ("u", "uint")];
        let name = self.name();
        let long =
            |(short, long): (&str, &str)| Some(format!("{long}{}", name.strip_prefix(short)?));
        prefixes.into_iter().find_map(long).unwrap_or(name)
    }
}

impl Type {
    /// The dtype that stores this type without loss.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool => DType::Bool,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
        }
    }

    pub fn name(self) -> String {
        self.dtype().name()
    }
}
