//! Interval analysis of addresses, which proves bounds and finds the pages that a problem touches.
//!
//! Shaders compute indices in wrapping `u32` arithmetic. That equals the true value whenever the
//! true value fits, so only the operands of a division or a clamp need their own check.

use std::collections::BTreeSet;

use super::{Operand, Problem, Slot};
use crate::ir::{Arithmetic, Dim, Index, Term};
use crate::target::Target;

/// The integers `low..=high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i64,
    pub high: i64,
}

impl Range {
    fn below(len: i64) -> Self {
        Self { low: 0, high: len.max(1) - 1 }
    }

    fn fits_i32(self) -> bool {
        self.low >= i32::MIN.into() && self.high <= i32::MAX.into()
    }

    fn is_within(self, other: Self) -> bool {
        self.low >= other.low && self.high <= other.high
    }
}

/// Whether every address that `index` can have in `problem` lies within `operand`. For a
/// guarded length the runtime checks that at each size.
pub fn is_in_bounds(index: &Index<Dim>, operand: Operand, problem: &Problem) -> bool {
    let is_guarded = matches!(operand.slot, Slot::Operand(_)) && operand.len.is_guarded();
    is_guarded || of_index(index, problem).is_within(Range::below(operand.len.value))
}

/// The addresses that an access reaches, once an unproven one is clamped to `len` elements.
pub fn reached(index: &Index<Dim>, len: Dim, problem: &Problem) -> Range {
    clamped(of_index(index, problem), len)
}

/// For each operand, the pages that the problem can reach.
pub fn pages(problem: &Problem, target: &Target) -> Vec<BTreeSet<u32>> {
    let mut pages = vec![BTreeSet::new(); problem.operands.len()];
    for (operand, index) in problem.accesses() {
        let range = reached(index, problem.operands[operand].len, problem);
        let per_page = (target.page_bytes / problem.operands[operand].dtype.bytes()) as i64;
        pages[operand].extend((range.low / per_page) as u32..=(range.high / per_page) as u32);
    }
    pages
}

fn clamped(range: Range, len: Dim) -> Range {
    let all = Range::below(len.value);
    if !range.fits_i32() {
        return all;
    }
    Range { low: range.low.clamp(0, all.high), high: range.high.clamp(0, all.high) }
}

fn of_index(index: &Index<Dim>, problem: &Problem) -> Range {
    // Wide enough that no sum can overflow.
    let [mut low, mut high] = index.offset.bounds().map(i128::from);
    for (stride, term) in &index.terms {
        let range = of_term(term, problem);
        let [least, most] = Arithmetic::Mul.bounds([range.low, range.high], stride.bounds());
        low += i128::from(least);
        high += i128::from(most);
    }
    let narrow = |end: i128| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Range { low: narrow(low), high: narrow(high) }
}

fn of_term(term: &Term<Dim>, problem: &Problem) -> Range {
    let unsigned = Range::below(1 << 32);
    let divided = |index, by: &Dim| {
        let range = of_index(index, problem);
        (if range.is_within(unsigned) { range } else { unsigned }, by.bounds().map(|by| by.max(1)))
    };
    match term {
        Term::Axis(axis) => of_axis(*axis, problem),
        Term::Div(index, by) => {
            let (range, [least, most]) = divided(index, by);
            Range { low: range.low / most, high: range.high / least }
        }
        Term::Mod(index, by) => match divided(index, by) {
            (Range { low, high }, [least, by]) if least == by && low / by == high / by => {
                Range { low: low % by, high: high % by }
            }
            (_, [_, most]) => Range::below(most),
        },
        Term::Within(index, len) => clamped(of_index(index, problem), *len),
        Term::Value(value, size) => {
            let span = problem.window(*value, *size);
            Range { low: span.start.value, high: span.end().value - 1 }
        }
    }
}

fn of_axis(axis: usize, problem: &Problem) -> Range {
    let span = problem.axes[axis];
    let (mut low, mut end) = (span.start.value, span.end().value);
    if let Some(segments) = problem.segments.filter(|_| problem.inner == Some(axis)) {
        let numbers = problem.axes[segments.axis];
        low = numbers.start.value * segments.len.value;
        end = end.min(numbers.end().value * segments.len.value);
    }
    Range { low, high: low.max(end - 1) }
}
