//! What a Fourier transform may take, and how its length splits into stages.

use serde::Deserialize;

use super::{Body, Size, Value, ValueId};

/// Four times as many steps round the unit circle still fit in a word.
const LONGEST: i64 = 1 << 28;
const LARGEST_PRIME: i64 = 13;

/// The row that goes into a transform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Signal {
    Complex(ValueId),
    /// Real numbers and a spare pair. The first half of their transform fills the row.
    Real {
        real: ValueId,
    },
}

impl Signal {
    pub fn value(self) -> ValueId {
        let (Self::Complex(id) | Self::Real { real: id }) = self;
        id
    }

    pub fn is_real(self) -> bool {
        matches!(self, Self::Real { .. })
    }

    pub fn map(self, value: impl Fn(ValueId) -> ValueId) -> Self {
        match self {
            Self::Complex(id) => Self::Complex(value(id)),
            Self::Real { real } => Self::Real { real: value(real) },
        }
    }
}

/// Whether `body` has one transform, of a fixed number of pairs that has only small prime factors.
pub fn is_fourier(body: &Body<Size>) -> bool {
    let mut spare_pairs = body.values.iter().filter_map(|value| match value {
        Value::Fourier(signal) => Some(i64::from(signal.is_real())),
        _ => None,
    });
    let (Some(spare), None) = (spare_pairs.next(), spare_pairs.next()) else { return false };
    let Some(&Size::Const(len)) = body.axes.last() else { return false };
    let mut rest = len / 2 - spare;
    if len % 2 != 0 || !(1..=LONGEST).contains(&rest) {
        return false;
    }
    for factor in 2..=LARGEST_PRIME {
        while rest % factor == 0 {
            rest /= factor;
        }
    }
    rest == 1
}

/// The fewest factors of a transform's length that are each at most `most`, the largest first. They
/// are as even as can be.
pub fn factors(len: u32, most: u32) -> Vec<u32> {
    let fewest = (1..=len.ilog2()).find_map(|count| most_even(len, count, most));
    fewest.unwrap_or_else(|| vec![len])
}

fn most_even(len: u32, count: u32, most: u32) -> Option<Vec<u32>> {
    if count == 1 {
        return (len <= most).then(|| vec![len]);
    }
    let suits = |first: &u32| len.is_multiple_of(*first) && first.saturating_pow(count) >= len;
    (2..=most)
        .filter(suits)
        .find_map(|first| Some([vec![first], most_even(len / first, count - 1, first)?].concat()))
}
