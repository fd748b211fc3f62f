//! Right-looking LU with partial pivoting, and the row swaps that go with it.
//!
//! One more row lies below the matrix. It gets the row that each step swapped with its own.

use super::batched::{Batched, line};
use super::panel::{Panel, substituted, subtract_product};
use super::real::Real;
use super::{Algorithm, Blocked, ColumnGroup, Columns};
use crate::ir::Dim;
use crate::shader::{Place, Ty, Val};

pub const PIVOTED: Algorithm = Algorithm {
    phases: &[|group| pivot(group, true), eliminate],
    passes: |_| 3.0,
    blocked: Some(Blocked {
        phases: &[factor_panel, finish_rows, update_rest],
        holds_panel: true,
        is_tiled: true,
    }),
    batched: Some(Batched { phases: &[in_registers], spare_rows: 1 }),
    ..Algorithm::PLAIN
};

pub const UNPIVOTED: Algorithm = Algorithm {
    phases: &[|group| pivot(group, false), eliminate],
    blocked: None,
    batched: None,
    ..PIVOTED
};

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
            [pivot_size(x), group.as_real(i), x, i.equals(k).select(x, zero)]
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

/// What is not finite wins, so that it shows in the result.
fn pivot_size(x: Val) -> Val {
    x.is_finite().select(x.abs(), x.constant(f64::INFINITY))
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

/// The rows stay in their lanes, and only swap their numbers.
fn in_registers(group: &ColumnGroup) {
    let (b, m, zero, width) = (group.b, group.rows_without(1), group.zero, group.block.width);
    // The pivot's row passes through shared memory in vectors of 16 bytes.
    let run = 16 / zero.ty.bytes();
    let upper = line(group, Ty::of_width(zero.ty.scalar(), run), width.div_ceil(run) | 1);
    let sizes = line(group, zero.ty, group.lanes);
    let (mut panel, number) = (Panel::load(group, width, m), b.var("number", group.lane));
    panel.take_steps(|panel, k, is_to_come| {
        let (i, cells) = (number.get(), &panel.rows[0].1);
        let (own, nothing) = (cells[0].get(), zero.constant(-1.0));
        sizes(i).set((k.at_most(i) & i.below(m)).select(pivot_size(own), nothing));
        b.barrier();
        let (mut largest, mut p) = (nothing, k);
        for row in (0..group.lanes).map(|row| b.u32(row)) {
            let size = sizes(row).get();
            let wins = largest.below(size).bind("wins");
            (largest, p) = (wins.select(size, largest).bind("v"), wins.select(row, p).bind("n"));
        }
        let runs = || (0..width.div_ceil(run)).map(|at| (at * run, upper(b.u32(at))));
        b.when(i.equals(p), || {
            for (first, place) in runs() {
                let parts = (first..first + run).map(|j| cells[j.min(width - 1) as usize].get());
                place.set(Val::vector(&parts.collect::<Vec<_>>()));
            }
        });
        group.once(|| group.at(m, k).set(group.as_real(p)));
        number.set(i.equals(p).select(k, i.equals(k).select(p, i)));
        b.barrier();
        b.when(k.below(number.get()), || {
            let row: Vec<_> = runs().flat_map(|(_, place)| place.get().parts()).collect();
            let multiplier = own.over(row[0].vanishes().select(zero.constant(1.0), row[0]));
            cells[0].set(multiplier);
            for ((cell, x), counts) in cells.iter().zip(row).zip(is_to_come).skip(1) {
                cell.update(|old| counts.select(old - multiplier * x, old));
            }
        });
    });
    panel.rows[0].0 = number.get();
    panel.store(group.steps);
}

fn factor_panel(group: &ColumnGroup) {
    let (b, m, zero, width) = (group.b, group.rows_without(1), group.zero, group.block.width);
    let lines = b.shared(zero.ty, 2 * width);
    Panel::factor(group, m, |panel, k, is_to_come| {
        let candidate = |i, cells: &[_]| {
            let (x, counts) = (Place::get(cells[0]), k.at_most(i) & Val::below(i, m));
            [counts.select(pivot_size(x), zero.constant(-1.0)), group.as_real(i), x, zero]
        };
        let [_, row, pivot, _] = panel.fold(candidate, better);
        panel.group.once(|| group.at(m, k).set(row));

        // The two rows change places through shared memory.
        let swapped = [group.as_number(row), k];
        let line = |side: u32| (0..width).map(move |at| lines.at(b.u32(side * width + at)));
        for is_writing in [true, false] {
            for ((i, cells), side) in panel.rows.iter().flat_map(|row| [(row, 0), (row, 1)]) {
                b.when(i.equals(swapped[side as usize]), || match is_writing {
                    true => line(side).zip(cells).for_each(|(to, from)| to.set(from.get())),
                    false => line(1 - side).zip(cells).for_each(|(from, to)| to.set(from.get())),
                });
            }
            if is_writing {
                b.barrier();
            }
        }

        let upper: Vec<_> = line(0)
            .zip(is_to_come)
            .map(|(x, counts)| counts.select(x.get(), zero).bind("v"))
            .collect();
        let divisor = pivot.vanishes().select(zero.constant(1.0), pivot).bind("v");
        for (i, cells) in &panel.rows {
            b.when(k.below(*i), || {
                let multiplier = cells[0].get().over(divisor);
                cells[0].set(multiplier);
                for (cell, x) in cells.iter().zip(&upper).skip(1) {
                    cell.update(|old| old - multiplier * *x);
                }
            });
        }
    });
}

/// Each thread takes a column outside the panel. It swaps its rows, and solves for those of `U`.
fn finish_rows(group: &ColumnGroup) {
    let (b, m, width) = (group.b, group.rows_without(1), group.block.width);
    let (j, steps @ [start, _]) =
        ((group.first_thread() + b.thread()).bind("column"), group.block_steps());
    let is_past = (start + width).at_most(j) & j.below(group.columns);
    b.when(j.below(start) | is_past, || {
        b.count(steps, 1, |k| {
            swap(group.at(k, j), group.at(group.as_number(group.at(m, k).get()), j))
        });
    });
    b.when(is_past, || {
        let row = |offset: u32| (start + offset).min(m - 1);
        let lower = |i, k| group.at(row(i), start + k).get();
        for (x, i) in substituted(width, lower, |i| group.at(row(i), j).get()).into_iter().zip(0..)
        {
            b.when((start + i).below(m), || group.at(start + i, j).set(x));
        }
    });
}

fn update_rest(group: &ColumnGroup) {
    subtract_product(group, group.rows_without(1));
}

fn swap(one: Place, other: Place) {
    let (first, second) = (one.get(), other.get());
    one.set(second);
    other.set(first);
}

fn swap_rows(group: &ColumnGroup) {
    group.once(|| {
        let row = |side| group.as_number(group.given(group.b.u32(side))).min(group.rows_without(1));
        let [one, other] = [0, 1].map(|side| group.own(row(side).bind("row")));
        swap(one, other);
    });
}
