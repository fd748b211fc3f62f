//! QR by Householder reflections `I - τ v vᵀ`, stored and signed as LAPACK's `geqrf` does.

use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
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
fn find_reflection(group: &ColumnGroup) {
    let (k, m, zero) = (group.step, group.rows_without(1), group.zero);
    group.lead(k, |group| {
        let parts = |i| {
            let (x, is_diagonal) = (group.own(i).get(), i.equals(k));
            [is_diagonal.select(x, zero), is_diagonal.select(zero, x.abs())]
        };
        let [diagonal, below] =
            group.fold([k, m], [zero; 2], parts, |a, b| [a[0] + b[0], a[1].larger(b[1])]);
        group.once(|| group.own(m).set(zero));
        let group = group.only_if(!below.vanishes());

        // In units of the largest element no square overflows, and none that matters underflows.
        let unit = below.larger(diagonal.abs());
        let [squares] = group.sums([k, m], |i| {
            let x = group.own(i).get().over(unit);
            [x * x]
        });
        let alpha = diagonal.over(unit);
        let beta = (-squares.sqrt().times_sign(alpha)).bind("beta");
        group.each_row([k, m], |i| {
            let v = group.own(i).get().over(unit).over(alpha - beta);
            group.own(i).set(i.equals(k).select(beta * unit, v));
        });
        group.once(|| group.own(m).set((beta - alpha).over(beta)));
    });
}

fn reflect_rest(group: &ColumnGroup) {
    let (k, m, one) = (group.step, group.rows_without(1), group.zero.constant(1.0));
    let v = |i| group.at(i, k).get();
    let tau = group.at(m, k).get();
    reflect(&group.only_if(k.below(group.column)), [k, m], tau, |i| i.equals(k).select(one, v(i)));
}

fn reflect_by_given(group: &ColumnGroup) {
    reflect(group, [group.b.u32(0), group.rows], group.given(group.rows), |i| group.given(i));
}

fn reflect<'a>(
    group: &ColumnGroup<'a>,
    rows: [Val<'a>; 2],
    tau: Val<'a>,
    v: impl Fn(Val<'a>) -> Val<'a>,
) {
    let group = group.only_if(!tau.vanishes());
    let [dot] = group.sums(rows, |i| [v(i) * group.own(i).get()]);
    let factor = (tau * dot).bind("factor");
    group.each_row(rows, |i| {
        let term = v(i) * factor;
        group.own(i).update(|old| old - term);
    });
}
