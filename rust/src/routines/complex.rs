//! Complex numbers, which a column holds as a real and an imaginary part in turn.

use std::ops::{Add, Mul, Sub};

use super::ColumnGroup;
use super::real::Real;
use crate::shader::Val;

#[derive(Clone, Copy)]
pub struct Complex<'a>(pub [Val<'a>; 2]);

impl<'a> Complex<'a> {
    pub fn real(x: Val<'a>) -> Self {
        Self([x, x.builder.zero(x.ty)])
    }

    /// Number `row` of a column.
    pub fn load(group: &ColumnGroup<'a>, row: Val<'a>, column: Val<'a>) -> Self {
        Self([0, 1].map(|part| group.at(row * 2 + part, column).get()))
    }

    pub fn store(self, group: &ColumnGroup<'a>, row: Val<'a>, column: Val<'a>) {
        (0..2).for_each(|part| group.at(row * 2 + part, column).set(self.0[part as usize]));
    }

    fn map(self, each: impl Fn(Val<'a>) -> Val<'a>) -> Self {
        Self(self.0.map(|part| each(part).bind("v")))
    }

    pub fn conjugate(self) -> Self {
        Self([self.0[0], (-self.0[1]).bind("v")])
    }

    pub fn times(self, factor: Val<'a>) -> Self {
        self.map(|part| part * factor)
    }

    pub fn over_real(self, divisor: Val<'a>) -> Self {
        self.map(|part| part.over(divisor))
    }

    pub fn over(self, divisor: Self) -> Self {
        let unit = divisor.size();
        let divisor = divisor.over_real(unit);
        (self * divisor.conjugate()).over_real(divisor.squared_norm()).over_real(unit)
    }

    /// The sum of the parts' magnitudes, which needs no square.
    pub fn size(self) -> Val<'a> {
        (self.0[0].abs() + self.0[1].abs()).bind("size")
    }

    pub fn squared_norm(self) -> Val<'a> {
        self.0[0] * self.0[0] + self.0[1] * self.0[1]
    }

    /// One of its square roots.
    pub fn root(self) -> Self {
        let (unit, zero) = (self.size(), self.0[0].constant(0.0));
        let Self([x, y]) = self.over_real(unit);
        let larger = ((Self([x, y]).squared_norm().sqrt() + x.abs()) * x.constant(0.5)).sqrt();
        let smaller = y.over(larger + larger);
        let root = Self([smaller, larger]).if_else(x.below(zero), Self([larger, smaller]));
        Self::real(zero).if_else(unit.vanishes(), root.times(unit.sqrt()))
    }

    pub fn if_else(self, condition: Val<'a>, other: Self) -> Self {
        Self([0, 1].map(|part| condition.select(self.0[part], other.0[part]).bind("v")))
    }
}

impl Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self([0, 1].map(|part| (self.0[part] + other.0[part]).bind("v")))
    }
}

impl Sub for Complex<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self([0, 1].map(|part| (self.0[part] - other.0[part]).bind("v")))
    }
}

impl Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let (Self([a, b]), Self([c, d])) = (self, other);
        Self([a * c - b * d, a * d + b * c].map(|part| part.bind("v")))
    }
}
