//! Right-looking Cholesky, without its square roots.
//!
//! It leaves `L · diag(L)` in the lower triangle, so step `k` only reads column `k`.
//!
//! A block of steps first finishes its own columns, and notes each of their elements over its pivot
//! in the upper triangle. The later columns then take all those steps in one pass over memory.

use super::batched::{Batched, line};
use super::panel::{Panel, substituted, subtract_product};
use super::real::Real;
use super::{Algorithm, BLOCK, Blocked, ColumnGroup};
use crate::shader::{SharedArray, Val};

pub const CHOLESKY: Algorithm = Algorithm {
    phases: &[eliminate],
    blocked: Some(Blocked {
        phases: &[finish_panel, update_rest],
        holds_panel: false,
        is_tiled: true,
    }),
    batched: Some(Batched { phases: &[in_registers], spare_rows: 0 }),
    ..Algorithm::PLAIN
};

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

fn in_registers(group: &ColumnGroup) {
    let (b, zero, width) = (group.b, group.zero, group.block.width);
    let pivot = line(group, zero.ty, 1)(b.u32(0));
    let factors = line(group, zero.ty, (group.lanes + width) | 1);
    let panel = Panel::load(group, width, group.rows);
    panel.take_steps(|panel, k, _| {
        let cells = &panel.rows[0].1;
        let own = cells[0].get();
        b.when(group.lane.equals(k), || pivot.set(own));
        b.barrier();
        factors(group.lane).set(own.over(pivot.get()));
        b.barrier();
        for (cell, offset) in cells.iter().zip(0..).skip(1) {
            let (j, factor) = (k + offset, factors(k + offset).get());
            let is_lower = j.at_most(group.lane) & j.below(width);
            cell.update(|old| is_lower.select(old - own * factor, old));
        }
    });
    panel.store(group.steps);
}

/// Eliminates within the block on the diagonal, in shared memory and by columns. The workgroup's
/// threads take an element each.
fn diagonal_block<'a>(group: &ColumnGroup<'a>, start: Val<'a>) -> SharedArray<'a> {
    let (b, last) = (group.b, group.columns - 1);
    let block = b.shared(group.zero.ty, BLOCK * BLOCK);
    let each = |body: &dyn Fn(Val<'a>, Val<'a>)| {
        b.count([b.thread(), b.u32(BLOCK * BLOCK)], group.threads, |at| {
            body((at % BLOCK).bind("row"), (at / BLOCK).bind("column"));
        });
        b.barrier();
    };
    let at = |i, j: Val<'a>| block.at(j * BLOCK + i);
    each(&|i, j| at(i, j).set(group.at((start + i).min(last), (start + j).min(last)).get()));
    b.count([b.u32(0), b.u32(BLOCK - 1)], 1, |k| {
        each(&|i, j| {
            b.when(k.below(j) & j.at_most(i), || {
                let factor = at(j, k).get().over(at(k, k).get());
                let term = at(i, k).get() * factor;
                at(i, j).update(|old| old - term);
                b.when(i.equals(j), || at(k, j).set(factor));
            });
        });
    });
    block
}

/// Each thread takes a row below the diagonal block, which stays as it is since others read it.
fn finish_panel(group: &ColumnGroup) {
    let (b, start) = (group.b, group.block_start());
    let first = (start + BLOCK + group.first_thread()).bind("first");
    b.when(first.below(group.columns), || {
        b.reusing_shared(|| {
            let (block, i) = (diagonal_block(group, start), (first + b.thread()).bind("row"));
            b.when(i.below(group.columns), || {
                let factor = |j, k| block.at(b.u32(j * BLOCK + k)).get();
                let row = substituted(BLOCK, factor, |j| group.at(i, start + j).get());
                for (x, j) in row.into_iter().zip(0..) {
                    group.at(i, start + j).set(x);
                    group.at(start + j, i).set(x.over(factor(j, j)));
                }
            });
        });
    });
}

fn update_rest(group: &ColumnGroup) {
    let (b, start) = (group.b, group.block_start());
    subtract_product(group, group.rows, true);
    b.when(group.first.equals(0), || {
        let block = diagonal_block(group, start);
        b.count([b.thread(), b.u32(BLOCK * BLOCK)], group.threads, |at| {
            let (i, j) = (start + at % BLOCK, start + at / BLOCK);
            b.when(j.at_most(i) & i.below(group.columns), || {
                group.at(i, j).set(block.at(at).get())
            });
        });
    });
}
