//! WGSL expressions for scalar ops, casts, and the bits that buffers hold.
//!
//! An op that WGSL lacks, or does not define as IEEE does, calls `{op}_{type}` in the prelude.

use super::problem::Problem;
use crate::ir::{DType, Op, Type, Value};

/// The fault bit for an index out of range. `prelude/common.wgsl` sets it.
pub const INDEX_FAULT: u32 = 1;
/// The fault bit for an integer division by zero.
pub const DIVISION_FAULT: u32 = 2;
/// A shader went past the end of a buffer or array. Only shaders built for tests look.
pub const BOUNDS_FAULT: u32 = 4;

/// Whether the problem's shader takes a binding to report faults.
pub fn can_fault(problem: &Problem) -> bool {
    problem.values.iter().zip(problem.types()).any(|pair| {
        matches!(
            pair,
            (Value::Checked(..), _) | (Value::Apply(Op::Div | Op::Rem, _), Type::I32 | Type::I64)
        )
    })
}

pub fn type_name(of: Type) -> &'static str {
    match of {
        Type::Bool => "bool",
        Type::I32 => "i32",
        // The low word, then the high word.
        Type::I64 => "vec2<u32>",
        Type::F32 => "f32",
        Type::F64 => "f64",
    }
}

/// `op` of `arguments`, which are names or calls.
pub fn apply(op: Op, of: Type, arguments: &[&str]) -> String {
    use Type::{Bool, F32, F64, I32, I64};
    let infix = |operator: &str| arguments.join(&format!(" {operator} "));
    let call = |name: &str| format!("{name}({})", arguments.join(", "));
    match (op, of) {
        (Op::Add, I32 | F32 | F64) => infix("+"),
        (Op::Sub, I32) => infix("-"),
        (Op::Mul, I32 | F32 | F64) => infix("*"),
        (Op::Eq, Bool | I32) => infix("=="),
        (Op::Lt, I32) => infix("<"),
        (Op::Le, I32) => infix("<="),
        (Op::And, _) => infix("&"),
        (Op::Or, _) => infix("|"),
        (Op::Xor, Bool) => infix("!="),
        (Op::Xor, _) => infix("^"),
        (Op::Not, Bool) => call("!"),
        (Op::Not, I32 | I64) => call("~"),
        (Op::Neg, I32) => call("-"),
        (Op::Abs | Op::Min | Op::Max, I32)
        | (Op::Floor | Op::Ceil | Op::Trunc | Op::Round, F32) => call(op.name()),
        _ => call(&format!("{}_{}", op.name(), of.name())),
    }
}

/// A constant that the shader compiler cannot see, since it would fold `x * 0.0` or
/// `(x + c) - c` against IEEE, and rejects an infinity outright.
pub fn constant(dtype: DType, bits: u64) -> String {
    let (low, high) = (bits as u32, (bits >> 32) as u32);
    match dtype {
        DType::Bool => (bits != 0).to_string(),
        // The shortest decimal of the largest float lies above it, which browsers reject.
        DType::F32
            if low == 0 || (f32::MIN_POSITIVE..f32::MAX).contains(&f32::from_bits(low).abs()) =>
        {
            format!("opaque_f32({:?}f)", f32::from_bits(low))
        }
        _ if dtype.bytes() == 8 => decode(dtype, &format!("vec2(opaque({low:#x}u), {high:#x}u)")),
        _ => decode(dtype, &format!("opaque({low:#x}u)")),
    }
}

/// The widened value of an element's `bits`: a `u32`, or a pair of them for eight bytes.
pub fn decode(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("({bits} != 0u)"),
        DType::U8 | DType::I32 => format!("bitcast<i32>({bits})"),
        DType::I8 => format!("(bitcast<i32>({bits} << 24u) >> 24u)"),
        DType::I16 => format!("(bitcast<i32>({bits} << 16u) >> 16u)"),
        DType::I64 => bits.to_owned(),
        DType::F16 => format!("decode_f16({bits})"),
        DType::Bf16 => format!("bitcast<f32>({bits} << 16u)"),
        DType::F32 => format!("bitcast<f32>({bits})"),
        DType::F64 => format!("decode_f64({bits})"),
    }
}

/// The bits of the element nearest to a widened `value`. Those above its width are zero.
pub fn encode(dtype: DType, value: &str) -> String {
    match dtype {
        DType::Bool => format!("u32({value})"),
        DType::U8 | DType::I8 => format!("(bitcast<u32>({value}) & 0xffu)"),
        DType::I16 => format!("(bitcast<u32>({value}) & 0xffffu)"),
        DType::I32 | DType::F32 => format!("bitcast<u32>({value})"),
        DType::I64 => value.to_owned(),
        DType::F16 | DType::Bf16 | DType::F64 => format!("encode_{}({value})", dtype.name()),
    }
}

pub fn cast(from: Type, to: DType, value: &str) -> String {
    let wide = to.widened();
    let converted = match (from, wide) {
        _ if from == wide => value.to_owned(),
        (Type::Bool, Type::I64) => format!("vec2(u32({value}), 0u)"),
        (Type::Bool, _) | (Type::I32, Type::F32 | Type::F64) | (Type::F32, Type::F64) => {
            format!("{}({value})", type_name(wide))
        }
        (Type::I32, Type::Bool) => format!("({value} != 0i)"),
        (Type::I64, Type::I32) => format!("bitcast<i32>({value}.x)"),
        _ => format!("{}_from_{}({value})", wide.name(), from.name()),
    };
    if wide.dtype() == to { converted } else { decode(to, &encode(to, &converted)) }
}
