//! Right-looking Cholesky, without its square roots.
//!
//! It leaves `L · diag(L)` in the lower triangle, so step `k` only reads column `k`.

use super::real::Real;
use super::{Algorithm, Team};

pub const CHOLESKY: Algorithm = Algorithm { phases: &[eliminate], ..Algorithm::PLAIN };

fn eliminate(team: &Team) {
    let (k, j) = (team.step, team.column);
    team.b.when(team.is_live & k.below(j), || {
        let factor = team.at(j, k).get().over(team.at(k, k).get());
        team.each_row([j, team.rows], |i| {
            let term = team.at(i, k).get() * factor;
            team.own(i).update(|old| old - term);
        });
    });
}
