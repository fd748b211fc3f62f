//! Other forms of a problem that give the same results.

use super::{Problem, Span};
use crate::ir::{Dim, Family, Index, Op, ReduceOp, Value};

impl Problem {
    /// A GEMM with each contraction spelled out as a sum of products.
    pub fn without_contractions(&self) -> Self {
        self.rewritten(|_, value, values| match value {
            Value::Contract(it) => {
                values.extend([
                    Value::Apply(Op::Mul, vec![it.a, it.b]),
                    Value::Reduce(ReduceOp::Add, values.len()),
                ]);
            }
            _ => values.push(value),
        })
    }

    /// A map that spells out each reduction along a short inner axis, if all are of loads alone and
    /// nothing else varies along it.
    pub fn without_reductions(&self) -> Option<Self> {
        let inner = self.inner?;
        let map = self.rewritten(|_, value, values| {
            let Value::Reduce(op, argument) = value else { return values.push(value) };
            let Value::Load(operand, index) = values[argument].clone() else {
                return values.push(value);
            };
            for point in 0..self.row_len().value {
                let mut index = index.clone();
                index.pin(inner, Dim::fixed(point));
                values.push(Value::Load(operand, index));
                let at = values.len() - 1;
                values.extend((point > 0).then(|| Value::Apply(op.op(), vec![at - 1, at])));
            }
        });
        let mut map = Self { family: Family::Map, inner: None, ..map.pruned() };
        map.axes[inner] = Span::whole(Dim::ONE);
        let varies = map.dependents(inner);
        let is_done = !map.values.iter().any(Value::is_reduction)
            && !map.stores.iter().any(|store| store.depends_on(inner, &varies));
        is_done.then_some(map)
    }

    /// With a copy of its values and stores for each point of a short, fixed outer `axis`. What the
    /// copies share is still computed once.
    pub fn unrolled(&self, axis: usize) -> Self {
        let mut all = Self { values: Vec::new(), stores: Vec::new(), ..self.clone() };
        let span = std::mem::replace(&mut all.axes[axis], Span::whole(Dim::ONE));
        for point in 0..span.len.value {
            let (first, mut own) = (all.values.len(), self.clone());
            own.each_index(|index| index.pin(axis, span.start + Dim::fixed(point)));
            let (same, moved) = (&mut |dim: &Dim| *dim, &|id| first + id);
            all.values.extend(own.values.iter().map(|value| value.convert(same, moved)));
            all.stores.extend(own.stores.iter().map(|store| store.convert(same, moved)));
        }
        all
    }

    /// Changes every index in its values and its stores.
    pub fn each_index(&mut self, mut change: impl FnMut(&mut Index<Dim>)) {
        for value in &mut self.values {
            if let Value::Index(index) | Value::Load(_, index) = value {
                change(index);
            }
        }
        self.stores.iter_mut().for_each(|store| change(&mut store.index));
    }
}
