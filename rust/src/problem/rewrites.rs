//! Other forms of a problem that give the same results.

use super::{Problem, Span};
use crate::ir::{Dim, Index, Op, ReduceOp, Term, Value};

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

    /// With a copy of its values and stores for each point of a short, fixed outer `axis`. What the
    /// copies share is still computed once.
    pub fn unrolled(&self, axis: usize) -> Self {
        let mut all = Self { values: Vec::new(), stores: Vec::new(), ..self.clone() };
        let span = std::mem::replace(&mut all.axes[axis], Span::whole(Dim::ONE));
        for point in 0..span.len.value {
            let (first, at) = (all.values.len(), span.start + Dim::fixed(point));
            for value in &self.values {
                let mut value = value.convert(&mut |dim| *dim, &|id| first + id);
                if let Value::Index(index) | Value::Load(_, index) = &mut value {
                    pin(index, axis, at);
                }
                all.values.push(value);
            }
            for store in &self.stores {
                let mut store = store.convert(&mut |dim| *dim, &|id| first + id);
                pin(&mut store.index, axis, at);
                all.stores.push(store);
            }
        }
        all
    }
}

fn pin(index: &mut Index<Dim>, axis: usize, at: Dim) {
    index.terms.retain_mut(|(stride, term)| {
        match term {
            Term::Axis(found) if *found == axis => index.offset = index.offset + *stride * at,
            Term::Div(inner, _) | Term::Mod(inner, _) | Term::Within(inner, _) => {
                pin(inner, axis, at)
            }
            Term::Axis(_) | Term::Value(..) => {}
        }
        *term != Term::Axis(axis)
    });
}
