//! Fits tasks on buffers larger than a binding into the binding limit.
//!
//! Such a buffer is held as pages, and a dispatch binds those that it can reach. If that is too
//! many, the task is halved, along an outer axis or the range of a data-dependent index, until
//! each part fits. The parts differ only in parameters, so they mostly share a shader.

use std::collections::BTreeSet;

use super::lanes::WIDTH;
use super::range::reached;
use super::scalar::can_fault;
use super::task::{Span, Task, Window};
use super::{Capabilities, MAX_ELEMENTS};
use crate::ir::{DEPTH, Dim, Family, Term, Value};

/// The parts multiply with each window, so an operand that is gathered from more often than this,
/// as in a binary search, must fit whole.
const MOST_WINDOWS: usize = 4;

/// For each operand, the pages that the task can reach.
pub fn pages(task: &Task, capabilities: &Capabilities) -> Vec<BTreeSet<u32>> {
    let mut pages = vec![BTreeSet::new(); task.operands.len()];
    for (operand, index) in task.accesses() {
        let range = reached(index, task.operands[operand].len, task);
        let per_page = (capabilities.page_bytes / task.operands[operand].dtype.bytes()) as i64;
        pages[operand].extend((range.low / per_page) as u32..=(range.high / per_page) as u32);
    }
    pages
}

/// At most `most_parts` tasks that together do the work of `task`, each within the limit.
pub fn fit(task: Task, capabilities: &Capabilities, most_parts: usize) -> Option<Vec<Task>> {
    // Scratch of any size can be asked for, and even listing its pages would not end.
    if task.operands.iter().any(|operand| operand.len.value > MAX_ELEMENTS) {
        return None;
    }
    let limit = capabilities.bindings - usize::from(can_fault(&task));
    let (mut open, mut parts) = (vec![task], Vec::new());
    while let Some(task) = open.pop() {
        let pages = pages(&task, capabilities);
        if pages.iter().map(BTreeSet::len).sum::<usize>() <= limit {
            parts.push(task);
            continue;
        }
        let crowded: Vec<bool> = pages.iter().map(|pages| pages.len() > 1).collect();
        if !crowded.contains(&true) || parts.len() + open.len() >= most_parts {
            return None;
        }
        let best = halvings(&task)
            .into_iter()
            .min_by_key(|halves| halves.iter().map(|half| reach(half, &crowded)).sum::<i64>())?;
        open.extend(best.into_iter().rev());
    }
    Some(parts)
}

/// How many bytes of the `crowded` operands the accesses span.
fn reach(task: &Task, crowded: &[bool]) -> i64 {
    let spans = task.accesses().filter(|(operand, _)| crowded[*operand]).map(|(operand, index)| {
        let range = reached(index, task.operands[operand].len, task);
        (range.high - range.low) * task.operands[operand].dtype.bytes() as i64
    });
    spans.sum()
}

/// Every way to cut the task in two.
fn halvings(task: &Task) -> Vec<[Task; 2]> {
    let mut ways = Vec::new();
    for axis in task.outer_axes() {
        ways.extend(halves(task.axes[axis], ("axis", axis)).map(|spans| {
            spans.map(|span| {
                let mut half = task.clone();
                half.axes[axis] = span;
                half
            })
        }));
    }
    // A window masks whole rows, so its index must not vary within one, nor wait for a fold.
    let varies = task.inner.map(|inner| task.dependents(inner));
    let is_sum = |id: &usize| matches!(task.values[*id], Value::Fold(..) | Value::Attend(..));
    let folds: Vec<usize> = (0..task.values.len()).filter(is_sum).collect();
    let in_depth = (task.family == Family::Attention).then(|| task.dependents(DEPTH));
    let gathers = |operand| {
        task.accesses().filter(|(o, index)| *o == operand && !index.values().is_empty()).count()
    };
    let narrowable = task.accesses().filter(|(operand, _)| gathers(*operand) <= MOST_WINDOWS);
    for leaf in narrowable.flat_map(|(_, index)| index.leaves()) {
        let &Term::Value(value, size) = leaf else { continue };
        let needed = task.needed(&[value], |_| false);
        let is_inner = [&varies, &in_depth].into_iter().flatten().any(|varies| varies[value]);
        if is_inner || folds.iter().any(|id| needed[*id]) {
            continue;
        }
        ways.extend(halves(task.window(value, size), ("value", value)).map(|spans| {
            spans.map(|span| {
                let mut half = task.clone();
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
