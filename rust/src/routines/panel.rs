//! What the blocked algorithms share: a few columns in registers, and the update that follows them.

use super::ColumnGroup;
use crate::shader::{Place, Val};

const TILE_COLUMNS: u32 = 16;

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
        let (b, [start, stop]) = (group.b, group.block_steps());
        let (lane, lanes, is_live) = (b.thread(), group.threads, b.bool(true));
        b.when(group.first.equals(0), || {
            let whole = ColumnGroup { column: start, is_live, lane, lanes, ..*group };
            let panel = Self::load(&whole, group.block.width, end);
            panel.take_steps(step);
            panel.store(stop - start);
        });
    }

    /// The loop of [`Self::factor`].
    pub fn take_steps(&self, step: impl Fn(&Self, Val<'a>, &[Val<'a>])) {
        let (width, steps @ [start, _]) = (self.group.block.width, self.group.block_steps());
        self.group.b.count(steps, 1, |k| {
            let is_to_come = |offset| (k + offset).below(start + width).bind("to_come");
            step(self, k, &(0..width).map(is_to_come).collect::<Vec<_>>());
            for (_, cells) in &self.rows {
                let values: Vec<_> = cells.iter().map(|cell| cell.get()).collect();
                let rotated = values.iter().cycle().skip(1);
                cells.iter().zip(rotated).for_each(|(cell, value)| cell.set(*value));
            }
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

/// A workgroup's share of the tiles that cover the elements past the block.
pub struct Tiles<'a> {
    /// How many it has.
    pub turns: Val<'a>,
    first: Val<'a>,
    workgroups: Val<'a>,
    /// The first row and column past the block, and how many tiles lie above each other.
    past: Val<'a>,
    down: Val<'a>,
    size: [u32; 2],
}

impl<'a> Tiles<'a> {
    /// Those above the row `end`, of so many rows and columns.
    pub fn dealt(group: &ColumnGroup<'a>, end: Val<'a>, size: [u32; 2]) -> Self {
        let past = (group.block_start() + group.block.width).bind("past");
        let count = |end: Val<'a>, len: u32| ((end.max(past) - past + (len - 1)) / len).bind("n");
        let (down, across) = (count(end, size[0]), count(group.columns, size[1]));
        let (first, workgroups) =
            ((group.first_thread() / group.threads).bind("tile"), group.workgroups);
        let turns = ((down * across + workgroups - 1 - first) / workgroups).bind("turns");
        Self { turns, first, workgroups, past, down, size }
    }

    /// `body` gets a tile's first row and column.
    pub fn each(&self, body: impl FnOnce([Val<'a>; 2])) {
        let b = self.turns.builder;
        b.count([b.u32(0), self.turns], 1, |turn| {
            let tile = (self.first + turn * self.workgroups).bind("tile");
            let top = (self.past + tile % self.down * self.size[0]).bind("top");
            body([top, (self.past + tile / self.down * self.size[1]).bind("left")]);
        });
    }
}

/// From the elements past the block and above the row `end`, takes the product of the block's columns
/// and rows.
///
/// A workgroup takes a tile of [`TILE_COLUMNS`], with a row for each thread. The block's rows lie in
/// shared memory, and a thread holds its own row of the block's columns.
pub fn subtract_product<'a>(group: &ColumnGroup<'a>, end: Val<'a>) {
    Tiles::dealt(group, end, [group.threads, TILE_COLUMNS])
        .each(|corner| group.b.reusing_shared(|| subtract_in(group, corner, end)));
}

fn subtract_in<'a>(group: &ColumnGroup<'a>, [top, left]: [Val<'a>; 2], end: Val<'a>) {
    let (b, start, width) = (group.b, group.block_start(), group.block.width);
    let element = |i, j: Val<'a>| group.at(i, j.min(group.columns - 1)).get();
    let factors = b.shared(group.zero.ty, width * TILE_COLUMNS);
    b.count([b.thread(), b.u32(width * TILE_COLUMNS)], group.threads, |at| {
        factors.at(at).set(element(start + at % width, left + at / width));
    });
    b.barrier();
    let i = (top + b.thread()).bind("row");
    b.when(i.below(end), || {
        let row: Vec<_> = (0..width).map(|k| element(i, start + k)).collect();
        let olds: Vec<_> = (0..TILE_COLUMNS).map(|offset| element(i, left + offset)).collect();
        for (old, offset) in olds.into_iter().zip(0..) {
            let factor = |k: u32| factors.at(b.u32(offset * width + k)).get();
            let terms = row.iter().zip(0..).map(|(x, k)| *x * factor(k));
            let (new, j) = (terms.fold(old, |rest, term| rest - term).bind("v"), left + offset);
            b.when(j.below(group.columns), || group.at(i, j).set(new));
        }
    });
    b.barrier();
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
