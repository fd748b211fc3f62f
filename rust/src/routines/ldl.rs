//! `L D Lᵀ` with Bunch and Kaufman's pivots, chosen as LAPACK's `sytrf` chooses them.
//!
//! It keeps both triangles of what is left to do, and leaves `L D` in the lower one. Two more rows
//! lie below the matrix. The first gets the row that each one was swapped with, and the second the
//! size of the block of `D` that starts at each column, or zero.

use super::lu::better;
use super::real::Real;
use super::{Algorithm, ColumnGroup};
use crate::shader::Val;

pub const LDL: Algorithm = Algorithm {
    phases: &[choose, swap_rows, swap_columns, eliminate],
    passes: |_| 4.0,
    ..Algorithm::PLAIN
};

/// `(1 + √17) / 8`, which bounds the growth of the elements best.
const ALPHA: f64 = 0.640_388_203_202_207_6;

/// The size of this step's block, and the rows that it swaps.
fn block<'a>(group: &ColumnGroup<'a>) -> (Val<'a>, [Val<'a>; 2]) {
    let (k, n) = (group.step, group.rows_without(2));
    let size = group.as_number(group.at(n + 1, k).get()).min(n - k).bind("size");
    let last = (k + size.max(1) - 1).bind("row");
    (size, [last, group.as_number(group.at(n, last).get())])
}

fn choose<'a>(group: &ColumnGroup<'a>) {
    let (b, k, n, zero) = (group.b, group.step, group.rows_without(2), group.zero);
    group.lead(k, |group| {
        let before = group.at(n + 1, k.max(1) - 1);
        let is_second = b.var("second", b.bool(false));
        b.when(k.differs(0), || is_second.set(before.get().equals(zero.constant(2.0))));
        let group = group.only_if(!is_second.get());
        // The largest element off the diagonal, and its row.
        let largest = |column: Val<'a>| {
            let candidate = |i| {
                let size = column.equals(i).select(zero, group.at(i, column).get().abs());
                [size, group.as_real(i), zero, zero]
            };
            let found = group.fold([k, n], [zero, group.as_real(k), zero, zero], candidate, better);
            (found[0], group.as_number(found[1]))
        };
        let (in_column, rival) = largest(k);
        let (in_row, _) = largest(rival);
        group.once(|| {
            let [own, other] = [k, rival].map(|i| group.at(i, i).get().abs());
            let alpha = zero.constant(ALPHA);
            let stays = (alpha * in_column).at_most(own)
                | (alpha * in_column * in_column.over(in_row)).at_most(own)
                | rival.equals(k);
            let is_pair = (!stays & other.below(alpha * in_row)).bind("pair");
            group.own(n + 1).set(group.as_real(is_pair.select(b.u32(2), b.u32(1))));
            group.own(n).set(group.as_real((stays | is_pair).select(k, rival)));
            b.when(is_pair, || group.at(n, k + 1).set(group.as_real(rival)));
        });
    });
}

fn swap<'a>(group: &ColumnGroup<'a>, places: [[Val<'a>; 2]; 2]) {
    let [one, other] = places.map(|[row, column]| group.at(row, column));
    let (first, second) = (one.get(), other.get());
    one.set(second);
    other.set(first);
}

fn swap_rows(group: &ColumnGroup) {
    let (size, rows) = block(group);
    let group = group.only_if(size.differs(0) & group.step.at_most(group.column));
    group.once(|| swap(&group, rows.map(|row| [row, group.column])));
}

fn swap_columns(group: &ColumnGroup) {
    let (size, columns) = block(group);
    group.only_if(size.differs(0)).lead(group.step, |group| {
        group.each_row([group.step, group.rows_without(2)], |i| {
            swap(group, columns.map(|j| [i, j]))
        });
    });
}

fn eliminate(group: &ColumnGroup) {
    let (k, j, zero, (size, [last, _])) = (group.step, group.column, group.zero, block(group));
    group.b.when(group.is_live & size.differs(0) & last.below(j), || {
        let [a, coupling, c, x, y] =
            [[k, k], [last, k], [last, last], [j, k], [j, last]].map(|[i, j]| group.at(i, j).get());
        // Row `j` of `L`. A pair's coupling is its largest element, so that is the unit.
        let alone = a.vanishes().select(zero, x.over(a));
        let [a, c, x, y] = [a, c, x, y].map(|each| each.over(coupling));
        let (determinant, is_pair) = (a * c - zero.constant(1.0), size.equals(2));
        let first = is_pair.select((c * x - y).over(determinant), alone).bind("factor");
        let second = is_pair.select((a * y - x).over(determinant), zero).bind("factor");
        group.each_row([last + 1, group.rows_without(2)], |i| {
            let term = group.at(i, k).get() * first + group.at(i, last).get() * second;
            group.own(i).update(|old| old - term);
        });
    });
}
