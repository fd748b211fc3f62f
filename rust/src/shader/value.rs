//! Expressions. They fold constants as they are built, so that a kernel needs no case for an offset
//! of zero or a condition that always holds.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use super::builder::ids;
use super::syntax::{Expression, Id, Operator};
use super::{Builder, Builtin, Scalar, Ty};
use crate::target::Defect;

const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

/// An expression with no effect. It is computed where a statement uses it, unless it is bound.
#[derive(Clone, Copy)]
pub struct Val<'a> {
    pub builder: &'a Builder,
    pub ty: Ty,
    pub(super) id: Id,
}

impl PartialEq for Val<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

/// A right-hand side: a value, or a number for a `u32` literal.
pub trait Argument<'a> {
    fn beside(self, other: Val<'a>) -> Val<'a>;
}

impl<'a> Argument<'a> for Val<'a> {
    fn beside(self, _: Val<'a>) -> Val<'a> {
        self
    }
}

impl<'a> Argument<'a> for u32 {
    fn beside(self, other: Val<'a>) -> Val<'a> {
        other.builder.u32(self).splat(other.ty.width())
    }
}

impl<'a> Val<'a> {
    /// A name for it, computed here unless an enclosing block has it already.
    pub fn bind(self, hint: &'static str) -> Self {
        match self.expression() {
            Expression::Literal(_)
            | Expression::Name(_)
            | Expression::Thread
            | Expression::Parameter(_) => self,
            _ => self.builder.bind(hint, self),
        }
    }

    fn expression(self) -> Expression {
        self.builder.state().module.expressions[self.id as usize].0.clone()
    }

    fn at(self, id: Id) -> Self {
        Self { id, ty: self.builder.state().module.ty(id), ..self }
    }

    /// Its value, if it is a known `u32` or `bool`.
    pub fn literal(self) -> Option<u32> {
        match (self.expression(), self.ty) {
            (Expression::Literal(bits), Ty::U32 | Ty::BOOL) => Some(bits),
            _ => None,
        }
    }

    /// The scalars side by side, or the only one itself.
    pub fn vector(parts: &[Self]) -> Self {
        let (first, width) = (parts[0], parts.len() as u32);
        let ty = Ty::of_width(first.ty.scalar(), width);
        match first.expression() {
            _ if width == 1 => first,
            Expression::Field(id, _) if first.at(id).ty == ty && first.at(id).parts() == parts => {
                first.at(id)
            }
            _ => first.builder.intern(Expression::Construct(ids(parts)), ty),
        }
    }

    pub fn splat(self, width: u32) -> Self {
        self.convert(Ty::of_width(self.ty.scalar(), width))
    }

    /// A vector's component, or a scalar itself.
    pub fn part(self, number: u32) -> Self {
        match self.ty {
            Ty::Vector(of, _) => self.field(COMPONENTS[number as usize], Ty::Scalar(of)),
            _ => self,
        }
    }

    pub fn parts(self) -> Vec<Self> {
        (0..self.ty.width()).map(|number| self.part(number)).collect()
    }

    /// Some components of a vector, such as `"xy"`.
    pub fn swizzle(self, components: &'static str) -> Self {
        self.field(components, Ty::of_width(self.ty.scalar(), components.len() as u32))
    }

    pub(super) fn field(self, name: &'static str, ty: Ty) -> Self {
        self.builder.intern(Expression::Field(self.id, name), ty)
    }

    pub fn convert(self, to: Ty) -> Self {
        if to == self.ty {
            return self;
        }
        self.builder.intern(Expression::Construct(vec![self.id]), to)
    }

    pub fn bitcast(self, to: Ty) -> Self {
        debug_assert_eq!(self.ty.bytes(), to.bytes());
        self.builder.intern(Expression::Bitcast(self.id), to)
    }

    /// `yes` where this condition holds, and otherwise `no`. Both are computed.
    pub fn select(self, yes: Self, no: Self) -> Self {
        debug_assert_eq!((self.ty, yes.ty), (Ty::BOOL, no.ty));
        match self.literal() {
            Some(holds) => [no, yes][holds as usize],
            None => self.builder.builtin(Builtin::Select, &[no, yes, self], yes.ty),
        }
    }

    /// A built-in function of it and `others`, whose result has its type.
    pub fn apply(self, function: Builtin, others: &[Self]) -> Self {
        debug_assert!(others.iter().all(|other| other.ty == self.ty), "arguments of {function:?}");
        self.builder.builtin(function, &[&[self], others].concat(), self.ty)
    }

    pub fn min(self, other: impl Argument<'a>) -> Self {
        self.extreme(Builtin::Min, u32::min, other.beside(self))
    }

    pub fn max(self, other: impl Argument<'a>) -> Self {
        self.extreme(Builtin::Max, u32::max, other.beside(self))
    }

