//! Turns a sort into problems that each take one dispatch.

mod merge;
mod radix;

use crate::kernels::AnySchedule;
use crate::problem::{Operand, Problem};
use crate::target::Target;

/// Gives problems that, in order, do the work of a sort, unless it does not suit that sort. It adds
/// the buffers that they need to the scratch.
type Way = fn(&Problem, &Target, &mut Vec<Operand>) -> Option<Vec<Problem>>;

/// The fastest first. The planner takes the first whose problems fit in the bindings.
pub const WAYS: [Way; 4] = [in_one_workgroup, radix::fused, radix::unfused, merge::expand];

fn in_one_workgroup(sort: &Problem, target: &Target, _: &mut Vec<Operand>) -> Option<Vec<Problem>> {
    (!AnySchedule::candidates(sort, target).is_empty()).then(|| vec![sort.clone()])
}
