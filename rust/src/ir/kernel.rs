//! A kernel: a family, an iteration shape, and one SSA program for what it reads and writes.

use serde::Deserialize;

use super::{
    Contraction, DType, Field, Index, KEY, Mask, Op, ROW, ReduceOp, Routine, Signal, Size, Softmax,
    Type,
};

/// The position of a value in its kernel's list.
pub type ValueId = usize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    /// What it fused, for people.
    pub name: String,
    /// The program's buffers that a body calls operand 0, 1, and so on. The indirection makes
    /// the bodies of repeated layers equal.
    pub operands: Vec<usize>,
    /// Several are fused horizontally: they run in no order, and none reads what another writes.
    #[serde(default)]
    pub bodies: Vec<Body<Size>>,
    /// A kernel has either this or bodies.
    #[serde(default)]
    pub routine: Option<Routine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body<S> {
    pub family: Family,
    /// Except in a map, the last is the inner axis, along which reductions, scans and sorts run.
    pub axes: Vec<S>,
    pub values: Vec<Value<S>>,
    pub stores: Vec<Store<S>>,
    /// Only attention has one.
    #[serde(default)]
    pub mask: Mask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// Independent points. With data-dependent stores it is a scatter.
    Map,
    /// Any number of reductions, which may read each other's results.
    Reduce,
    /// Contractions, and reductions too, over the axes batch, row, column and K.
    Gemm,
    /// Sums over the keys of what scores give, over the axes batch, row, column, depth and key.
    Attention,
    /// Scans, none of which reads another.
    Scan,
    /// Sorted values and ranks, none of which reads another.
    Sort,
    /// One Fourier transform.
    Fourier,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value<S> {
    /// The bits of a constant, as a buffer of the dtype would hold them.
    Const(DType, u64),
    /// One of the scalars that come with each call, in the same encoding.
    Scalar(DType, usize),
    /// An index as an `i32`.
    Index(Index<S>),
    /// An element of an operand, widened.
    Load(usize, Index<S>),
    /// Converts to the dtype, rounding or wrapping as it does, and widens again.
    Cast(DType, ValueId),
    /// Reads the bits of a float as the integer of its width, or the other way round.
    Bitcast(ValueId),
    /// As an `f32`, the field of the first `i32` that starts at the bit which the second names.
    Unpack(Field, ValueId, ValueId),
    /// `code · scale + offset`. A contraction may instead scale a sum of products with the codes.
    Dequantize(ValueId, ValueId, Option<ValueId>),
    Apply(Op, Vec<ValueId>),
    /// The second value where the first is true, and otherwise the third.
    Select(ValueId, ValueId, ValueId),
    /// An integer in `0..size` as an `i32`. Any other is a fault, and gives -1.
    Checked(ValueId, S),
    /// Reduces a value over the whole inner axis.
    Reduce(ReduceOp, ValueId),
    /// Reduces a value over the inner axis up to and including this point.
    Scan(ReduceOp, ValueId),
    /// The place, as an `i32`, of this integer key in a stable ascending sort of its row.
    Rank(ValueId),
    /// The second value, from the point that such a sort by the first puts here.
    Sorted(ValueId, ValueId),
    /// How many of the row's bytes are at most this point's coordinate. Only the planner makes one,
    /// and its stores run at the first 256 points alone.
    #[serde(skip)]
    Histogram(ValueId),
    /// The discrete Fourier transform of the row, as complex numbers whose parts take turns.
    Fourier(Signal),
    /// Number `s` of such a row, times `exp(-2πi · s · turns / order)` for the second value and the
    /// order. Only the planner makes one, for a transform to read.
    #[serde(skip)]
    Twiddled(ValueId, ValueId, u32),
    Contract(Contraction),
    /// A result of the softmax of this logit over the keys.
    Softmax(ValueId, Softmax),
}

/// A write of one value. It runs once a row if nothing in it varies along the inner axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Store<S> {
    pub operand: usize,
    pub index: Index<S>,
    pub value: ValueId,
    /// Writes only where this value is true.
    pub mask: Option<ValueId>,
    /// Applies this to the value and what is there, atomically, instead of replacing that.
    pub atomic: Option<ReduceOp>,
}

