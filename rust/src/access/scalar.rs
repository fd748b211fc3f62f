//! Scalar ops, casts, and the bits that buffers hold.
//!
//! An op that WGSL lacks, or does not define as IEEE does, calls `{op}_{type}` in the prelude.

use crate::ir::{DType, Field, Op, ReduceOp, Type};
use crate::shader::{Builder, Builtin, Ty, Val};

/// `op` of `arguments`, which are `of` one type.
pub fn apply<'a>(op: Op, of: Type, arguments: &[Val<'a>]) -> Val<'a> {
    use Type::{Bool, F32, F64, I32};
    let (x, y) = (arguments[0], arguments[arguments.len() - 1]);
    let call = |name: &str, arguments: &[Val]| {
        x.builder.prelude(&format!("{name}_{}", of.name()), arguments)
    };
    match (op, of) {
        (Op::Add, I32 | F32 | F64) => x + y,
        (Op::Sub, I32) => x - y,
        (Op::Mul, I32 | F32 | F64) => x * y,
        (Op::AddProduct, _) => arguments[1].apply(Builtin::Fma, &[y, x]),
        (Op::Eq, Bool | I32) => x.equals(y),
        (Op::Lt, I32) => x.below(y),
        (Op::Le, I32) => x.at_most(y),
        (Op::And, _) => x & y,
        (Op::Or, _) => x | y,
        (Op::Xor, Bool) => x.differs(y),
        (Op::Xor, _) => x ^ y,
        (Op::Not, _) => !x,
        (Op::Neg, I32) => -x,
        (Op::Abs, I32) => x.apply(Builtin::Abs, &[]),
        (Op::Min, I32) => x.min(y),
        (Op::Max, I32) => x.max(y),
        (Op::Floor, F32) => x.apply(Builtin::Floor, &[]),
        (Op::Ceil, F32) => x.apply(Builtin::Ceil, &[]),
        (Op::Trunc, F32) => x.apply(Builtin::Trunc, &[]),
        (Op::Round, F32) => x.apply(Builtin::Round, &[]),
        // Reducing the angle in a statement of its own lets a sine and a cosine share it.
        (Op::Sin | Op::Cos, F32) => {
            call(op.name(), &[x, call("quarter_turns", &[call("abs", &[x])]).bind("v")])
        }
        _ => call(op.name(), arguments),
    }
}

/// A constant that the shader compiler cannot see, since it would fold `x * 0.0` or
/// `(x + c) - c` against IEEE, and rejects an infinity outright.
pub fn constant(b: &Builder, dtype: DType, bits: u64) -> Val<'_> {
    let (low, high) = (bits as u32, (bits >> 32) as u32);
    let (float, opaque) = (f32::from_bits(low), || b.prelude("opaque", &[b.u32(low)]));
    match dtype {
        DType::Bool => b.bool(bits != 0),
        // The shortest decimal of the largest float lies above it, which browsers reject.
        DType::F32 if low == 0 || (f32::MIN_POSITIVE..f32::MAX).contains(&float.abs()) => {
            b.prelude("opaque_f32", &[b.f32(float)])
        }
        _ if dtype.bytes() == 8 => decode(dtype, Val::vector(&[opaque(), b.u32(high)])),
        _ => decode(dtype, opaque()),
    }
}

/// The value that changes nothing which `op` reduces it with.
pub fn identity(b: &Builder, op: ReduceOp, of: Type) -> Val<'_> {
    constant(b, of.dtype(), op.identity(of))
}

/// The widened value of an element's `bits`: a `u32`, or a pair of them for eight bytes.
pub fn decode(dtype: DType, bits: Val) -> Val {
    let b = bits.builder;
    match dtype {
        DType::Bool => bits.differs(0),
        DType::U8 | DType::I32 => bits.bitcast(Ty::I32),
        DType::I8 => (bits << 24).bitcast(Ty::I32) >> 24,
        DType::I16 => (bits << 16).bitcast(Ty::I32) >> 16,
        DType::I64 => bits,
        DType::F16 if b.target.unpacks_halves => b.prelude("unpack_f16", &[bits]),
        DType::F16 => b.prelude("decode_f16", &[bits]),
        DType::Bf16 => (bits << 16).bitcast(Ty::F32),
        DType::F32 => bits.bitcast(Ty::F32),
        DType::F64 => b.prelude("decode_f64", &[bits]),
    }
}

/// The bits of the element nearest to a widened `value`. Those above its width are zero.
pub fn encode(dtype: DType, value: Val) -> Val {
    let b = value.builder;
    match dtype {
        DType::Bool => value.convert(Ty::U32),
        DType::U8 | DType::I8 => value.bitcast(Ty::U32) & 0xff,
        DType::I16 => value.bitcast(Ty::U32) & 0xffff,
        DType::I32 | DType::F32 => value.bitcast(Ty::U32),
        DType::I64 => value,
        DType::F16 if b.target.packs_halves => {
            // A compiler that saw this go into `unpack_f16` could drop the rounding.
            let word = b.prelude("pack_f16_pair", &[Val::vector(&[value, b.f32(0.0)])]);
            b.prelude("opaque", &[word])
        }
        DType::F16 | DType::Bf16 | DType::F64 => {
            b.prelude(&format!("encode_{}", dtype.name()), &[value])
        }
    }
}

/// The float that `field` of `word` stands for, from bit `shift` on.
///
/// An integer is not converted, which few of a GPU's cores can do. Its bits become part of the
/// mantissa of a power of two, which is then subtracted again.
pub fn unpack<'a>(field: Field, word: Val<'a>, shift: Val<'a>) -> Val<'a> {
    const MANTISSA: u32 = f32::MANTISSA_DIGITS - 1;
    let (b, bits, shift) = (word.builder, field.bits(), shift & 31);
    let mask = (1 << bits) - 1;
    let sign = match field {
        Field::F16 => return decode(DType::F16, (word >> shift) & mask),
        Field::Bf16 => return decode(DType::Bf16, (word >> shift) & mask),
        Field::Int(_) => 1 << (bits - 1),
        Field::Uint(_) => 0,
    };
    // A known field stays where it is in its half of the word, so one shift serves several.
    let place = shift.literal().map(|at| if at + bits <= MANTISSA { at } else { at % 16 });
    let place = place.filter(|at| at + bits <= MANTISSA).unwrap_or(0);
    let power = ((1 << MANTISSA) >> place) as f32;
    let biased = b.prelude("opaque", &[b.u32(power.to_bits() | sign << place)]).bind("bias");
    let placed = (word >> (shift - place)).bind("word") & (mask << place);
    (placed ^ biased).bitcast(Ty::F32) - b.f32(power + sign as f32)
}

pub fn cast(from: Type, to: DType, value: Val) -> Val {
    let (b, wide) = (value.builder, to.widened());
    let converted = match (from, wide) {
        _ if from == wide => value,
        (Type::Bool, Type::I64) => Val::vector(&[value.convert(Ty::U32), b.u32(0)]),
        (Type::Bool, _) | (Type::I32, Type::F32 | Type::F64) | (Type::F32, Type::F64) => {
            value.convert(wide.into())
        }
        (Type::I32, Type::Bool) => value.differs(b.i32(0)),
        (Type::I64, Type::I32) => value.part(0).bitcast(Ty::I32),
        _ => b.prelude(&format!("{}_from_{}", wide.name(), from.name()), &[value]),
    };
    if wide.dtype() == to { converted } else { decode(to, encode(to, converted)) }
}
