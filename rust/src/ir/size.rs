//! Sizes: expressions of a program's symbols, and their values in one call.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::ops::{Add, Mul, Sub};

use serde::Deserialize;

use super::formula::Facts;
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
        Self::with_facts(id, high, Facts { low, twos: 0, is_guarded: false })
    }

    /// A symbol that may be any multiple of `factor` in `low..=high` at which the program's
    /// [guards](super::Program::guards) hold. Shaders see the factor through [`Self::assume_factor`].
    pub fn guarded(id: usize, [low, high]: [i64; 2], factor: u32) -> Self {
        Self::with_facts(id, high, Facts { low, twos: factor.trailing_zeros(), is_guarded: true })
    }

    fn with_facts(id: usize, high: i64, facts: Facts) -> Self {
        Self { formula: Some(Formula::new(Node::Symbol(id), facts)), ..Self::symbol(id, high) }
    }

    /// Whether it ranges with a [guarded](Self::guarded) symbol. Every access to a program's buffer
    /// of such a length is in bounds.
    pub fn is_guarded(self) -> bool {
        self.facts().is_guarded
    }

    fn facts(self) -> Facts {
        let exact = Facts { low: self.value, twos: self.value.trailing_zeros(), is_guarded: false };
        self.formula.map_or(exact, |formula| formula.facts)
    }

    /// How to work it out, unless it is its value in every call that it stands for.
    pub fn formula(self) -> Option<Formula> {
        self.formula
    }

    /// The least and the most that it can be.
    pub fn bounds(self) -> [i64; 2] {
        [self.facts().low, self.value]
    }

    pub fn is_fixed(self) -> bool {
        self.identity == 0
    }

    pub fn is(self, value: i64) -> bool {
        self.is_fixed() && self.value == value
    }

    /// Whether the two are equal in every call, whatever a shader may assume of each.
    pub fn is_same(self, other: Self) -> bool {
        (self.value, self.identity) == (other.value, other.identity)
    }

    /// Whether it is known to be a multiple of `factor`.
    pub fn has_factor(self, factor: u32) -> bool {
        if self.is_fixed() {
            self.value % i64::from(factor) == 0
        } else {
            factor.is_power_of_two() && self.twos >= factor.trailing_zeros()
        }
    }

    /// Lets a shader rely on its being a multiple of `factor`, a power of two, if it is one in every
    /// call that it stands for.
    pub fn assume_factor(self, factor: u32) -> Self {
        if self.facts().twos >= factor.trailing_zeros() {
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
            let (high, formula) = self.join_ranges(other, op);
            (high, Some(formula))
        } else {
            (op.apply(self.value, other.value), None)
        };
        let key = |dim: Self| if dim.is_fixed() { dim.value as u64 } else { dim.identity };
        Self { twos: twos.min(64), formula, ..Self::dynamic(value, (op, key(self), key(other)), 1) }
    }

    /// The upper bound and the formula of a result that ranges.
    fn join_ranges(self, other: Self, op: Arithmetic) -> (i64, Formula) {
        let (left, right) = (self.facts(), other.facts());
        let twos = match op {
            Arithmetic::Mul => (left.twos + right.twos).min(64),
            Arithmetic::Div if other.bounds() == [1 << right.twos.min(62); 2] => {
                left.twos.saturating_sub(right.twos)
            }
            Arithmetic::Div => 0,
            _ => left.twos.min(right.twos),
        };
        let [low, high] = op.bounds(self.bounds(), other.bounds());
        // What a shader assumes of an operand must not tell equal formulas apart.
        let bare = |dim: Self| Self { twos: 0, ..dim };
        let facts = Facts { low, twos, is_guarded: left.is_guarded || right.is_guarded };
        (high, Formula::new(Node::Join(op, bare(self), bare(other)), facts))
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
