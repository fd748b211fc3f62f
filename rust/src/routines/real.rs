//! The arithmetic of `f32` and `f64` for which WGSL's own is too loose.

use crate::access::scalar;
use crate::ir::{DType, Op, Type};
use crate::shader::{Builtin, Ty, Val};

pub trait Real: Sized {
    /// A constant of its type.
    fn constant(self, value: f64) -> Self;
    /// The gap between 1 and the next number of its type.
    fn epsilon(self) -> f64;
    /// Whether it is zero or subnormal, which a GPU may take for zero. NaN is neither.
    fn vanishes(self) -> Self;
    fn is_finite(&self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// The quotient, rounded correctly, so that what is singular in exact arithmetic stays so.
    fn over(self, divisor: Self) -> Self;
    /// The larger of the two, or NaN if either is.
    fn larger(self, other: Self) -> Self;
    /// Negated if `sign` is negative.
    fn times_sign(self, sign: Self) -> Self;
}

impl Real for Val<'_> {
    fn constant(self, value: f64) -> Self {
        match type_of(self) {
            Type::F32 => {
                scalar::constant(self.builder, DType::F32, (value as f32).to_bits().into())
            }
            _ => scalar::constant(self.builder, DType::F64, value.to_bits()),
        }
    }

    fn epsilon(self) -> f64 {
        if self.ty == Ty::F32 { f32::EPSILON.into() } else { f64::EPSILON }
    }

    fn vanishes(self) -> Self {
        let least = if self.ty == Ty::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        call("lt", &[self.abs(), self.constant(least)])
    }

    fn is_finite(&self) -> Self {
        call("is_finite", &[*self])
    }

    fn abs(self) -> Self {
        self.apply(Builtin::Abs, &[])
    }

    fn sqrt(self) -> Self {
        call(Op::Sqrt.name(), &[self])
    }

    fn over(self, divisor: Self) -> Self {
        call(Op::Div.name(), &[self, divisor])
    }

    fn larger(self, other: Self) -> Self {
        call(Op::Max.name(), &[self, other])
    }

    fn times_sign(self, sign: Self) -> Self {
        call("times_sign", &[self, sign])
    }
}

fn type_of(x: Val) -> Type {
    if x.ty == Ty::F32 { Type::F32 } else { Type::F64 }
}

fn call<'a>(name: &str, arguments: &[Val<'a>]) -> Val<'a> {
    let first = arguments[0];
    first.builder.prelude(&format!("{name}_{}", type_of(first).name()), arguments).bind("v")
}