    fn extreme(self, function: Builtin, fold: fn(u32, u32) -> u32, other: Self) -> Self {
        match self.literal().zip(other.literal()) {
            Some((a, b)) => self.builder.u32(fold(a, b)),
            None if self == other => self,
            None => self.apply(function, &[other]),
        }
    }

    /// `a · b + self`, of fragments.
    pub fn plus_product(self, a: Self, b: Self) -> Self {
        self.builder.builtin(Builtin::Mma, &[a, b, self], self.ty)
    }

    /// What the thread whose number differs from this one's by the bits of `mask` has for it.
    pub fn shuffle_xor(self, mask: u32) -> Self {
        let builder = self.builder;
        builder.state().module.features.subgroups = true;
        let is_defective = builder.target.defect == Some(Defect::WrongShuffles);
        let function = if is_defective { Builtin::Shuffle } else { Builtin::ShuffleXor };
        builder.snapshot("v", builder.builtin(function, &[self, builder.u32(mask)], self.ty))
    }

    pub fn equals(self, other: impl Argument<'a>) -> Self {
        self.binary(Operator::Eq, other.beside(self))
    }

    pub fn differs(self, other: impl Argument<'a>) -> Self {
        self.binary(Operator::Ne, other.beside(self))
    }

    pub fn below(self, other: impl Argument<'a>) -> Self {
        self.binary(Operator::Lt, other.beside(self))
    }

    pub fn at_most(self, other: impl Argument<'a>) -> Self {
        self.binary(Operator::Le, other.beside(self))
    }

    fn binary(self, operator: Operator, other: Self) -> Self {
        use Operator::{Eq, Le, Lt, Ne, Shl, Shr};
        debug_assert!(
            self.ty == other.ty || matches!(operator, Shl | Shr),
            "sides of {operator:?}"
        );
        let ty = if matches!(operator, Eq | Ne | Lt | Le) { Ty::BOOL } else { self.ty };
        let whole = || self.builder.intern(Expression::Binary(operator, self.id, other.id), ty);
        self.folded(operator, other, ty).unwrap_or_else(whole)
    }

    fn folded(self, operator: Operator, other: Self, ty: Ty) -> Option<Self> {
        use Operator::{Add, And, Div, Eq, Le, Lt, Mul, Ne, Or, Rem, Shl, Shr, Sub, Xor};
        let literal = |bits| self.builder.intern(Expression::Literal(bits), ty);
        Some(match (operator, self.literal(), other.literal()) {
            (_, Some(a), Some(b)) => literal(match operator {
                Add => a.wrapping_add(b),
                Sub => a.wrapping_sub(b),
                Mul => a.wrapping_mul(b),
                // WGSL gives these at run time, and rejects a constant divisor of zero.
                Div => a.checked_div(b).unwrap_or(a),
                Rem => a.checked_rem(b).unwrap_or(0),
                And => a & b,
                Or => a | b,
                Xor => a ^ b,
                Shl => a.wrapping_shl(b),
                Shr => a.wrapping_shr(b),
                Eq => (a == b).into(),
                Ne => (a != b).into(),
                Lt => (a < b).into(),
                Le => (a <= b).into(),
            }),
            (Add | Sub | Or | Shl | Shr, _, Some(0)) | (Mul | Div, _, Some(1)) => self,
            (Add | Or, Some(0), _) | (Mul, Some(1), _) => other,
            (Mul | And, _, Some(0)) | (Mul | And | Div | Rem, Some(0), _) | (Rem, _, Some(1)) => {
                literal(0)
            }
            (And, _, Some(1)) if ty == Ty::BOOL => self,
            (And, Some(1), _) if ty == Ty::BOOL => other,
            (Sub, ..) if self == other && ty == Ty::U32 => literal(0),
            _ => return None,
        })
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $operator:ident;)*) => {$(
        impl<'a, T: Argument<'a>> $name<T> for Val<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Operator::$operator, other.beside(self))
            }
        }
    )*};
}

operators! {
    Add add Add; Sub sub Sub; Mul mul Mul; Div div Div; Rem rem Rem;
    BitAnd bitand And; BitOr bitor Or; BitXor bitxor Xor; Shl shl Shl; Shr shr Shr;
}

impl Not for Val<'_> {
    type Output = Self;
    fn not(self) -> Self {
        let symbol = if self.ty.scalar() == Scalar::Bool { '!' } else { '~' };
        match self.literal() {
            Some(bits) if symbol == '!' => self.builder.bool(bits == 0),
            _ => self.builder.intern(Expression::Unary(symbol, self.id), self.ty),
        }
    }
}

impl Neg for Val<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.builder.intern(Expression::Unary('-', self.id), self.ty)
    }
}
