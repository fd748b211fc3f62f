//! QR by Householder reflections `I - τ v vᴴ`, stored and signed as LAPACK's `geqrf` does.

use std::array::from_fn;

use super::number::Number;
use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::Val;

/// One more number lies below each column, and gets its τ.
pub const fn qr<const PARTS: usize>() -> Algorithm {
    Algorithm {
        phases: &[find_reflection::<PARTS>, reflect_rest::<PARTS>],
        passes: |_| 5.0,
        ..Algorithm::PLAIN
    }
}

/// The second operand holds the whole of each step's `v`, and then its τ.
pub const fn reflections<const PARTS: usize>() -> Algorithm {
    Algorithm {
        phases: &[reflect_by_given::<PARTS>],
        columns: Columns::Independent,
        passes: |_| 2.0,
        step_len: Some(|shape| shape.rows + Dim::fixed(PARTS as i64)),
        ..Algorithm::PLAIN
    }
}

/// Finds the reflection that clears column `k` below the diagonal, and makes the diagonal real.
fn find_reflection<const PARTS: usize>(group: &ColumnGroup) {
    let (k, zero) = (group.step, group.zero);
    let m = Number::<PARTS>::count(group.rows_without(PARTS as u32));
    group.lead(k, |group| {
        let element = |i| Number::<PARTS>::load(group, i, k);
        let parts = |i| {
            let (x, is_diagonal) = (element(i), i.equals(k));
            let [real, imaginary] = [0, 1].map(|part| *x.0.get(part).unwrap_or(&zero));
            let cleared = is_diagonal.select(imaginary.abs(), x.size());
            [is_diagonal.select(real, zero), is_diagonal.select(imaginary, zero), cleared]
        };
        let [diagonal @ .., cleared] = group
            .fold([k, m], [zero; 3], parts, |a, b| [a[0] + b[0], a[1] + b[1], a[2].larger(b[2])]);
        group.once(|| Number::<PARTS>::real(zero).store(group, m, k));
        let group = &group.only_if(!cleared.vanishes());

        // In units of the largest element no square overflows, and none that matters underflows.
        let unit = cleared.larger(diagonal[0].abs());
        let [squares] = group.sums([k, m], |i| [element(i).over_real(unit).squared_norm()]);
        let alpha = Number::<PARTS>(from_fn(|part| diagonal[part].over(unit)));
        let beta = Number::real((-squares.sqrt().times_sign(alpha.0[0])).bind("beta"));
        let gap = alpha - beta;
        group.each_row([k, m], |i| {
            let v = element(i).over_real(unit).over(gap);
            beta.times(unit).if_else(i.equals(k), v).store(group, i, k);
        });
        group.once(|| (beta - alpha).over_real(beta.0[0]).store(group, m, k));
    });
}

fn reflect_rest<const PARTS: usize>(group: &ColumnGroup) {
    let (k, one) = (group.step, Number::<PARTS>::real(group.zero.constant(1.0)));
    let m = Number::<PARTS>::count(group.rows_without(PARTS as u32));
    let v = |i| one.if_else(Val::equals(i, k), Number::load(group, i, k));
    let tau = Number::load(group, m, k).conjugate();
    reflect(&group.only_if(k.below(group.column)), [k, m], tau, v);
}

fn reflect_by_given<const PARTS: usize>(group: &ColumnGroup) {
    let (m, given) = (Number::<PARTS>::count(group.rows), |i| Number::<PARTS>::given(group, i));
    reflect(group, [group.b.u32(0), m], given(m), given);
}

fn reflect<'a, const PARTS: usize>(
    group: &ColumnGroup<'a>,
    rows: [Val<'a>; 2],
    tau: Number<'a, PARTS>,
    v: impl Fn(Val<'a>) -> Number<'a, PARTS>,
) {
    let group = &group.only_if(!tau.size().vanishes());
    let own = |i| Number::load(group, i, group.column);
    let factor = tau * Number(group.sums(rows, |i| (v(i).conjugate() * own(i)).0));
    group.each_row(rows, |i| (own(i) - v(i) * factor).store(group, i, group.column));
}
