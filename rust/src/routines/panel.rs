//! What the blocked algorithms share: a few columns in registers, and the update that follows them.

use super::ColumnGroup;
use crate::shader::{Place, Val};

/// The rows from a block's first step on, of some neighbouring columns. Each lane holds the rows
/// that [`ColumnGroup::each_row`] would give it, and zeros past the last.
pub struct Panel<'a> {
    pub group: ColumnGroup<'a>,
    end: Val<'a>,
    /// Each row's number and its elements.
    pub rows: Vec<(Val<'a>, Vec<Place<'a>>)>,
}

impl<'a> Panel<'a> {
    /// So many columns, from the column group's own on, and above the row `end`.
    pub fn load(group: &ColumnGroup<'a>, width: u32, end: Val<'a>) -> Self {
        let row = |number: u32| {
            let i = (group.block_start() + group.lane + number * group.lanes).bind("row");
            let cell = |offset: u32| {
                let j = (group.column + offset).min(group.columns - 1);
                let value = group.at(i.min(end - 1), j).get();
                group.b.var("cell", i.below(end).select(value, group.zero))
            };
            (i, (0..width).map(cell).collect())
        };
        let rows = (0..group.block.height.div_ceil(group.lanes)).map(row).collect();
        Self { group: *group, end, rows }
    }

    /// Stores the columns, which have been rotated to the left so many times.
    pub fn store(&self, rotations: Val<'a>) {
        let group = &self.group;
        for (i, cells) in &self.rows {
            for (cell, offset) in cells.iter().zip(0..) {
                let j = (group.column + (rotations + offset) % cells.len() as u32).bind("column");
                let exists = group.is_live & i.below(self.end) & j.below(group.columns);
                group.b.when(exists, || group.at(*i, j).set(cell.get()));
            }
        }
    }

    /// Has one workgroup take the block's steps on the block's own columns.
    ///
    /// The columns rotate, so that `step` always finds its own first. It also learns of each column
    /// whether that is still to come.
    pub fn factor(
        group: &ColumnGroup<'a>,
        end: Val<'a>,
        step: impl Fn(&Self, Val<'a>, &[Val<'a>]),
    ) {
        let (b, width, steps @ [start, stop]) = (group.b, group.block.width, group.block_steps());
        let (lane, lanes, is_live) = (b.thread(), group.threads, b.bool(true));
        b.when(group.first.equals(0), || {
            let whole = ColumnGroup { column: start, is_live, lane, lanes, ..*group };
            let panel = Self::load(&whole, width, end);
            b.count(steps, 1, |k| {
                let is_to_come = |offset| (k + offset).below(start + width).bind("to_come");
                step(&panel, k, &(0..width).map(is_to_come).collect::<Vec<_>>());
                for (_, cells) in &panel.rows {
                    let values: Vec<_> = cells.iter().map(|cell| cell.get()).collect();
                    let rotated = values.iter().cycle().skip(1);
                    cells.iter().zip(rotated).for_each(|(cell, value)| cell.set(*value));
                }
            });
            panel.store(stop - start);
        });
    }

    /// As [`ColumnGroup::fold`], over the numbers and the elements of the rows.
    pub fn fold<const N: usize>(
        &self,
        terms: impl Fn(Val<'a>, &[Place<'a>]) -> [Val<'a>; N],
        merge: impl Fn([Val<'a>; N], [Val<'a>; N]) -> [Val<'a>; N],
    ) -> [Val<'a>; N] {
        let bound = |values: [Val<'a>; N]| values.map(|value| value.bind("v"));
        let own = self.rows.iter().map(|(i, cells)| bound(terms(*i, cells)));
        let own = own.reduce(|all, each| bound(merge(all, each))).expect("a lane has a row");
        self.group.across_lanes(own, merge)
    }
}

/// From `rows` of each column past the block, takes the block's columns times the column's own
/// elements in the block's rows.
pub fn subtract_product<'a>(group: &ColumnGroup<'a>, rows: [Val<'a>; 2]) {
    let (start, width) = (group.block_start(), group.block.width);
    let is_past = (start + width).at_most(group.column) & rows[0].below(rows[1]);
    group.b.when(group.is_live & is_past, || {
        let factors: Vec<_> = (0..width).map(|k| group.own(start + k).get()).collect();
        group.each_row(rows, |i| {
            let terms = factors.iter().zip(0..).map(|(x, k)| group.at(i, start + k).get() * *x);
            group.own(i).set(terms.fold(group.own(i).get(), |rest, term| rest - term));
        });
    });
}

/// Solves a lower triangle with ones on its diagonal, from its elements and the right-hand side's.
pub fn substituted<'a>(
    size: u32,
    triangle: impl Fn(u32, u32) -> Val<'a>,
    side: impl Fn(u32) -> Val<'a>,
) -> Vec<Val<'a>> {
    let mut solved: Vec<Val> = Vec::new();
    for i in 0..size {
        let known = solved.iter().zip(0..).map(|(x, k)| *x * triangle(i, k));
        solved.push(known.fold(side(i), |rest, term| rest - term).bind("v"));
    }
    solved
}
