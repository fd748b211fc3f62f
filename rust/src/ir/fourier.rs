//! The lengths that a Fourier transform may have, and how they split into stages.

use super::{Body, Size, Value};

/// Four times as many steps round the unit circle still fit in a word.
const LONGEST: i64 = 1 << 28;
const LARGEST_PRIME: i64 = 13;

/// Whether `body` has one transform, of a fixed number of pairs that has only small prime factors.
pub fn is_fourier(body: &Body<Size>) -> bool {
    let count = body.values.iter().filter(|value| matches!(value, Value::Fourier(_))).count();
    let Some(&Size::Const(len @ 2..)) = body.axes.last() else { return false };
    let mut rest = len;
    for factor in 2..=LARGEST_PRIME {
        while rest % factor == 0 {
            rest /= factor;
        }
    }
    count == 1 && len % 2 == 0 && len / 2 <= LONGEST && rest == 1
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
