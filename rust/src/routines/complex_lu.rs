//! LU with partial pivoting of complex matrices, in the phases of [`super::lu`].
//!
//! As in LAPACK, the pivot is the element whose parts have the largest sum of magnitudes.

use super::lu::better;
use super::number::{Complex, Number};
use super::real::Real;
use super::{Algorithm, ColumnGroup};
use crate::shader::Val;

pub const COMPLEX_LU: Algorithm =
    Algorithm { phases: &[pivot, eliminate], passes: |_| 2.0, ..Algorithm::PLAIN };

/// Two rows of the column group's column, which their lanes read for all.
fn fetch<'a>(group: &ColumnGroup<'a>, rows: [Val<'a>; 2]) -> [Complex<'a>; 2] {
    let read = |row| Complex::load(group, row, group.column).0;
    rows.map(|row| Number(group.broadcast(row - group.step, || read(row))))
}

fn pivot(group: &ColumnGroup) {
    let (k, m, zero) = (group.step, (group.rows_without(1) / 2).bind("rows"), group.zero);
    group.lead(k, |group| {
        let candidate = |i| {
            let size = Complex::load(group, i, k).size();
            [
                size.is_finite().select(size, zero.constant(f64::INFINITY)),
                group.as_real(i),
                zero,
                zero,
            ]
        };
        let row = group.fold([k, m], [zero, group.as_real(k), zero, zero], candidate, better)[1];
        let p = group.as_number(row);
        let [displaced, pivot] = fetch(group, [k, p]);
        let divisor = Complex::real(zero.constant(1.0)).if_else(pivot.size().vanishes(), pivot);
        group.each_row([k, m], |i| {
            let multiplier =
                displaced.if_else(i.equals(p), Complex::load(group, i, k)).over(divisor);
            pivot.if_else(i.equals(k), multiplier).store(group, i, k);
        });
        group.once(|| group.own(m * 2).set(row));
    });
}

fn eliminate(group: &ColumnGroup) {
    let (k, j, m) = (group.step, group.column, (group.rows_without(1) / 2).bind("rows"));
    let group = &group.only_if(j.differs(k));
    let p = group.as_number(group.at(m * 2, k).get()).max(k).bind("n");
    let [upper, lower] = fetch(group, [k, p]);
    group.in_lane_of(p - k, || upper.store(group, p, j));
    group.once(|| lower.store(group, k, j));
    group.only_if(k.below(j)).each_row([k, m], |i| {
        group.b.when(i.differs(k), || {
            (Complex::load(group, i, j) - Complex::load(group, i, k) * lower).store(group, i, j);
        });
    });
}
