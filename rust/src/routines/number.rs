//! Real and complex numbers. A column holds the latter as a real and an imaginary part in turn.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use super::ColumnGroup;
use super::real::Real;
use crate::shader::Val;

/// It has one part or two, so that an algorithm is written once for both.
#[derive(Clone, Copy)]
pub struct Number<'a, const PARTS: usize>(pub [Val<'a>; PARTS]);

pub type Complex<'a> = Number<'a, 2>;

impl<'a, const PARTS: usize> Number<'a, PARTS> {
    pub fn real(x: Val<'a>) -> Self {
        Self(from_fn(|part| if part == 0 { x } else { x.builder.zero(x.ty) }))
    }

    /// Number `row` of a column.
    pub fn load(group: &ColumnGroup<'a>, row: Val<'a>, column: Val<'a>) -> Self {
        Self(Self::rows_of(row).map(|row| group.at(row, column).get()))
    }

    /// Number `row` of this step's column in the second operand.
    pub fn given(group: &ColumnGroup<'a>, row: Val<'a>) -> Self {
        Self(Self::rows_of(row).map(|row| group.given(row)))
    }

    pub fn store(self, group: &ColumnGroup<'a>, row: Val<'a>, column: Val<'a>) {
        let places = Self::rows_of(row).map(|row| group.at(row, column));
        places.into_iter().zip(self.0).for_each(|(place, part)| place.set(part));
    }

    /// How many numbers lie in so many rows.
    pub fn count(rows: Val<'a>) -> Val<'a> {
        (rows / PARTS as u32).bind("rows")
    }

    fn rows_of(number: Val<'a>) -> [Val<'a>; PARTS] {
        from_fn(|part| number * PARTS as u32 + part as u32)
    }

    pub fn map(self, each: impl Fn(Val<'a>) -> Val<'a>) -> Self {
        Self(self.0.map(|part| each(part).bind("v")))
    }

    fn zip(self, other: Self, each: impl Fn(Val<'a>, Val<'a>) -> Val<'a>) -> Self {
        Self(from_fn(|part| each(self.0[part], other.0[part]).bind("v")))
    }

    pub fn conjugate(self) -> Self {
        Self(from_fn(|part| if part == 0 { self.0[0] } else { (-self.0[part]).bind("v") }))
    }

    pub fn times(self, factor: Val<'a>) -> Self {
        self.map(|part| part * factor)
    }

    pub fn over_real(self, divisor: Val<'a>) -> Self {
        self.map(|part| part.over(divisor))
    }

    pub fn over(self, divisor: Self) -> Self {
        if PARTS == 1 {
            return self.over_real(divisor.0[0]);
        }
        let unit = divisor.size();
        let divisor = divisor.over_real(unit);
        (self * divisor.conjugate()).over_real(divisor.squared_norm()).over_real(unit)
    }

    /// The sum of the parts' magnitudes, which needs no square.
    pub fn size(self) -> Val<'a> {
        self.0[1..].iter().fold(self.0[0].abs(), |sum, part| sum + part.abs()).bind("size")
    }

    pub fn squared_norm(self) -> Val<'a> {
        self.0[1..].iter().fold(self.0[0] * self.0[0], |sum, &part| sum + part * part)
    }

    pub fn if_else(self, condition: Val<'a>, other: Self) -> Self {
        self.zip(other, |yes, no| condition.select(yes, no))
    }
}

impl Complex<'_> {
    /// One of its square roots.
    pub fn root(self) -> Self {
        let (unit, zero) = (self.size(), self.0[0].constant(0.0));
        let Self([x, y]) = self.over_real(unit);
        let larger = ((Self([x, y]).squared_norm().sqrt() + x.abs()) * x.constant(0.5)).sqrt();
        let smaller = y.over(larger + larger);
        let root = Self([smaller, larger]).if_else(x.below(zero), Self([larger, smaller]));
        Self::real(zero).if_else(unit.vanishes(), root.times(unit.sqrt()))
    }
}

impl<const PARTS: usize> Add for Number<'_, PARTS> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.zip(other, Val::add)
    }
}

impl<const PARTS: usize> Sub for Number<'_, PARTS> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self.zip(other, Val::sub)
    }
}

impl<const PARTS: usize> Mul for Number<'_, PARTS> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        match (&self.0[..], &other.0[..]) {
            (&[a, b], &[c, d]) => Self(from_fn(|part| {
                if part == 0 { a * c - b * d } else { a * d + b * c }.bind("v")
            })),
            _ => self.zip(other, Val::mul),
        }
    }
}
