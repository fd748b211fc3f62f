//! Complex numbers in registers, and the Fourier transform of a few of them.

use std::f64::consts::TAU;
use std::ops::{Add, Mul, Sub};

use crate::shader::{Ty, Val};

#[derive(Clone, Copy)]
pub struct Complex<'a>(pub Val<'a>, pub Val<'a>);

impl<'a> Complex<'a> {
    fn new(real: Val<'a>, imaginary: Val<'a>) -> Self {
        Self(real.bind("re"), imaginary.bind("im"))
    }

    /// `exp(-2πi · step / order)`, for a step below the order.
    ///
    /// The nearest quarter turn is taken off in integers, which leaves an angle below π/4 for a series.
    pub fn root(step: Val<'a>, order: u32) -> Self {
        let b = step.builder;
        let quarters = ((step * 4 + order / 2) / order).bind("quarters");
        let rest = (step * 4 - quarters * order).bitcast(Ty::I32).convert(Ty::F32);
        let angle = (rest * b.f32((-TAU / 4.0 / f64::from(order)) as f32)).bind("angle");
        let square = (angle * angle).bind("square");
        let series = |first: u32| {
            let factorial = |n: u32| (1..=n).map(f64::from).product::<f64>();
            let terms = (0..5).rev().map(|n| (-1f64).powi(n as i32) / factorial(first + 2 * n));
            terms.map(|term| b.f32(term as f32)).reduce(|sum, term| sum * square + term)
        };
        let [cosine, sine] = [0, 1].map(|first| series(first).expect("it has terms"));
        let small = Self::new(cosine, sine * angle);
        let turned = small.turned(1).if_so((quarters & 1).differs(0), small);
        turned.turned(2).if_so((quarters & 2).differs(0), turned)
    }

    fn if_so(self, condition: Val<'a>, otherwise: Self) -> Self {
        Self::new(condition.select(self.0, otherwise.0), condition.select(self.1, otherwise.1))
    }

    /// Times `-i` so many times.
    pub fn turned(self, quarters: usize) -> Self {
        (0..quarters).fold(self, |z, _| Self::new(z.1, -z.0))
    }

    /// Times a root as above that is known now. One on an axis takes no arithmetic.
    fn times_root(self, step: usize, order: usize) -> Self {
        if (4 * step).is_multiple_of(order) {
            return self.turned(4 * step / order % 4);
        }
        let (b, (sine, cosine)) = (self.0.builder, (-TAU * step as f64 / order as f64).sin_cos());
        self * Self(b.f32(cosine as f32), b.f32(sine as f32))
    }

    pub fn conjugate(self) -> Self {
        Self(self.0, -self.1)
    }

    pub fn scaled(self, by: f64) -> Self {
        let by = self.0.builder.f32(by as f32);
        Self(self.0 * by, self.1 * by)
    }
}

impl Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.0 + other.0, self.1 + other.1)
    }
}

impl Sub for Complex<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.0 - other.0, self.1 - other.1)
    }
}

impl Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Self::new(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

/// The transform of `x`, by Cooley and Tukey's splitting down to prime lengths.
pub fn butterfly<'a>(x: &[Complex<'a>]) -> Vec<Complex<'a>> {
    let len = x.len();
    let Some(radix) =
        [4, 2, 3].into_iter().find(|radix| len > *radix && len.is_multiple_of(*radix))
    else {
        return of_prime_length(x);
    };
    let every = |first: usize| x[first..].iter().step_by(radix).copied().collect::<Vec<_>>();
    let (parts, mut result): (Vec<_>, _) =
        ((0..radix).map(|first| butterfly(&every(first))).collect(), x.to_vec());
    for k in 0..len / radix {
        let twiddled: Vec<_> = (0..radix).map(|s| parts[s][k].times_root(s * k, len)).collect();
        for (q, value) in butterfly(&twiddled).into_iter().enumerate() {
            result[k + q * len / radix] = value;
        }
    }
    result
}

/// Opposite terms share their cosines and sines, and so do opposite results.
fn of_prime_length<'a>(x: &[Complex<'a>]) -> Vec<Complex<'a>> {
    let (len, mut result) = (x.len(), x.to_vec());
    if let &[first, second] = x {
        return vec![first + second, first - second];
    }
    let pairs: Vec<_> = (1..=len / 2).map(|s| (s, x[s] + x[len - s], x[s] - x[len - s])).collect();
    result[0] = pairs.iter().fold(x[0], |total, (_, sum, _)| total + *sum);
    for k in 1..=len / 2 {
        let angle = |s: usize| TAU * (s * k % len) as f64 / len as f64;
        let even =
            pairs.iter().fold(x[0], |total, (s, sum, _)| total + sum.scaled(angle(*s).cos()));
        let odd = pairs.iter().map(|(s, _, difference)| difference.scaled(angle(*s).sin()));
        let odd = odd.reduce(Add::add).expect("there is a pair").turned(1);
        (result[k], result[len - k]) = (even + odd, even - odd);
    }
    result
}
