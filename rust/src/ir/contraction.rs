//! Sums of products: what GEMM and attention kernels run on tiles.

use serde::Deserialize;

use super::{Body, Value, ValueId, dependents};

/// The axes of a GEMM or an attention kernel begin with these.
pub const BATCH: usize = 0;
pub const ROW: usize = 1;
pub const COLUMN: usize = 2;
/// The axis of an attention kernel's scores, which the inner axis of the keys follows.
pub const DEPTH: usize = 3;
/// The inner axis of a GEMM.
pub const K: usize = DEPTH;
pub const KEY: usize = 4;

/// The `f32` sum of `a · b` over an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contraction {
    pub axis: usize,
    pub a: ValueId,
    pub b: ValueId,
    pub precision: Precision,
}

/// What the operands of a contraction may be rounded to. A schedule need not round them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Exact,
    /// The range of float32, with ten bits of its fraction or more.
    Tf32,
    F16,
    Bf16,
}

/// Whether each contraction of a GEMM is over K, of a row's `a` and a column's `b`.
pub(super) fn is_gemm<S>(body: &Body<S>) -> bool {
    let [by_row, by_column] = [ROW, COLUMN].map(|axis| dependents(&body.values, axis, false));
    body.values.iter().all(|value| match value {
        Value::Contract(found) => found.axis == K && !by_column[found.a] && !by_row[found.b],
        _ => true,
    })
}
