//! Rough counts of the instructions behind a scalar program's values. They err on the high side.

use super::Problem;
use crate::ir::{Op, Type, Value, ValueId};

/// Consumer GPUs do float64 this much slower.
const FLOAT64: f64 = 64.0;

impl Problem {
    /// For one evaluation of a value, given all the values' `types`. Products are counted elsewhere.
    pub fn instructions(&self, id: ValueId, types: &[Type]) -> f64 {
        match &self.values[id] {
            Value::Apply(op, ids) => weight(*op, types[ids[0]]),
            Value::Cast(dtype, from) => {
                let is_wide = [types[*from], types[id]].iter().any(|of| of.dtype().bytes() == 8);
                if is_wide || dtype.bytes() < 4 { 16.0 } else { 1.0 }
            }
            Value::Const(..) | Value::Scalar(..) | Value::Contract(_) | Value::Softmax(..) => 0.0,
            _ => 1.0,
        }
    }
}

pub fn weight(op: Op, of: Type) -> f64 {
    let float = match op {
        Op::Sqrt | Op::Rsqrt | Op::Div => 24.0,
        Op::RoughExp | Op::RoughSigmoid | Op::RoughNormalCdf => 16.0,
        Op::Exp | Op::Erf => 32.0,
        Op::Expm1 | Op::Log | Op::Log1p | Op::Tanh => 64.0,
        Op::Sin | Op::Cos | Op::Atan2 | Op::Erfc => 128.0,
        Op::Pow => 192.0,
        Op::Rem => 512.0,
        Op::Min | Op::Max | Op::Eq | Op::Lt | Op::Le => 4.0,
        _ => 1.0,
    };
    match (of, op) {
        (Type::F32, _) => float,
        // Its series are long, and divide at each term.
        (Type::F64, _) if float > 24.0 => 8.0 * FLOAT64 * float,
        (Type::F64, _) => FLOAT64 * float,
        (Type::I64, Op::Div | Op::Rem) => 1536.0,
        (Type::I64, Op::Pow) => 4096.0,
        (Type::I64, Op::Random) => 128.0,
        (Type::I64, Op::Mul | Op::Shl | Op::Shr) => 24.0,
        (Type::I64, _) => 4.0,
        (_, Op::Div | Op::Rem) => 48.0,
        (_, Op::Pow) => 192.0,
        _ => 1.0,
    }
}
