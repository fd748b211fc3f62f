//! The loop that takes a product's two factors through workgroup memory, a slice at a time.
//!
//! The next slices are fetched into registers during the arithmetic on the present ones. With room
//! for two slices of each factor, the steps use them in turn and need one barrier instead of two.

use crate::ir::ValueId;
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, distance};
use crate::plan::problem::Problem;

/// A factor on its way from its load program to workgroup memory.
pub trait Sliced {
    /// Its array and its registers.
    fn declare(&self, emitter: &mut Emitter);
    /// Runs the load program for the slice that begins at `start` on the summed axis.
    fn fetch(&self, emitter: &mut Emitter, point: &Point, start: &str);
    /// Moves that slice into workgroup memory.
    fn stash(&self, emitter: &mut Emitter, start: &str);
}

/// Whether the memory behind a factor runs along the summed axis rather than its own.
pub fn runs_along_inner(problem: &Problem, value: ValueId, [own, inner]: [usize; 2]) -> bool {
    let indices = problem.loads_behind(value);
    distance(problem, &indices, inner) <= distance(problem, &indices, own)
}

/// Whether a factor's elements are loaded one by one, as a convolution's patches are.
pub fn is_gathered(problem: &Problem, value: ValueId, axes: [usize; 2]) -> bool {
    let axis = axes[usize::from(runs_along_inner(problem, value, axes))];
    Lanes::useful(axis, problem, problem.loads_behind(value).into_iter()).is_none()
}

/// The first coordinate and the end of an axis that a product sums over.
pub fn limits(emitter: &mut Emitter, axis: usize) -> [String; 2] {
    if emitter.problem.inner == Some(axis) {
        ["begin", "end"].map(str::to_owned)
    } else {
        ["0u".to_owned(), emitter.size(emitter.problem.axes[axis].len)]
    }
}

/// The start of a sum that gives a place in an array of slices with `len` items each.
pub fn this_slice(doubled: bool, len: u32) -> String {
    if doubled { format!("turn * {len}u + ") } else { String::new() }
}

/// Where the step after the one at `start` begins. The last fetches its own slice again, which is
/// cheaper than a branch.
pub fn next_start(start: &str, step: u32, end: &str) -> String {
    format!("select({start}, {start} + {step}u, {start} + {step}u < {end})")
}

/// Runs `multiply` on each pair of slices along `axis`, which is not empty.
pub fn for_each_step(
    emitter: &mut Emitter,
    factors: &[impl Sliced; 2],
    point: &Point,
    (axis, depth, doubled): (usize, u32, bool),
    multiply: impl FnOnce(&mut Emitter),
) {
    let [begin, end] = limits(emitter, axis);
    factors.iter().for_each(|factor| factor.declare(emitter));
    factors.iter().for_each(|factor| factor.fetch(emitter, point, &begin));
    emitter.code.open(format!("for (var start = {begin}; start < {end}; start += {depth}u)"));
    if doubled {
        emitter.code.line(format!("let turn = start / {depth}u % 2u;"));
    }
    factors.iter().for_each(|factor| factor.stash(emitter, "start"));
    emitter.code.line("workgroupBarrier();");
    emitter.code.line(format!("let next = {};", next_start("start", depth, &end)));
    factors.iter().for_each(|factor| factor.fetch(emitter, point, "next"));
    multiply(emitter);
    if !doubled {
        emitter.code.line("workgroupBarrier();");
    }
    emitter.code.close();
}
