//! Right-looking LU with partial pivoting, and the row swaps that go with it.
//!
//! One more row lies below the matrix. It gets the row that each step swapped with its own.

use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::Val;

pub const PIVOTED: Algorithm = Algorithm {
    phases: &[|group| pivot(group, true), eliminate],
    passes: |_| 3.0,
    ..Algorithm::PLAIN
};

pub const UNPIVOTED: Algorithm =
    Algorithm { phases: &[|group| pivot(group, false), eliminate], ..PIVOTED };

/// The second operand names two rows for each step.
pub const SWAP_ROWS: Algorithm = Algorithm {
    phases: &[swap_rows],
    columns: Columns::Independent,
    step_len: Some(|_| Dim::fixed(2)),
    ..Algorithm::PLAIN
};

/// Brings the pivot of column `k` to the diagonal, and divides what is below by it.
fn pivot(group: &ColumnGroup, searches: bool) {
    let (k, m, zero) = (group.step, group.rows_without(1), group.zero);
    group.lead(k, |group| {
        let candidate = |i| {
            let x = group.own(i).get();
            // What is not finite wins, so that it shows in the result.
            let size = x.is_finite().select(x.abs(), zero.constant(f64::INFINITY));
            [size, group.as_real(i), x, i.equals(k).select(x, zero)]
        };
        let nothing = [zero.constant(-1.0), group.as_real(k), zero, zero];
        let [_, row, pivot, displaced] =
            group.fold([k, if searches { m } else { k + 1 }], nothing, candidate, better);
        let (p, divisor) =
            (group.as_number(row), pivot.vanishes().select(zero.constant(1.0), pivot));
        group.each_row([k, m], |i| {
            let multiplier = i.equals(p).select(displaced, group.own(i).get()).over(divisor);
            group.own(i).set(i.equals(k).select(pivot, multiplier));
        });
        group.once(|| group.own(m).set(row));
    });
}

/// The larger of two candidates, or the upper among equals. The last number is the diagonal's.
pub fn better<'a>(one: [Val<'a>; 4], other: [Val<'a>; 4]) -> [Val<'a>; 4] {
    let wins =
        (one[0].below(other[0]) | (one[0].equals(other[0]) & other[1].below(one[1]))).bind("wins");
    let [size, row, value] = [0, 1, 2].map(|part| wins.select(other[part], one[part]));
    [size, row, value, one[3] + other[3]]
}

/// Swaps the two rows in every other column, and updates the columns to the right.
fn eliminate(group: &ColumnGroup) {
    let (b, k, m) = (group.b, group.step, group.rows_without(1));
    let group = &group.only_if(group.column.differs(k));
    let p = group.as_number(group.at(m, k).get()).max(k).bind("n");
    // Only the lane that will write a row may read it.
    let [[upper], [lower]] = [k, p].map(|row| group.broadcast(row - k, || [group.own(row).get()]));
    group.in_lane_of(p - k, || group.own(p).set(upper));
    group.once(|| group.own(k).set(lower));
    group.only_if(k.below(group.column)).each_row([k, m], |i| {
        b.when(i.differs(k), || {
            let term = group.at(i, k).get() * lower;
            group.own(i).update(|old| old - term);
        });
    });
}

fn swap_rows(group: &ColumnGroup) {
    group.once(|| {
        let row = |side| group.as_number(group.given(group.b.u32(side))).min(group.rows_without(1));
        let [one, other] = [0, 1].map(|side| group.own(row(side).bind("row")));
        let (first, second) = (one.get(), other.get());
        one.set(second);
        other.set(first);
    });
}
