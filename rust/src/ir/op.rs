//! The scalar ops and their signatures. `low_ir.py` holds the matching table.

use serde::Deserialize;

use super::Type::{self, Bool, F32, F64, I32, I64};

const FLOATS: &[Type] = &[F32, F64];
const INTEGERS: &[Type] = &[I32, I64];
const NUMBERS: &[Type] = &[I32, I64, F32, F64];
const BITS: &[Type] = &[Bool, I32, I64];
const ANY: &[Type] = &[Bool, I32, I64, F32, F64];

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $arity:literal $types:tt $(-> $result:ident)?;)*) => {
        /// An op on values of one type. Float ops follow IEEE for NaN and infinity.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
        pub enum Op {
            $($(#[$doc])* #[serde(rename = $name)] $op,)*
        }

        impl Op {
            pub const ALL: &[Op] = &[$(Op::$op),*];

            pub fn name(self) -> &'static str {
                match self { $(Op::$op => $name,)* }
            }

            pub fn arity(self) -> usize {
                match self { $(Op::$op => $arity,)* }
            }

            /// The types that its arguments may have.
            pub fn types(self) -> &'static [Type] {
                match self { $(Op::$op => &$types[..],)* }
            }

            pub fn result(self, argument: Type) -> Type {
                match self { $(Op::$op => [$($result,)? argument][0],)* }
            }
        }
    };
}

ops! {
    Add "add" 2 NUMBERS;
    Sub "sub" 2 NUMBERS;
    Mul "mul" 2 NUMBERS;
    /// `a + b · c`, in which the product may or may not be rounded.
    AddProduct "add_product" 3 [F32];
    /// Integers round towards zero, and a zero divisor is a fault.
    Div "div" 2 NUMBERS;
    /// Takes the sign of the dividend. For integers a zero divisor is a fault.
    Rem "rem" 2 NUMBERS;
    Neg "neg" 1 NUMBERS;
    Abs "abs" 1 NUMBERS;
    /// NaN wins.
    Min "min" 2 NUMBERS;
    /// NaN wins.
    Max "max" 2 NUMBERS;
    Pow "pow" 2 NUMBERS;
    Eq "eq" 2 ANY -> Bool;
    Lt "lt" 2 NUMBERS -> Bool;
    Le "le" 2 NUMBERS -> Bool;
    IsNan "is_nan" 1 FLOATS -> Bool;
    And "and" 2 BITS;
    Or "or" 2 BITS;
    Xor "xor" 2 BITS;
    Not "not" 1 BITS;
    /// A count outside the width shifts everything out.
    Shl "shl" 2 INTEGERS;
    /// Keeps the sign. A count outside the width shifts everything out.
    Shr "shr" 2 INTEGERS;
    Floor "floor" 1 FLOATS;
    Ceil "ceil" 1 FLOATS;
    Trunc "trunc" 1 FLOATS;
    /// Ties go to even.
    Round "round" 1 FLOATS;
    Sqrt "sqrt" 1 FLOATS;
    Rsqrt "rsqrt" 1 FLOATS;
    Exp "exp" 1 FLOATS;
    Expm1 "expm1" 1 FLOATS;
    Log "log" 1 FLOATS;
    Log1p "log1p" 1 FLOATS;
    Sin "sin" 1 FLOATS;
    Cos "cos" 1 FLOATS;
    Atan2 "atan2" 2 FLOATS;
    Tanh "tanh" 1 FLOATS;
    Erf "erf" 1 FLOATS;
    Erfc "erfc" 1 FLOATS;
    /// These two are good to 15 bits, for a result that is rounded to a half type.
    RoughExp "rough_exp" 1 [F32];
    RoughSigmoid "rough_sigmoid" 1 [F32];
    /// Likewise within three deviations, and to 1e-6 beyond. Of a NaN it gives any number.
    RoughNormalCdf "rough_normal_cdf" 1 [F32];
    /// 64 random bits from a key and a counter.
    Random "random" 2 [I64];
}

/// An associative op: what a reduction, a scan or an atomic store applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReduceOp {
    Add,
    Mul,
    Min,
    Max,
}

impl ReduceOp {
    pub fn op(self) -> Op {
        match self {
            Self::Add => Op::Add,
            Self::Mul => Op::Mul,
            Self::Min => Op::Min,
            Self::Max => Op::Max,
        }
    }

    /// The bits of the value that changes nothing that it is reduced with.
    pub fn identity(self, of: Type) -> u64 {
        let float = match self {
            Self::Add => 0.0,
            Self::Mul => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        };
        // Casts saturate, which turns the infinities into the integer extremes.
        match of {
            F64 => float.to_bits(),
            F32 => (float as f32).to_bits().into(),
            I64 => float as i64 as u64,
            I32 | Bool => (float as i32 as u32).into(),
        }
    }
}
