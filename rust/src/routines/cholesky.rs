//! Right-looking Cholesky, without its square roots.
//!
//! It leaves `L · diag(L)` in the lower triangle, so step `k` only reads column `k`.

use super::real::Real;
use super::{Algorithm, ColumnGroup};

pub const CHOLESKY: Algorithm = Algorithm { phases: &[eliminate], ..Algorithm::PLAIN };

fn eliminate(group: &ColumnGroup) {
    let (k, j) = (group.step, group.column);
    group.b.when(group.is_live & k.below(j), || {
        let factor = group.at(j, k).get().over(group.at(k, k).get());
        group.each_row([j, group.rows], |i| {
            let term = group.at(i, k).get() * factor;
            group.own(i).update(|old| old - term);
        });
    });
}
