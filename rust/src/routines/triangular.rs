//! Forward substitution, with the columns of a lower triangle as the second operand.
//!
//! It leaves each row of the solution multiplied by the diagonal, so step `k` only reads row `k`.

use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};

pub const SUBSTITUTE: Algorithm = Algorithm {
    phases: &[substitute],
    columns: Columns::Independent,
    step_len: Some(|shape| shape.rows),
    ..Algorithm::PLAIN
};

fn substitute(group: &ColumnGroup) {
    let k = group.step;
    group.b.when(group.is_live, || {
        let solved = group.own(k).get().over(group.given(k));
        group.each_row([k + 1, group.rows], |i| {
            let term = group.given(i) * solved;
            group.own(i).update(|old| old - term);
        });
    });
}
