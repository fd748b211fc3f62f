//! Forward substitution, with the columns of a lower triangle as the second operand.
//!
//! It leaves each row of the solution multiplied by the diagonal, so step `k` only reads row `k`.

use super::real::Real;
use super::{Algorithm, Columns, Team};

pub const SUBSTITUTE: Algorithm = Algorithm {
    phases: &[substitute],
    columns: Columns::Independent,
    step_len: Some(|shape| shape.rows),
    ..Algorithm::PLAIN
};

fn substitute(team: &Team) {
    let k = team.step;
    team.b.when(team.is_live, || {
        let solved = team.own(k).get().over(team.given(k));
        team.each_row([k + 1, team.rows], |i| {
            let term = team.given(i) * solved;
            team.own(i).update(|old| old - term);
        });
    });
}
