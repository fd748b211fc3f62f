//! Folds the one axis of a map into rows and columns, which undoes the divisions in its addresses.

use std::ops::Mul;

use super::{Problem, Span, WIDTH};
use crate::ir::{Arithmetic, COLUMN, Dim, Formula, Index, Node, ROW, Term, Value};

impl Problem {
    /// The row lengths that some address of a flat map divides its axis by.
    pub fn folds(&self) -> Vec<Dim> {
        let mut found = Vec::new();
        self.accesses().for_each(|(_, index)| divisors(index, &mut found));
        found
    }

    /// A flat map over the axes batch, row and column instead, if it has whole rows of `columns`.
    pub fn folded(&self, columns: Dim) -> Option<Self> {
        let [Span { start, len }] = self.axes[..] else { return None };
        let rows = quotient(len, columns).filter(|_| start.is(0) && self.windows.is_empty())?;
        let mut problem =
            Self { axes: [Dim::ONE, rows, columns].map(Span::whole).into(), ..self.clone() };
        for value in &mut problem.values {
            if let Value::Index(index) | Value::Load(_, index) = value {
                *index = fold(index, columns);
            }
        }
        problem.stores.iter_mut().for_each(|store| store.index = fold(&store.index, columns));
        Some(problem)
    }
}

fn divisors(index: &Index<Dim>, found: &mut Vec<Dim>) {
    for (_, term) in &index.terms {
        match term {
            Term::Div(inner, by) if is_axis(inner) && !found.contains(by) => found.push(*by),
            Term::Div(inner, _) | Term::Mod(inner, _) | Term::Within(inner, _) => {
                divisors(inner, found)
            }
            Term::Axis(_) | Term::Value(..) => {}
        }
    }
}

fn is_axis(index: &Index<Dim>) -> bool {
    *index == Index::of(Term::Axis(0))
}

/// `top / bottom`, if that is whole in every call that they stand for.
fn quotient(top: Dim, bottom: Dim) -> Option<Dim> {
    let ((above, mut left), (below, cancelled)) = (as_product(top), as_product(bottom));
    for factor in cancelled {
        left.remove(left.iter().position(|it| it.formula() == factor.formula())?);
    }
    if above.value <= 0 || below.value <= 0 || above.value % below.value != 0 {
        return None;
    }
    let exact = if above.value == below.value { Dim::ONE } else { above.div_floor(below)? };
    Some(left.into_iter().fold(exact, Dim::mul).assume_factor(WIDTH))
}

/// The factor of `dim` that is the same in all those calls, and the factors that range.
fn as_product(dim: Dim) -> (Dim, Vec<Dim>) {
    match dim.formula().map(Formula::node) {
        None => (dim, Vec::new()),
        Some(Node::Join(Arithmetic::Mul, left, right)) => {
            let (left, right) = (as_product(left), as_product(right));
            (left.0 * right.0, [left.1, right.1].concat())
        }
        Some(_) => (Dim::ONE, vec![dim]),
    }
}

fn fold(index: &Index<Dim>, columns: Dim) -> Index<Dim> {
    let scaled = |(stride, term): &(Dim, Term<Dim>)| {
        let stride = *stride;
        fold_term(term, columns).into_iter().map(move |(by, term)| (stride * by, term))
    };
    Index { offset: index.offset, terms: index.terms.iter().flat_map(scaled).collect() }
}

fn fold_term(term: &Term<Dim>, columns: Dim) -> Vec<(Dim, Term<Dim>)> {
    let ([row, column], one) = ([ROW, COLUMN].map(Term::Axis), Dim::ONE);
    // Whether it divides the axis into whole rows, or a row into whole parts.
    let (rows, parts) = match term {
        Term::Div(inner, by) | Term::Mod(inner, by) if is_axis(inner) => {
            (quotient(*by, columns), quotient(columns, *by))
        }
        _ => (None, None),
    };
    match (term, rows, parts) {
        (Term::Axis(_), ..) => vec![(columns, row), (one, column)],
        (Term::Div(..), Some(_), Some(_)) => vec![(one, row)],
        (Term::Mod(..), Some(_), Some(_)) => vec![(one, column)],
        (Term::Div(..), Some(rows), _) => vec![(one, Term::Div(Index::of(row), rows))],
        (Term::Mod(..), Some(rows), _) => {
            vec![(columns, Term::Mod(Index::of(row), rows)), (one, column)]
        }
        (Term::Div(_, by), _, Some(parts)) => {
            vec![(parts, row), (one, Term::Div(Index::of(column), *by))]
        }
        (Term::Mod(_, by), _, Some(_)) => vec![(one, Term::Mod(Index::of(column), *by))],
        (Term::Div(inner, by), ..) => vec![(one, Term::Div(fold(inner, columns), *by))],
        (Term::Mod(inner, by), ..) => vec![(one, Term::Mod(fold(inner, columns), *by))],
        (Term::Within(inner, len), ..) => vec![(one, Term::Within(fold(inner, columns), *len))],
        (Term::Value(..), ..) => vec![(one, term.clone())],
    }
}
