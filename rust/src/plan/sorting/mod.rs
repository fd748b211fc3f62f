//! Turns a sort into problems that each take one dispatch.

mod merge;
mod program;
mod radix;

use crate::ir::{DType, Dim, Index, Term};
use crate::kernels::AnySchedule;
use crate::problem::{Operand, Problem, Slot};
use crate::target::Target;

/// Gives problems that, in order, do the work of a sort, unless it does not suit that sort. It adds
/// the buffers that they need to the scratch.
type Way = fn(&Problem, &Target, &mut Vec<Operand>) -> Option<Vec<Problem>>;

/// The fastest first. The planner takes the first whose problems fit in the bindings.
pub const WAYS: [Way; 4] = [in_one_workgroup, radix::fused, radix::unfused, merge::expand];

fn in_one_workgroup(sort: &Problem, target: &Target, _: &mut Vec<Operand>) -> Option<Vec<Problem>> {
    (!AnySchedule::candidates(sort, target).is_empty()).then(|| vec![sort.clone()])
}

/// A new operand of `problem`.
fn allocate(problem: &mut Problem, scratch: &mut Vec<Operand>, dtype: DType, len: Dim) -> usize {
    scratch.push(Operand { slot: Slot::Scratch(scratch.len()), dtype, len });
    problem.operands.extend(scratch.last());
    problem.operands.len() - 1
}

fn sum(terms: impl Into<Vec<(Dim, Term<Dim>)>>) -> Index<Dim> {
    Index { offset: Dim::ZERO, terms: terms.into() }
}

/// An element of the point's row, in an operand whose rows have `len` of them.
fn in_row(problem: &Problem, len: Dim, place: Term<Dim>) -> Index<Dim> {
    let mut index = problem.row_index().convert(&mut |size| *size * len, &|id| id);
    index.terms.push((Dim::ONE, place));
    index
}
