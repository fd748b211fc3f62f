//! Forward substitution, with the columns of a lower triangle as the second operand.
//!
//! It leaves each row of the solution multiplied by the diagonal, so step `k` only reads row `k`.

use super::batched::{Batched, line};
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

fn in_registers(group: &ColumnGroup) {
    if group.lanes == 1 { in_one_thread(group) } else { across_lanes(group) }
}

/// Each lane holds a row, and passes it on when it is solved.
fn across_lanes(group: &ColumnGroup) {
    let (b, i) = (group.b, group.lane.min(group.rows - 1).bind("row"));
    let solved = line(group, group.zero.ty, group.lanes | 1);
    let own = b.var("cell", group.zero);
    let exists = (group.is_live & group.lane.below(group.rows)).bind("live");
    b.when(exists, || own.set(group.own(i).get()));
    b.count([b.u32(0), group.steps], 1, |step| {
        let factor = ColumnGroup { step, ..*group }.given(i);
        b.when(group.lane.equals(step), || solved(step).set(own.get().over(factor)));
        b.barrier();
        b.when(step.below(group.lane), || own.update(|old| old - factor * solved(step).get()));
    });
    b.when(exists, || group.own(i).set(own.get()));
}

/// The rows move up by one in each step, which so finds its own first.
fn in_one_thread(group: &ColumnGroup) {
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
