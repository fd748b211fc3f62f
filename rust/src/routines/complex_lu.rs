//! LU with partial pivoting of complex matrices, in the phases of [`super::lu`].
//!
//! As in LAPACK, the pivot is the element whose parts have the largest sum of magnitudes.

use super::complex::Complex;
use super::lu::better;
use super::real::Real;
use super::{Algorithm, Team};
use crate::shader::Val;

pub const COMPLEX_LU: Algorithm =
    Algorithm { phases: &[pivot, eliminate], passes: |_| 2.0, ..Algorithm::PLAIN };

/// Two rows of the team's column, which their lanes read for all.
fn fetch<'a>(team: &Team<'a>, rows: [Val<'a>; 2]) -> [Complex<'a>; 2] {
    let read = |row| Complex::load(team, row, team.column).0;
    rows.map(|row| Complex(team.broadcast(row - team.step, || read(row))))
}

fn pivot(team: &Team) {
    let (k, m, zero) = (team.step, (team.rows_without(1) / 2).bind("rows"), team.zero);
    team.lead(k, |team| {
        let candidate = |i| {
            let size = Complex::load(team, i, k).size();
            [
                size.is_finite().select(size, zero.constant(f64::INFINITY)),
                team.as_real(i),
                zero,
                zero,
            ]
        };
        let row = team.fold([k, m], [zero, team.as_real(k), zero, zero], candidate, better)[1];
        let p = team.as_number(row);
        let [displaced, pivot] = fetch(team, [k, p]);
        let divisor = Complex::real(zero.constant(1.0)).if_else(pivot.size().vanishes(), pivot);
        team.each_row([k, m], |i| {
            let multiplier =
                displaced.if_else(i.equals(p), Complex::load(team, i, k)).over(divisor);
            pivot.if_else(i.equals(k), multiplier).store(team, i, k);
        });
        team.once(|| team.own(m * 2).set(row));
    });
}

fn eliminate(team: &Team) {
    let (k, j, m) = (team.step, team.column, (team.rows_without(1) / 2).bind("rows"));
    let team = &team.only_if(j.differs(k));
    let p = team.as_number(team.at(m * 2, k).get()).max(k).bind("n");
    let [upper, lower] = fetch(team, [k, p]);
    team.in_lane_of(p - k, || upper.store(team, p, j));
    team.once(|| lower.store(team, k, j));
    team.only_if(k.below(j)).each_row([k, m], |i| {
        team.b.when(i.differs(k), || {
            (Complex::load(team, i, j) - Complex::load(team, i, k) * lower).store(team, i, j);
        });
    });
}
