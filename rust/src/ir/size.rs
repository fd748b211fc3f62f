//! Sizes: expressions of a program's symbols, and their values in one call.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::{Add, Mul, Sub};

use serde::Deserialize;

use super::{Arithmetic, Formula, Node};

/// An integer that the host works out from the program's symbols.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    Symbol(usize),
    Add(Vec<Size>),
    Mul(Vec<Size>),
    Min(Vec<Size>),
    Max(Vec<Size>),
    /// Rounds down, as Python does.
    Div(Box<Size>, Box<Size>),
    #[serde(untagged)]
    Const(i64),
}

impl Size {
    /// `None` if a symbol is missing, a list is empty or a divisor is zero.
    pub fn evaluate(&self, symbols: &[i64]) -> Option<Dim> {
        self.with(&|id| Some(Dim::symbol(id, *symbols.get(id)?)))
    }

    /// As [`Self::evaluate`], for symbols that may stand for ranges.
    pub fn over(&self, symbols: &[Dim]) -> Option<Dim> {
        self.with(&|id| symbols.get(id).copied())
    }

    fn with(&self, symbol: &impl Fn(usize) -> Option<Dim>) -> Option<Dim> {
        let fold = |parts: &[Size], join: fn(Dim, Dim) -> Dim| {
            let mut dims = parts.iter().map(|part| part.with(symbol));
            let first = dims.next()??;
            dims.try_fold(first, |all, next| Some(join(all, next?)))
        };
        match self {
            Self::Const(value) => Some(Dim::fixed(*value)),
            Self::Symbol(id) => symbol(*id),
            Self::Add(parts) => fold(parts, Dim::add),
            Self::Mul(parts) => fold(parts, Dim::mul),
            Self::Min(parts) => fold(parts, Dim::min),
            Self::Max(parts) => fold(parts, Dim::max),
            Self::Div(top, bottom) => top.with(symbol)?.div_floor(bottom.with(symbol)?),
        }
    }
}

/// A size in one call, with what holds for it in every call.
///
/// A fixed one is baked into a shader. A dynamic one reaches it as a parameter, so the text of
/// a shader may depend on its identity and known factors, never on its value.
///
/// One that has a formula stands for a whole range of calls, and its value is then an upper bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// Arithmetic saturates, which the checks on size then catch.
    pub value: i64,
    /// Zero if fixed; otherwise equal for equal expressions.
    identity: u64,
    /// How many times two is known to divide it.
    twos: u32,
    formula: Option<Formula>,
}

impl Dim {
    pub const ZERO: Self = Self::fixed(0);
    pub const ONE: Self = Self::fixed(1);

    pub const fn fixed(value: i64) -> Self {
        Self { value, identity: 0, twos: value.trailing_zeros(), formula: None }
    }

    /// A value that differs between uses of one shader, and is always a multiple of `factor`.
    pub fn dynamic(value: i64, identity: impl Hash, factor: i64) -> Self {
        let identity = BuildHasherDefault::<DefaultHasher>::default().hash_one(identity) | 1;
        Self { value, identity, twos: factor.trailing_zeros(), formula: None }
    }

    pub fn symbol(id: usize, value: i64) -> Self {
        Self::dynamic(value, ("symbol", id), 1)
    }

    /// A symbol that may have any value in `low..=high`.
    pub fn ranging(id: usize, low: i64, high: i64) -> Self {
        if low == high {
            return Self::fixed(low);
        }
        Self { formula: Some(Formula::new(Node::Symbol(id), low)), ..Self::symbol(id, high) }
    }

    /// How to work it out, unless it is its value in every call that it stands for.
    pub fn formula(self) -> Option<Formula> {
        self.formula
    }

    /// The least and the most that it can be.
    pub fn bounds(self) -> [i64; 2] {
        [self.formula.map_or(self.value, Formula::low), self.value]
    }

    pub fn is_fixed(self) -> bool {
        self.identity == 0
    }

    pub fn is(self, value: i64) -> bool {
        self.is_fixed() && self.value == value
    }

    /// Whether it is known to be a multiple of `factor`.
    pub fn has_factor(self, factor: u32) -> bool {
        if self.is_fixed() {
            self.value % i64::from(factor) == 0
        } else {
            factor.is_power_of_two() && self.twos >= factor.trailing_zeros()
        }
    }

    /// Lets a shader rely on this call's value being a multiple of `factor`, if it is one.
    pub fn assume_factor(self, factor: u32) -> Self {
        if self.formula.is_none() && self.value % i64::from(factor) == 0 {
            Self { twos: self.twos.max(factor.trailing_zeros()), ..self }
        } else {
            self
        }
    }

    pub fn min(self, other: Self) -> Self {
        self.join(other, Arithmetic::Min, self.twos.min(other.twos))
    }

    pub fn max(self, other: Self) -> Self {
        self.join(other, Arithmetic::Max, self.twos.min(other.twos))
    }

    pub fn div_ceil(self, divisor: u32) -> Self {
        let divisor = Self::fixed(divisor.into());
        (self + divisor - Self::ONE).div_floor(divisor).unwrap_or(Self::ZERO)
    }

    pub fn div_floor(self, divisor: Self) -> Option<Self> {
        (divisor.bounds() != [0, 0]).then(|| self.join(divisor, Arithmetic::Div, 0))
    }

    fn join(self, other: Self, op: Arithmetic, twos: u32) -> Self {
        if self.is_fixed() && other.is_fixed() {
            return Self::fixed(op.apply(self.value, other.value));
        }
        let (value, formula) = if self.formula.or(other.formula).is_some() {
            let [low, high] = op.bounds(self.bounds(), other.bounds());
            (high, Some(Formula::new(Node::Join(op, self, other), low)))
        } else {
            (op.apply(self.value, other.value), None)
        };
        let key = |dim: Self| if dim.is_fixed() { dim.value as u64 } else { dim.identity };
        Self { twos: twos.min(64), formula, ..Self::dynamic(value, (op, key(self), key(other)), 1) }
    }
}

impl Add for Dim {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        if self.is(0) || other.is(0) {
            return if self.is(0) { other } else { self };
        }
        self.join(other, Arithmetic::Add, self.twos.min(other.twos))
    }
}

impl Sub for Dim {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.join(other, Arithmetic::Sub, self.twos.min(other.twos))
    }
}

impl Mul for Dim {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        if self.is(1) || other.is(1) {
            return if self.is(1) { other } else { self };
        }
        let twos = self.twos.saturating_add(other.twos);
        self.join(other, Arithmetic::Mul, twos)
    }
}
