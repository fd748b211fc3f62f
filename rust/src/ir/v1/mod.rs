//! Version 1 of the format, frozen with its own field names, and its upgrade.
//!
//! Sizes, indices, buffers and scalar ops are as in version 2, where they only ever gain cases.

mod upgrade;

use serde::Deserialize;

use super::{Buffer, DType, Index, Op, ReduceOp, Size, ValueId};
pub(super) use upgrade::upgrade;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Program {
    #[serde(rename = "version")]
    _version: u64,
    symbols: Vec<String>,
    scalars: usize,
    buffers: Vec<Buffer>,
    kernels: Vec<Kernel>,
    #[serde(default)]
    setup: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Kernel {
    name: String,
    operands: Vec<usize>,
    body: Body,
    #[serde(default)]
    beside: Vec<Body>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    family: Family,
    axes: Vec<Size>,
    values: Vec<Value>,
    stores: Vec<Store>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Family {
    Map,
    Reduce,
    Matmul,
    Attention,
    Scan,
    Sort,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Value {
    Const(DType, u64),
    Scalar(DType, usize),
    Index(Index<Size>),
    Load(usize, Index<Size>),
    Cast(DType, ValueId),
    Bitcast(ValueId),
    Apply(Op, Vec<ValueId>),
    Select(ValueId, ValueId, ValueId),
    Checked(ValueId, Size),
    Fold(ReduceOp, ValueId),
    Scan(ReduceOp, ValueId),
    Rank(ValueId),
    Attend(Attend, Vec<ValueId>),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Attend {
    Dot,
    Weighted,
    Peak,
    Total,
    Softened,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Store {
    operand: usize,
    index: Index<Size>,
    value: ValueId,
    mask: Option<ValueId>,
    combine: Option<ReduceOp>,
}
