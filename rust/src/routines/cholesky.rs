//! Right-looking Cholesky, without its square roots.
//!
//! It leaves `L · diag(L)` in the lower triangle, so step `k` only reads column `k`.
//!
//! A block of steps is one dispatch, which leaves the block's own columns as they are. Each workgroup
//! eliminates within them for itself, as far as its tiles of the later columns need that. The last
//! dispatch finishes the columns of all blocks.

use super::batched::{Batched, line};
use super::panel::{Panel, Tiles, substituted};
use super::real::Real;
use super::{Algorithm, BLOCK, Blocked, ColumnGroup};
use crate::shader::{SharedArray, Ty, Val};

const TILE_COLUMNS: u32 = 32;

pub const CHOLESKY: Algorithm = Algorithm {
    phases: &[eliminate],
    blocked: Some(Blocked { phases: &[take_block], holds_panel: false, is_tiled: true }),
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
/// threads take an element each. The upper triangle gets the lower one's elements over their pivots.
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

fn take_block(group: &ColumnGroup) {
    let (b, start) = (group.b, group.block_start());
    let is_last = group.steps.at_most(start + BLOCK).bind("last");
    b.when(is_last, || b.reusing_shared(|| finish_blocks(group)));
    b.when((start + BLOCK).below(group.steps), || update_rest(group));
}

/// Row `i` of the columns from `start` on, once their steps are taken.
fn eliminated<'a>(
    group: &ColumnGroup<'a>,
    (block, start): (SharedArray<'a>, Val<'a>),
    i: Val<'a>,
) -> Vec<Val<'a>> {
    let factor = |j, k| block.at(group.b.u32(j * BLOCK + k)).get();
    substituted(BLOCK, factor, |j| group.at(i, start + j).get())
}

/// The first threads take the rows that mirror a tile's columns, and pass them on as factors. Each
/// of the others takes a row of the tile.
fn update_rest<'a>(group: &ColumnGroup<'a>) {
    let ColumnGroup { b, threads, rows, columns, zero, .. } = *group;
    let (start, width) = (group.block_start(), TILE_COLUMNS.min(threads / 2));
    let (height, run) = (threads - width, 16 / zero.ty.bytes());
    let factors = b.shared(Ty::of_width(zero.ty.scalar(), run), width * BLOCK / run);
    let runs =
        |column: Val<'a>| (0..BLOCK / run).map(move |n| factors.at(b.u32(n * width) + column));
    let update = |block: SharedArray<'a>, [top, left]: [Val<'a>; 2]| {
        let is_factor = b.thread().below(width).bind("is_factor");
        let i = (is_factor.select(left, top - width) + b.thread()).bind("row");
        let row = eliminated(group, (block, start), i.min(rows - 1));
        b.when(is_factor, || {
            let pivot = |k: u32| block.at(b.u32(k * BLOCK + k)).get();
            let own: Vec<_> = row.iter().zip(0..).map(|(x, k)| x.over(pivot(k))).collect();
            let parts = own.chunks(run as usize).map(Val::vector);
            runs(b.thread()).zip(parts).for_each(|(place, part)| place.set(part));
        });
        b.barrier();
        b.when(b.u32(width).at_most(b.thread()) & i.below(rows), || {
            let at_once = BLOCK.min(width);
            b.count([b.u32(0), b.u32(width)], at_once, |first| {
                let offsets = (0..at_once).map(|n| (first + n).bind("n"));
                let olds = offsets.map(|n| (n, group.at(i, (left + n).min(columns - 1)).get()));
                for (n, old) in olds.collect::<Vec<_>>() {
                    let terms = runs(n).flat_map(|place| place.get().parts()).zip(&row);
                    let new = terms.fold(old, |rest, (factor, x)| rest - *x * factor).bind("v");
                    b.when((left + n).below(columns.min(i + 1)), || group.at(i, left + n).set(new));
                }
            });
        });
        b.barrier();
    };
    let tiles = Tiles::dealt(group, rows, [height, width]);
    b.when(tiles.turns.differs(0), || {
        let block = diagonal_block(group, start);
        tiles.each(|[top, left]| b.when(left.below(top + height), || update(block, [top, left])));
    });
}

/// A workgroup takes a whole block, since its diagonal part is read until the rest is done.
fn finish_blocks(group: &ColumnGroup) {
    let ColumnGroup { b, threads, workgroups, rows, columns, step, .. } = *group;
    let own = (group.first_thread() / threads).bind("own");
    b.count([b.u32(0), ((step + workgroups - own) / workgroups).bind("turns")], 1, |turn| {
        let start = ((own + turn * workgroups) * BLOCK).bind("start");
        let block = diagonal_block(group, start);
        b.count([start + BLOCK + b.thread(), rows], threads, |i| {
            for (x, j) in eliminated(group, (block, start), i).into_iter().zip(0..) {
                b.when((start + j).below(columns), || group.at(i, start + j).set(x));
            }
        });
        b.count([b.thread(), b.u32(BLOCK * BLOCK)], threads, |at| {
            let (i, j) = (start + at % BLOCK, start + at / BLOCK);
            b.when(j.at_most(i) & i.below(columns), || group.at(i, j).set(block.at(at).get()));
        });
        b.barrier();
    });
}
