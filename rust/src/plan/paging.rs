//! Fits problems on buffers larger than a binding into the binding limit.
//!
//! Such a buffer is held as pages, and a dispatch binds those that it can reach. If that is too
//! many, the problem is halved, along an outer axis or the range of a data-dependent index, until
//! each part fits. The parts differ only in parameters, so they mostly share a shader.

use std::collections::BTreeSet;

use super::MAX_ELEMENTS;
use crate::ir::{DEPTH, Dim, Family, Term};
use crate::problem::{Problem, Span, WIDTH, Window, pages, reached};
use crate::target::Target;

/// The parts multiply with each window, so an operand that is gathered from more often than this,
/// as in a binary search, must fit whole.
const MOST_WINDOWS: usize = 4;

/// At most `most_parts` problems that together do the work of `problem`, each within the limit.
pub fn fit(problem: Problem, target: &Target, most_parts: usize) -> Option<Vec<Problem>> {
    // Scratch of any size can be asked for, and even listing its pages would not end.
    if problem.operands.iter().any(|operand| operand.len.value > MAX_ELEMENTS) {
        return None;
    }
    let limit = target.bindings - usize::from(problem.can_fault());
    let (mut open, mut parts) = (vec![problem], Vec::new());
    while let Some(problem) = open.pop() {
        let pages = pages(&problem, target);
        if pages.iter().map(BTreeSet::len).sum::<usize>() <= limit {
            parts.push(problem);
            continue;
        }
        let crowded: Vec<bool> = pages.iter().map(|pages| pages.len() > 1).collect();
        if !crowded.contains(&true) || parts.len() + open.len() >= most_parts {
            return None;
        }
        let best = halvings(&problem)
            .into_iter()
            .min_by_key(|halves| halves.iter().map(|half| reach(half, &crowded)).sum::<i64>())?;
        open.extend(best.into_iter().rev());
    }
    Some(parts)
}

/// How many bytes of the `crowded` operands the accesses span.
fn reach(problem: &Problem, crowded: &[bool]) -> i64 {
    let spans =
        problem.accesses().filter(|(operand, _)| crowded[*operand]).map(|(operand, index)| {
            let range = reached(index, problem.operands[operand].len, problem);
            (range.high - range.low) * problem.operands[operand].dtype.bytes() as i64
        });
    spans.sum()
}

/// Every way to cut the problem in two.
fn halvings(problem: &Problem) -> Vec<[Problem; 2]> {
    let mut ways = Vec::new();
    for axis in problem.outer_axes() {
        ways.extend(halves(problem.axes[axis], ("axis", axis)).map(|spans| {
            spans.map(|span| {
                let mut half = problem.clone();
                half.axes[axis] = span;
                half
            })
        }));
    }
    // A window masks whole rows, so its index must not vary in one, nor wait for a reduction.
    let varies = problem.inner.map(|inner| problem.dependents(inner));
    let reductions: Vec<usize> =
        (0..problem.values.len()).filter(|id| problem.values[*id].is_reduction()).collect();
    let in_depth = (problem.family == Family::Attention).then(|| problem.dependents(DEPTH));
    let gathers = |operand| {
        problem.accesses().filter(|(o, index)| *o == operand && !index.values().is_empty()).count()
    };
    let narrowable = problem.accesses().filter(|(operand, _)| gathers(*operand) <= MOST_WINDOWS);
    for leaf in narrowable.flat_map(|(_, index)| index.leaves()) {
        let &Term::Value(value, size) = leaf else { continue };
        let needed = problem.needed(&[value], |_| false);
        let is_inner = [&varies, &in_depth].into_iter().flatten().any(|varies| varies[value]);
        // A window could lie past the end of a guarded size, where the guards promise nothing.
        if is_inner || size.is_guarded() || reductions.iter().any(|id| needed[*id]) {
            continue;
        }
        ways.extend(halves(problem.window(value, size), ("value", value)).map(|spans| {
            spans.map(|span| {
                let mut half = problem.clone();
                half.windows.retain(|window| (window.value, window.size) != (value, size));
                half.windows.push(Window { value, size, span });
                half
            })
        }));
    }
    ways
}

fn halves(span: Span, identity: (&str, usize)) -> Option<[Span; 2]> {
    let len = span.len.value;
    let factor = if span.has_factor(WIDTH) && len > WIDTH.into() { WIDTH.into() } else { 1 };
    let first = len / factor / 2 * factor;
    let part = |start, len| {
        let len = Dim::dynamic(len, (identity, "len"), factor);
        // A span whose length ranges may end inside a part, or before it.
        let rest = || (span.len - Dim::fixed(start)).max(Dim::ZERO).min(len);
        Span {
            start: Dim::dynamic(span.start.value + start, (identity, "start"), factor),
            len: span.len.formula().map_or(len, |_| rest()),
        }
    };
    (first > 0).then(|| [part(0, first), part(first, len - first)])
}
