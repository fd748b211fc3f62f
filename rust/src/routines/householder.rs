//! QR by Householder reflections `I - τ v vᵀ`, stored and signed as LAPACK's `geqrf` does.

use super::real::Real;
use super::{Algorithm, Columns, Team};
use crate::ir::Dim;
use crate::shader::Val;

/// One more row lies below the matrix, and gets each column's τ.
pub const QR: Algorithm =
    Algorithm { phases: &[find_reflection, reflect_rest], passes: |_| 5.0, ..Algorithm::PLAIN };

/// The second operand holds the whole of each step's `v`, and then its τ.
pub const REFLECT: Algorithm = Algorithm {
    phases: &[reflect_by_given],
    columns: Columns::Independent,
    passes: |_| 2.0,
    step_len: Some(|shape| shape.rows + Dim::ONE),
    ..Algorithm::PLAIN
};

/// Finds the reflection that clears column `k` below the diagonal.
fn find_reflection(team: &Team) {
    let (k, m, zero) = (team.step, team.rows_without(1), team.zero);
    team.lead(k, |team| {
        let parts = |i| {
            let (x, is_diagonal) = (team.own(i).get(), i.equals(k));
            [is_diagonal.select(x, zero), is_diagonal.select(zero, x.abs())]
        };
        let [diagonal, below] =
            team.fold([k, m], [zero; 2], parts, |a, b| [a[0] + b[0], a[1].larger(b[1])]);
        team.once(|| team.own(m).set(zero));
        let team = team.only_if(!below.vanishes());

        // In units of the largest element no square overflows, and none that matters underflows.
        let unit = below.larger(diagonal.abs());
        let [squares] = team.sums([k, m], |i| {
            let x = team.own(i).get().over(unit);
            [x * x]
        });
        let alpha = diagonal.over(unit);
        let beta = (-squares.sqrt().times_sign(alpha)).bind("beta");
        team.each_row([k, m], |i| {
            let v = team.own(i).get().over(unit).over(alpha - beta);
            team.own(i).set(i.equals(k).select(beta * unit, v));
        });
        team.once(|| team.own(m).set((beta - alpha).over(beta)));
    });
}

fn reflect_rest(team: &Team) {
    let (k, m, one) = (team.step, team.rows_without(1), team.zero.constant(1.0));
    let v = |i| team.at(i, k).get();
    let tau = team.at(m, k).get();
    reflect(&team.only_if(k.below(team.column)), [k, m], tau, |i| i.equals(k).select(one, v(i)));
}

fn reflect_by_given(team: &Team) {
    reflect(team, [team.b.u32(0), team.rows], team.given(team.rows), |i| team.given(i));
}

fn reflect<'a>(team: &Team<'a>, rows: [Val<'a>; 2], tau: Val<'a>, v: impl Fn(Val<'a>) -> Val<'a>) {
    let team = team.only_if(!tau.vanishes());
    let [dot] = team.sums(rows, |i| [v(i) * team.own(i).get()]);
    let factor = (tau * dot).bind("factor");
    team.each_row(rows, |i| {
        let term = v(i) * factor;
        team.own(i).update(|old| old - term);
    });
}