impl<S> Value<S> {
    pub fn index(&self) -> Option<&Index<S>> {
        match self {
            Self::Index(index) | Self::Load(_, index) => Some(index),
            _ => None,
        }
    }

    /// Whether it takes a whole axis to one number.
    pub fn is_reduction(&self) -> bool {
        matches!(self, Self::Reduce(..) | Self::Contract(_) | Self::Softmax(..))
    }

    /// Whether each point gets a result of its own from other points of its row.
    pub fn mixes_row(&self) -> bool {
        matches!(
            self,
            Self::Scan(..)
                | Self::Rank(_)
                | Self::Sorted(..)
                | Self::Histogram(_)
                | Self::Fourier(_)
        )
    }

    /// Whether it is a reduction over the keys of attention, and so under the body's mask.
    pub fn is_over_keys(&self) -> bool {
        matches!(self, Self::Softmax(..) | Self::Contract(Contraction { axis: KEY, .. }))
    }

    /// Whether it divides integers, given its own type.
    pub fn divides_integers(&self, of: Type) -> bool {
        matches!((self, of), (Self::Apply(Op::Div | Op::Rem, _), Type::I32 | Type::I64))
    }

    /// Whether it can meet a bad index or a zero divisor, given its own type.
    pub fn can_fault(&self, of: Type) -> bool {
        matches!(self, Self::Checked(..)) || self.divides_integers(of)
    }

    /// The values that it reads, leaving aside the body's mask.
    pub fn arguments(&self) -> Vec<ValueId> {
        match self {
            Self::Const(..) | Self::Scalar(..) => Vec::new(),
            Self::Index(index) | Self::Load(_, index) => index.values(),
            Self::Apply(_, arguments) => arguments.clone(),
            Self::Contract(Contraction { a, b, .. }) => vec![*a, *b],
            Self::Softmax(logit, Softmax::Contract { b, factor, .. }) => {
                [*logit, *b].into_iter().chain(*factor).collect()
            }
            Self::Unpack(_, word, shift) => vec![*word, *shift],
            Self::Dequantize(code, scale, offset) => {
                [*code, *scale].into_iter().chain(*offset).collect()
            }
            Self::Sorted(a, b) | Self::Twiddled(a, b, _) => vec![*a, *b],
            Self::Fourier(signal) => vec![signal.value()],
            Self::Select(condition, yes, no) => vec![*condition, *yes, *no],
            Self::Cast(_, id)
            | Self::Bitcast(id)
            | Self::Checked(id, _)
            | Self::Reduce(_, id)
            | Self::Softmax(id, _)
            | Self::Rank(id)
            | Self::Histogram(id)
            | Self::Scan(_, id) => vec![*id],
        }
    }

