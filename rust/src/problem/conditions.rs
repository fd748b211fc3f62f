//! What the conditions round a load say about its address.

use super::{Problem, Vector};
use crate::ir::{DType, Dim, Index, Op, Term, Value, ValueId};

/// A value that is a load where all of `conditions` hold, and zero elsewhere.
pub struct PaddedLoad<'a> {
    pub operand: usize,
    pub index: &'a Index<Dim>,
    pub conditions: Vec<ValueId>,
}

impl PaddedLoad<'_> {
    /// So many neighbours along `axis`, if one load under one test reads them all.
    pub fn vector(&self, problem: &Problem, axis: usize, width: u32) -> Option<Vector> {
        let vector = Vector::of_width(width, axis, problem, [self.index].into_iter())?;
        self.conditions.iter().all(|id| vector.shared[*id]).then_some(vector)
    }
}

impl Problem {
    /// `value` as that, unless it is more or its address depends on the data.
    pub fn padded_load(&self, mut value: ValueId) -> Option<PaddedLoad<'_>> {
        let is_zero = |id: ValueId| match self.values[id] {
            Value::Cast(_, from) => matches!(self.values[from], Value::Const(_, 0)),
            ref other => matches!(other, Value::Const(_, 0)),
        };
        let mut conditions = Vec::new();
        while let Value::Select(condition, yes, no) = self.values[value]
            && is_zero(no)
        {
            conditions.push(condition);
            value = yes;
        }
        let Value::Load(operand, ref index) = self.values[value] else { return None };
        let is_plain = index.values().is_empty() && self.operands[operand].dtype.bytes() <= 4;
        is_plain.then_some(PaddedLoad { operand, index, conditions })
    }

    /// The `at` and the `end` of a value that is `0 <= at && at < end` for an index.
    pub fn range_test(&self, id: ValueId) -> Option<[ValueId; 2]> {
        let operands = |id: ValueId, wanted| match &self.values[id] {
            Value::Apply(op, pair) if *op == wanted => <[ValueId; 2]>::try_from(&pair[..]).ok(),
            _ => None,
        };
        let [lower, upper] = operands(id, Op::And)?;
        let ([start, at], [same, end]) = (operands(lower, Op::Le)?, operands(upper, Op::Lt)?);
        (at == same && self.as_index(start)? == constant(Dim::ZERO)).then_some([at, end])
    }

    /// `index` where all of `conditions` hold: without each clamp whose range they test.
    pub fn unclamped(&self, index: &Index<Dim>, conditions: &[ValueId]) -> Index<Dim> {
        let (mut open, mut comparisons) = (conditions.to_vec(), Vec::new());
        while let Some(id) = open.pop() {
            match &self.values[id] {
                Value::Apply(Op::And, both) => open.extend(both),
                Value::Apply(op, pair) if pair.len() == 2 => {
                    comparisons.push((*op, self.as_index(pair[0]), self.as_index(pair[1])));
                }
                _ => {}
            }
        }
        let is_known = |op, left: &Index<Dim>, right: &Index<Dim>| {
            comparisons.contains(&(op, Some(left.clone()), Some(right.clone())))
        };
        let mut index = index.clone();
        for (_, term) in &mut index.terms {
            if let Term::Within(inner, len) = term
                && is_known(Op::Le, &constant(Dim::ZERO), inner)
                && is_known(Op::Lt, inner, &constant(*len))
            {
                *term = Term::Div(inner.clone(), Dim::ONE);
            }
        }
        index
    }

    fn as_index(&self, id: ValueId) -> Option<Index<Dim>> {
        match self.values[id] {
            Value::Index(ref index) => Some(index.clone()),
            Value::Const(DType::I32, bits) => Some(constant(Dim::fixed((bits as i32).into()))),
            _ => None,
        }
    }
}

fn constant(offset: Dim) -> Index<Dim> {
    Index { offset, terms: Vec::new() }
}
