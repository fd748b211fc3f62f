//! A product with a few rows, as a reduction with a fold for each of them.
//!
//! A team then loads its column of the right factor once for all rows, and that factor, the
//! weight, is nearly all that such a product moves.

use crate::ir::{Dim, Index, ROW, Term, Value};
use crate::plan::problem::{Problem, Span};

/// The problem with its row axis unrolled. The emitter computes only once what the rows share.
pub fn unrolled(problem: &Problem) -> Problem {
    let mut all = Problem { values: Vec::new(), stores: Vec::new(), ..problem.clone() };
    let rows = std::mem::replace(&mut all.axes[ROW], Span::whole(Dim::ONE));
    for row in 0..rows.len.value {
        let (first, row) = (all.values.len(), rows.start + Dim::fixed(row));
        for value in &problem.values {
            let mut value = value.convert(&mut |dim| *dim, &|id| first + id);
            if let Value::Index(index) | Value::Load(_, index) = &mut value {
                pin(index, row);
            }
            all.values.push(value);
        }
        for store in &problem.stores {
            let mut store = store.convert(&mut |dim| *dim, &|id| first + id);
            pin(&mut store.index, row);
            all.stores.push(store);
        }
    }
    all
}

fn pin(index: &mut Index<Dim>, row: Dim) {
    index.terms.retain_mut(|(stride, term)| {
        match term {
            Term::Axis(ROW) => index.offset = index.offset + *stride * row,
            Term::Div(inner, _) | Term::Mod(inner, _) | Term::Within(inner, _) => pin(inner, row),
            Term::Axis(_) | Term::Value(..) => {}
        }
        *term != Term::Axis(ROW)
    });
}