    /// The same value with other sizes and value numbers.
    pub fn convert<T>(
        &self,
        size: &mut impl FnMut(&S) -> T,
        value: &impl Fn(ValueId) -> ValueId,
    ) -> Value<T> {
        match self {
            Self::Const(dtype, bits) => Value::Const(*dtype, *bits),
            Self::Scalar(dtype, slot) => Value::Scalar(*dtype, *slot),
            Self::Index(index) => Value::Index(index.convert(size, value)),
            Self::Load(operand, index) => Value::Load(*operand, index.convert(size, value)),
            Self::Cast(dtype, id) => Value::Cast(*dtype, value(*id)),
            Self::Bitcast(id) => Value::Bitcast(value(*id)),
            Self::Unpack(field, word, shift) => Value::Unpack(*field, value(*word), value(*shift)),
            Self::Dequantize(code, scale, offset) => {
                Value::Dequantize(value(*code), value(*scale), offset.map(value))
            }
            Self::Rank(id) => Value::Rank(value(*id)),
            Self::Sorted(key, id) => Value::Sorted(value(*key), value(*id)),
            Self::Fourier(signal) => Value::Fourier(signal.map(value)),
            Self::Twiddled(id, turns, order) => Value::Twiddled(value(*id), value(*turns), *order),
            Self::Histogram(id) => Value::Histogram(value(*id)),
            Self::Apply(op, ids) => Value::Apply(*op, ids.iter().map(|id| value(*id)).collect()),
            Self::Contract(found) => {
                Value::Contract(Contraction { a: value(found.a), b: value(found.b), ..*found })
            }
            &Self::Softmax(logit, Softmax::Contract { b, precision, factor }) => {
                let (b, factor) = (value(b), factor.map(value));
                Value::Softmax(value(logit), Softmax::Contract { b, precision, factor })
            }
            Self::Softmax(logit, part) => Value::Softmax(value(*logit), *part),
            Self::Select(test, yes, no) => Value::Select(value(*test), value(*yes), value(*no)),
            Self::Checked(id, len) => Value::Checked(value(*id), size(len)),
            Self::Reduce(op, id) => Value::Reduce(*op, value(*id)),
            Self::Scan(op, id) => Value::Scan(*op, value(*id)),
        }
    }
}

impl<S: Clone> Store<S> {
    /// Plain stores of each value into its operand, all at one index.
    pub fn each(values: &[ValueId], operands: &[usize], index: &Index<S>) -> Vec<Self> {
        let store = |(&value, &operand)| Self {
            operand,
            index: index.clone(),
            value,
            mask: None,
            atomic: None,
        };
        values.iter().zip(operands).map(store).collect()
    }
}

impl<S> Store<S> {
    /// The values that it reads.
    pub fn arguments(&self) -> Vec<ValueId> {
        self.index.values().into_iter().chain([self.value]).chain(self.mask).collect()
    }

    /// Whether it varies along `axis`, given the [`dependents`] of that axis.
    pub fn depends_on(&self, axis: usize, dependents: &[bool]) -> bool {
        self.index.names_axis(axis) || self.arguments().iter().any(|id| dependents[*id])
    }

    /// The same store with other sizes and value numbers.
    pub fn convert<T>(
        &self,
        size: &mut impl FnMut(&S) -> T,
        value: &impl Fn(ValueId) -> ValueId,
    ) -> Store<T> {
        Store {
            operand: self.operand,
            index: self.index.convert(size, value),
            value: value(self.value),
            mask: self.mask.map(value),
            atomic: self.atomic,
        }
    }
}

impl<S> Body<S> {
    pub fn inner_axis(&self) -> Option<usize> {
        self.axes.len().checked_sub(1).filter(|_| self.family != Family::Map)
    }

    /// The same body with other sizes.
    pub fn convert<T>(&self, size: &mut impl FnMut(&S) -> T) -> Body<T> {
        Body {
            family: self.family,
            axes: self.axes.iter().map(&mut *size).collect(),
            values: self.values.iter().map(|value| value.convert(size, &|id| id)).collect(),
            stores: self.stores.iter().map(|store| store.convert(size, &|id| id)).collect(),
            mask: self.mask,
        }
    }
}

/// For each value, whether it varies along `axis`.
pub fn dependents<S>(values: &[Value<S>], axis: usize, is_inner: bool) -> Vec<bool> {
    let mut varies: Vec<bool> = Vec::with_capacity(values.len());
    for value in values {
        varies.push(match value {
            Value::Reduce(..) if is_inner => false,
            Value::Contract(found) if found.axis == axis => false,
            Value::Softmax(..) if axis == KEY => false,
            // The mask may vary with batch and row where nothing else does.
            _ if value.is_over_keys() && axis <= ROW => true,
            _ if is_inner && value.mixes_row() => true,
            _ => {
                value.index().is_some_and(|index| index.names_axis(axis))
                    || value.arguments().iter().any(|id| varies[*id])
            }
        });
    }
    varies
}
