//! What the conditions round a load say about its address.

use super::Problem;
use crate::ir::{DType, Dim, Index, Op, Term, Value, ValueId};

impl Problem {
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
