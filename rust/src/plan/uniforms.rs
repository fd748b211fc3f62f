//! Finds the problems that could hang Mesa's shader compiler.
//!
//! It looks for branches and stores that depend on uniforms alone by walking their expressions as
//! trees, in time that doubles with each value that is used twice. The walk ends at the first leaf
//! that is no uniform, so the shader mixes a zero from the grid into the leaves of such a problem.

use crate::ir::{Op, Type, Value};
use crate::problem::Problem;

/// A walk of this many steps takes about a millisecond.
const LONG_WALK: u64 = 1 << 16;
/// About how often a function of the prelude uses an argument, once all its steps are written out.
const USES: u64 = 64;

/// Whether some large expression reads no buffer. An index counts as a uniform, since the driver
/// may find that it is the same in all threads.
pub fn has_long_expression(problem: &Problem) -> bool {
    let mut steps: Vec<Option<u64>> = Vec::with_capacity(problem.values.len());
    for (value, of) in problem.values.iter().zip(problem.types()) {
        let uses = match (value, of) {
            (Value::Load(..), _) => None,
            (Value::Apply(Op::Random, _), _) => Some(LONG_WALK),
            (Value::Apply(Op::Add | Op::Sub | Op::Mul, _), Type::I32 | Type::F32 | Type::F64)
            | (Value::Apply(Op::And | Op::Or | Op::Xor | Op::Not, _), _)
            | (Value::Select(..) | Value::Bitcast(_) | Value::Index(_), _) => Some(1),
            (Value::Apply(_, _), Type::Bool) => Some(4),
            _ => Some(USES),
        };
        let below: Option<u64> = value.arguments().iter().map(|id| steps[*id]).sum();
        let own = uses.zip(below).map(|(uses, below)| 1 + uses * below);
        if own > Some(LONG_WALK) {
            return true;
        }
        steps.push(own);
    }
    false
}
