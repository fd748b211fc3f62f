//! How a size that ranges comes from the symbols, so that a plan can be played at other sizes.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::Serialize;

use super::Dim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Min,
    Max,
    /// Rounds down. Dividing by zero gives zero.
    Div,
}

impl Arithmetic {
    /// It saturates.
    pub fn apply(self, left: i64, right: i64) -> i64 {
        match self {
            Self::Add => left.saturating_add(right),
            Self::Sub => left.saturating_sub(right),
            Self::Mul => left.saturating_mul(right),
            Self::Min => left.min(right),
            Self::Max => left.max(right),
            Self::Div if right == 0 => 0,
            Self::Div => {
                let rounded_up = left.wrapping_rem(right) != 0 && (left < 0) != (right < 0);
                left.saturating_div(right) - i64::from(rounded_up)
            }
        }
    }

    /// The least and the most that it gives for operands within these bounds.
    pub fn bounds(self, left: [i64; 2], [low, high]: [i64; 2]) -> [i64; 2] {
        // Each op is monotonic in each operand, except that a quotient jumps near a zero divisor.
        let rights = [low, high, (-1).clamp(low, high), 0.clamp(low, high), 1.clamp(low, high)];
        let rights = &rights[..if self == Self::Div { 5 } else { 2 }];
        let results = rights.iter().flat_map(|right| left.map(|left| self.apply(left, *right)));
        results.fold([i64::MAX, i64::MIN], |[low, high], each| [low.min(each), high.max(each)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Symbol(usize),
    Join(Arithmetic, Dim, Dim),
}

/// A node, with the least value that it can have.
///
/// Formulas are interned for the life of the process, which keeps [`Dim`] a plain value that is
/// cheap to compare. Only an export makes any.
#[derive(Clone, Copy, Debug)]
pub struct Formula(&'static (Node, i64));

impl Formula {
    pub(super) fn new(node: Node, low: i64) -> Self {
        static KNOWN: LazyLock<Mutex<HashSet<&'static (Node, i64)>>> =
            LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known.get(&(node, low)).copied();
        let interned = found.unwrap_or_else(|| Box::leak(Box::new((node, low))));
        known.insert(interned);
        Self(interned)
    }

    pub fn node(self) -> Node {
        self.0.0
    }

    pub(super) fn low(self) -> i64 {
        self.0.1
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}
