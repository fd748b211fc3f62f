//! Finds which accesses stay together when a thread takes four neighbouring points of one axis.

use super::Problem;
use crate::ir::{Dim, Family, Index, ROW, Term};

/// How many points a vectorized thread takes. The first is a multiple of this.
pub const WIDTH: u32 = 4;
/// Likewise for 16-bit floats that it only moves: those in 16 bytes.
pub const PACKED: u32 = 8;

/// How an index changes across a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Not at all. `aligned` says that it is a multiple of their number.
    Same {
        aligned: bool,
    },
    /// It counts up from a multiple of their number: one vector access.
    Consecutive,
    Scattered,
}

/// Neighbouring points that one thread computes together.
#[derive(Debug)]
pub struct Vector {
    pub axis: usize,
    /// [`WIDTH`], except for pairs, as in a complex number or a fragment, and for elements that are
    /// loaded as bits and never computed on.
    pub width: u32,
    /// For each value, whether all its points share it.
    pub shared: Vec<bool>,
}

impl Vector {
    pub fn along(axis: usize, width: u32, problem: &Problem) -> Self {
        let mut vector = Self { axis, width, shared: Vec::with_capacity(problem.values.len()) };
        for value in &problem.values {
            vector.shared.push(match (value, value.index()) {
                (_, Some(index)) => matches!(vector.pattern(index), Pattern::Same { .. }),
                _ if value.mixes_row() => false,
                // The mask may differ from row to row.
                _ if value.is_over_keys() && axis <= ROW => false,
                _ if value.is_reduction() && problem.family != Family::Attention => {
                    problem.inner == Some(axis)
                }
                _ => value.arguments().iter().all(|id| vector.shared[*id]),
            });
        }
        vector
    }

    /// A vector along `axis`, if it splits into whole vectors and one of `indices` gains from that.
    pub fn useful<'a>(
        axis: usize,
        problem: &Problem,
        indices: impl Iterator<Item = &'a Index<Dim>>,
    ) -> Option<Self> {
        Self::of_width(WIDTH, axis, problem, indices)
    }

    /// Two neighbours, where a map repeats loads for both that four would have to gather. Such are the
    /// parts of complex results.
    pub fn of_pairs(axis: usize, problem: &Problem) -> Option<Self> {
        let indices = || problem.accesses().map(|(_, index)| index);
        let are_words = problem.accesses().all(|(at, _)| problem.operands[at].dtype.bytes() == 4);
        if problem.family != Family::Map || !are_words {
            return None;
        }
        let pair = Self::of_width(2, axis, problem, indices())?;
        let wide = Self::along(axis, WIDTH, problem);
        let shared = indices().filter(|index| {
            matches!(pair.pattern(index), Pattern::Same { .. })
                && wide.pattern(index) == Pattern::Scattered
        });
        (shared.count() > 1).then_some(pair)
    }

    pub fn of_width<'a>(
        width: u32,
        axis: usize,
        problem: &Problem,
        mut indices: impl Iterator<Item = &'a Index<Dim>>,
    ) -> Option<Self> {
        let vector =
            problem.splits_evenly(axis, width).then(|| Self::along(axis, width, problem))?;
        indices.any(|index| vector.pattern(index) == Pattern::Consecutive).then_some(vector)
    }

    pub fn pattern(&self, index: &Index<Dim>) -> Pattern {
        let (mut aligned, mut counters) = (index.offset.has_factor(self.width), 0);
        for (stride, term) in &index.terms {
            match self.of_term(term) {
                Pattern::Same { aligned: term } => aligned &= term || stride.has_factor(self.width),
                Pattern::Consecutive if stride.is(1) => counters += 1,
                _ => return Pattern::Scattered,
            }
        }
        match counters {
            0 => Pattern::Same { aligned },
            1 if aligned => Pattern::Consecutive,
            _ => Pattern::Scattered,
        }
    }

    pub fn of_term(&self, term: &Term<Dim>) -> Pattern {
        let same = Pattern::Same { aligned: false };
        match term {
            Term::Axis(axis) if *axis == self.axis => Pattern::Consecutive,
            Term::Axis(_) => same,
            Term::Value(id, _) if self.shared[*id] => same,
            Term::Value(..) => Pattern::Scattered,
            Term::Div(index, size) | Term::Mod(index, size) | Term::Within(index, size) => {
                let whole_vectors = size.has_factor(self.width) && size.value > 0;
                match (self.pattern(index), term) {
                    (Pattern::Same { .. }, _) => same,
                    (Pattern::Consecutive, Term::Div(..)) if whole_vectors => same,
                    (Pattern::Consecutive, _) if whole_vectors => Pattern::Consecutive,
                    _ => Pattern::Scattered,
                }
            }
        }
    }
}

/// How badly `indices` suit threads that are neighbours along `axis`: each counts 0 if it stays
/// in place, 1 if it moves to the next element, and more if it jumps.
pub fn distance(problem: &Problem, indices: &[&Index<Dim>], axis: usize) -> i64 {
    let varies = problem.dependents(axis);
    // A low cap gives all dynamic sizes the same answer, and so the same shader.
    indices.iter().map(|index| moves(index, axis, &varies).min(3)).sum()
}

/// How far an address usually moves for one step along `axis`, in elements.
pub fn step(problem: &Problem, index: &Index<Dim>, axis: usize) -> i64 {
    moves(index, axis, &problem.dependents(axis))
}

fn moves(index: &Index<Dim>, axis: usize, varies: &[bool]) -> i64 {
    let of_term = |term: &Term<Dim>| match term {
        Term::Axis(found) => i64::from(*found == axis),
        Term::Div(index, by) => moves(index, axis, varies) / by.value.max(1),
        Term::Mod(index, _) | Term::Within(index, _) => moves(index, axis, varies),
        Term::Value(id, _) => i64::from(varies[*id]),
    };
    let far = |stride: &Dim| if stride.is_fixed() { stride.value } else { i32::MAX.into() };
    let steps = index.terms.iter().map(|(stride, term)| far(stride).saturating_mul(of_term(term)));
    steps.fold(0, i64::saturating_add).saturating_abs()
}
