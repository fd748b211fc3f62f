//! Forward substitution, with the columns of a lower triangle as the second operand.
//!
//! It leaves each row of the solution multiplied by the diagonal, so step `k` only reads row `k`.

use super::batched::Batched;
use super::real::Real;
use super::{Algorithm, ColumnGroup, Columns};

pub const SUBSTITUTE: Algorithm = Algorithm {
    phases: &[substitute],
    columns: Columns::Independent,
    step_len: Some(|shape| shape.rows),
    batched: Some(Batched { phases: &[in_registers], spare_rows: 0 }),
    ..Algorithm::PLAIN
};

fn substitute(group: &ColumnGroup) {
    let k = group.step;
    group.b.when(group.is_live, || {
        let solved = group.own(k).get().over(group.given(k));
        group.each_row([k + 1, group.rows], |i| {
            let term = group.given(i) * solved;
            group.own(i).update(|old| old - term);
        });
    });
}

/// The rows move up by one in each step, which so finds its own first.
fn in_registers(group: &ColumnGroup) {
    let (b, last) = (group.b, group.rows - 1);
    b.when(group.is_live, || {
        let cell = |i| b.var("cell", group.own(last.min(i)).get());
        let cells: Vec<_> = (0..group.block.width).map(|i| cell(b.u32(i))).collect();
        b.count([b.u32(0), group.steps], 1, |step| {
            let (group, own) = (ColumnGroup { step, ..*group }, cells[0].get());
            let column: Vec<_> =
                (0..group.block.width).map(|i| group.given(last.min(step + i))).collect();
            group.own(step).set(own);
            let solved = own.over(column[0]);
            for (pair, factor) in cells.windows(2).zip(&column[1..]) {
                pair[0].set(pair[1].get() - *factor * solved);
            }
        });
    });
}
