//! What it takes to write a kernel as several passes: their scalar programs, scratch and addresses.

use crate::ir::{DType, Dim, Index, Op, Store, Term, Value, ValueId};
use crate::problem::{Operand, Problem, Slot, Span};

#[derive(Clone, Default)]
pub struct Program(pub Vec<Value<Dim>>);

impl Program {
    pub fn add(&mut self, value: Value<Dim>) -> ValueId {
        self.0.push(value);
        self.0.len() - 1
    }

    pub fn apply(&mut self, op: Op, left: ValueId, right: ValueId) -> ValueId {
        self.add(Value::Apply(op, vec![left, right]))
    }

    pub fn number(&mut self, offset: Dim, terms: Vec<(Dim, Term<Dim>)>) -> ValueId {
        self.add(Value::Index(Index { offset, terms }))
    }

    /// Adds the values of `problem` at this `place` on its inner axis, but for those that are
    /// `given`. Returns the new number of each, and the problem's stores there.
    pub fn graft(
        &mut self,
        problem: &Problem,
        place: &Term<Dim>,
        given: impl Fn(ValueId) -> Option<ValueId>,
    ) -> (Vec<ValueId>, Vec<Store<Dim>>) {
        let mut moved = Vec::new();
        for (id, value) in problem.values.iter().enumerate() {
            let mut value = value.convert(&mut |dim| *dim, &|id| moved[id]);
            if let Value::Index(index) | Value::Load(_, index) = &mut value {
                index.replace_axis(problem.inner_axis(), place);
            }
            moved.push(given(id).unwrap_or_else(|| self.add(value)));
        }
        let store = |store: &Store<Dim>| {
            let mut store = store.convert(&mut |dim| *dim, &|id| moved[id]);
            store.index.replace_axis(problem.inner_axis(), place);
            store
        };
        let stores = problem.stores.iter().map(store).collect();
        (moved, stores)
    }

    /// As [`Self::finish`], with the inner axis as an outer one of `parts` points, and a new inner one of `len`.
    pub fn finish_in_parts(
        self,
        stores: Vec<Store<Dim>>,
        like: &Problem,
        [parts, len]: [Dim; 2],
    ) -> Problem {
        let mut problem = self.finish(stores, like);
        problem.axes[like.inner_axis()] = Span::whole(parts);
        problem.inner = Some(problem.axes.len());
        problem.axes.push(Span::whole(len));
        problem
    }

    /// A problem over the axes and operands of `like`.
    pub fn finish(self, stores: Vec<Store<Dim>>, like: &Problem) -> Problem {
        Problem { values: self.0, stores, ..like.clone() }.pruned()
    }
}

/// A new operand of `problem`.
pub fn allocate(
    problem: &mut Problem,
    scratch: &mut Vec<Operand>,
    dtype: DType,
    len: Dim,
) -> usize {
    scratch.push(Operand { slot: Slot::Scratch(scratch.len()), dtype, len });
    problem.operands.extend(scratch.last());
    problem.operands.len() - 1
}

pub fn sum(terms: impl Into<Vec<(Dim, Term<Dim>)>>) -> Index<Dim> {
    Index { offset: Dim::ZERO, terms: terms.into() }
}

/// An element of the point's row, in an operand whose rows have `len` of them.
pub fn in_row(problem: &Problem, len: Dim, place: Term<Dim>) -> Index<Dim> {
    let mut index = problem.row_index().convert(&mut |size| *size * len, &|id| id);
    index.terms.push((Dim::ONE, place));
    index
}
