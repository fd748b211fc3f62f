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

/// Python's arithmetic on sizes, in float64.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Number {
    Real(f64),
    Size(Size),
    Add(Box<[Number; 2]>),
    Mul(Box<[Number; 2]>),
    Div(Box<[Number; 2]>),
    Pow(Box<[Number; 2]>),
    Min(Box<[Number; 2]>),
    Max(Box<[Number; 2]>),
    Floor(Box<Number>),
    Ceil(Box<Number>),
    Trunc(Box<Number>),
}

impl Scalar {
    pub fn bits(&self, symbols: &[i64], seed: u64) -> u64 {
        let Self::Number(dtype, number) = self else { return seed };
        let value = number.evaluate(symbols);
        match dtype {
            DType::Bool => u64::from(value != 0.0),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => value as i64 as u64,
        }
    }
}

impl Number {
    fn evaluate(&self, symbols: &[i64]) -> f64 {
        let join = |[left, right]: &[Self; 2], op: fn(f64, f64) -> f64| {
            op(left.evaluate(symbols), right.evaluate(symbols))
        };
        match self {
            Self::Real(value) => *value,
            Self::Size(size) => size.evaluate(symbols).map_or(0.0, |dim| dim.value as f64),
            Self::Add(pair) => join(pair, |a, b| a + b),
            Self::Mul(pair) => join(pair, |a, b| a * b),
            Self::Div(pair) => join(pair, |a, b| a / b),
            Self::Pow(pair) => join(pair, f64::powf),
            Self::Min(pair) => join(pair, f64::min),
            Self::Max(pair) => join(pair, f64::max),
            Self::Floor(number) => number.evaluate(symbols).floor(),
            Self::Ceil(number) => number.evaluate(symbols).ceil(),
            Self::Trunc(number) => number.evaluate(symbols).trunc(),
        }
    }
}
