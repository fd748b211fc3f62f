//! The numbers that the host hands to a model's kernels in each run.

use serde::Deserialize;

use crate::ir::{DType, Size};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scalar {
    /// New random bits in each run.
    Seed,
    Number(DType, Number),
}

/// Python's arithmetic on sizes: exact on integers, and otherwise in float64.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Number {
    Real(f64),
    Size(Size),
    Add(Box<[Number; 2]>),
    Mul(Box<[Number; 2]>),
    Div(Box<[Number; 2]>),
    FloorDiv(Box<[Number; 2]>),
    Pow(Box<[Number; 2]>),
    Min(Box<[Number; 2]>),
    Max(Box<[Number; 2]>),
    Floor(Box<Number>),
    Ceil(Box<Number>),
    Trunc(Box<Number>),
}

#[derive(Clone, Copy)]
enum Value {
    Integer(i128),
    Real(f64),
}

impl Scalar {
    /// Zero for one that does not [fit](Self::fits).
    pub fn bits(&self, symbols: &[i64], seed: u64) -> u64 {
        match self {
            Self::Seed => seed,
            Self::Number(dtype, number) => number.bits(*dtype, symbols).unwrap_or(0),
        }
    }

    /// Whether it has a value at these sizes: no integer overflows, or is divided by zero.
    pub fn fits(&self, symbols: &[i64]) -> bool {
        !matches!(self, Self::Number(dtype, number) if number.bits(*dtype, symbols).is_none())
    }
}

impl Number {
    fn bits(&self, dtype: DType, symbols: &[i64]) -> Option<u64> {
        let value = self.evaluate(symbols)?;
        Some(match dtype {
            DType::Bool => u64::from(value.real() != 0.0),
            DType::F32 => (value.real() as f32).to_bits().into(),
            DType::F64 => value.real().to_bits(),
            // PyTorch takes what fits 64 bits, with or without a sign.
            _ => {
                let whole = value.rounded(f64::trunc)?;
                u64::try_from(whole).or(i64::try_from(whole).map(|n| n as u64)).ok()?
            }
        })
    }

    fn evaluate(&self, symbols: &[i64]) -> Option<Value> {
        type Exact = fn(i128, i128) -> Option<i128>;
        let join =
            |[left, right]: &[Self; 2], exact: Option<Exact>, real: fn(f64, f64) -> f64| match (
                left.evaluate(symbols)?,
                right.evaluate(symbols)?,
                exact,
            ) {
                (Value::Integer(a), Value::Integer(b), Some(exact)) => {
                    exact(a, b).map(Value::Integer)
                }
                (a, b, _) => Some(Value::Real(real(a.real(), b.real()))),
            };
        let round = |number: &Self, how| number.evaluate(symbols)?.rounded(how).map(Value::Integer);
        match self {
            Self::Real(value) => Some(Value::Real(*value)),
            Self::Size(size) => Some(Value::Integer(size.evaluate(symbols)?.value.into())),
            Self::Add(pair) => join(pair, Some(i128::checked_add), |a, b| a + b),
            Self::Mul(pair) => join(pair, Some(i128::checked_mul), |a, b| a * b),
            Self::Div(pair) => join(pair, None, |a, b| a / b),
            Self::FloorDiv(pair) => join(pair, Some(floor_div), |a, b| (a / b).floor()),
            Self::Pow(pair) => match (pair[0].evaluate(symbols)?, pair[1].evaluate(symbols)?) {
                (Value::Integer(base), Value::Integer(exponent @ 0..)) => {
                    base.checked_pow(exponent.try_into().ok()?).map(Value::Integer)
                }
                (base, exponent) => Some(Value::Real(base.real().powf(exponent.real()))),
            },
            Self::Min(pair) => join(pair, Some(|a, b| Some(a.min(b))), f64::min),
            Self::Max(pair) => join(pair, Some(|a, b| Some(a.max(b))), f64::max),
            Self::Floor(number) => round(number, f64::floor),
            Self::Ceil(number) => round(number, f64::ceil),
            Self::Trunc(number) => round(number, f64::trunc),
        }
    }
}

impl Value {
    fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    fn rounded(self, how: fn(f64) -> f64) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Real(value) => (value.abs() < i128::MAX as f64).then(|| how(value) as i128),
        }
    }
}

fn floor_div(top: i128, bottom: i128) -> Option<i128> {
    let quotient = top.checked_div(bottom)?;
    Some(quotient - i128::from(top % bottom != 0 && (top < 0) != (bottom < 0)))
}
