//! Structured addresses: an offset plus strided terms.
//!
//! The structure is what lets the planner vectorize an access, find the pages that it touches, and
//! prove it in bounds.

use serde::Deserialize;

use super::{Dim, ValueId};

/// `offset + Σ stride · term`, in elements. `S` is [`Size`](super::Size) or [`Dim`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index<S> {
    pub offset: S,
    pub terms: Vec<(S, Term<S>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term<S> {
    /// The coordinate along one of the kernel's axes.
    Axis(usize),
    /// The quotient of an index that is not negative.
    Div(Index<S>, S),
    /// The remainder of an index that is not negative.
    Mod(Index<S>, S),
    /// The index if it lies in `0..size`, and otherwise any number that does.
    Within(Index<S>, S),
    /// A data-dependent `i32` value, clamped to `0..size`.
    Value(ValueId, S),
}

impl Index<Dim> {
    pub fn of(term: Term<Dim>) -> Self {
        Self { offset: Dim::ZERO, terms: vec![(Dim::ONE, term)] }
    }

    /// Puts the coordinate `at` wherever it names `axis`.
    pub fn pin(&mut self, axis: usize, at: Dim) {
        self.terms.retain_mut(|(stride, term)| {
            match term {
                Term::Axis(found) if *found == axis => self.offset = self.offset + *stride * at,
                Term::Div(inner, _) | Term::Mod(inner, _) | Term::Within(inner, _) => {
                    inner.pin(axis, at);
                }
                Term::Axis(_) | Term::Value(..) => {}
            }
            *term != Term::Axis(axis)
        });
    }
}

impl<S> Index<S> {
    /// The same index with other sizes and value numbers.
    pub fn convert<T>(
        &self,
        size: &mut impl FnMut(&S) -> T,
        value: &impl Fn(ValueId) -> ValueId,
    ) -> Index<T> {
        let mut terms = Vec::with_capacity(self.terms.len());
        for (stride, term) in &self.terms {
            let term = match term {
                Term::Axis(axis) => Term::Axis(*axis),
                Term::Div(index, by) => Term::Div(index.convert(size, value), size(by)),
                Term::Mod(index, by) => Term::Mod(index.convert(size, value), size(by)),
                Term::Within(index, len) => Term::Within(index.convert(size, value), size(len)),
                Term::Value(id, len) => Term::Value(value(*id), size(len)),
            };
            terms.push((size(stride), term));
        }
        Index { offset: size(&self.offset), terms }
    }

    /// Puts `new` wherever it names `axis`.
    pub fn replace_axis(&mut self, axis: usize, new: &Term<S>)
    where
        S: Clone,
    {
        for (_, term) in &mut self.terms {
            match term {
                Term::Axis(found) if *found == axis => *term = new.clone(),
                Term::Div(index, _) | Term::Mod(index, _) | Term::Within(index, _) => {
                    index.replace_axis(axis, new);
                }
                Term::Axis(_) | Term::Value(..) => {}
            }
        }
    }

    /// Every `Axis` and `Value` term, however deeply nested.
    pub fn leaves(&self) -> Vec<&Term<S>> {
        let mut leaves = Vec::new();
        for (_, term) in &self.terms {
            match term {
                Term::Div(index, _) | Term::Mod(index, _) | Term::Within(index, _) => {
                    leaves.extend(index.leaves());
                }
                Term::Axis(_) | Term::Value(..) => leaves.push(term),
            }
        }
        leaves
    }

    /// The values that it reads.
    pub fn values(&self) -> Vec<ValueId> {
        let id = |leaf: &Term<S>| if let Term::Value(id, _) = leaf { Some(*id) } else { None };
        self.leaves().into_iter().filter_map(id).collect()
    }

    /// Whether it names `axis` itself, leaving aside the values that it reads.
    pub fn names_axis(&self, axis: usize) -> bool {
        self.leaves().iter().any(|leaf| matches!(leaf, Term::Axis(found) if *found == axis))
    }
}
