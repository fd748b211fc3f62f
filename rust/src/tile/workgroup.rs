//! A workgroup's place in its problem.

use std::ops::Deref;

use super::range::Axis;
use super::{Block, Extent, Layout, Range};
use crate::access::{Evaluator, Point};
use crate::ir::{COLUMN, Dim, ROW, ValueId};
use crate::problem::{Problem, WIDTH};
use crate::shader::{Builder, Val};

/// Workgroups run down so many rows of tiles before they move right, so that those which run
/// together share their operands in the cache.
const SWIZZLE: u32 = 8;

/// How a schedule divides its problem among workgroups.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub threads: u32,
    pub grid: Grid,
}

#[derive(Clone, Copy, Debug)]
pub enum Grid {
    /// So many points of the flattened outer axes each.
    Flat(u32),
    /// A tile of rows and columns each, for every batch.
    Swizzled([u32; 2]),
    /// The same with the last rows first, since under a causal mask they take longest.
    LastRowsFirst([u32; 2]),
}

impl Grid {
    pub fn workgroups(self, problem: &Problem) -> Dim {
        match self {
            Self::Flat(points) => problem.rows().div_ceil(points),
            Self::Swizzled(tile) | Self::LastRowsFirst(tile) => {
                let [batches, down, across] = tile_counts(problem, tile);
                batches * down * across
            }
        }
    }
}

fn batch_axes(problem: &Problem) -> Vec<usize> {
    problem.outer_axes().into_iter().filter(|axis| ![ROW, COLUMN].contains(axis)).collect()
}

/// The batches, and the tiles down and across each.
fn tile_counts(problem: &Problem, [rows, columns]: [u32; 2]) -> [Dim; 3] {
    let len = |axis: usize| problem.axes[axis].len;
    let batches = batch_axes(problem).into_iter().fold(Dim::ONE, |all, axis| all * len(axis));
    [batches, len(ROW).div_ceil(rows), len(COLUMN).div_ceil(columns)]
}

#[derive(Clone)]
pub struct Workgroup<'a> {
    evaluator: &'a Evaluator<'a>,
    pub threads: u32,
    /// The block that the grid gave it. That of a flat grid is a single row.
    pub tile: Block<'a>,
    /// The coordinates and values that hold for all tiles.
    pub(super) point: Point<'a>,
    /// Whether this thread may store.
    pub(super) live: Val<'a>,
}

impl<'a> Deref for Workgroup<'a> {
    type Target = Evaluator<'a>;
    fn deref(&self) -> &Evaluator<'a> {
        self.evaluator
    }
}

impl<'a> Workgroup<'a> {
    /// The workgroup with this `number` in the grid.
    pub fn new(
        evaluator: &'a Evaluator<'a>,
        Launch { threads, grid }: Launch,
        number: Val<'a>,
    ) -> Self {
        let (b, problem) = (evaluator.b, evaluator.problem);
        let unit = unit(b);
        let mut g = Self {
            evaluator,
            threads,
            tile: [unit; 2],
            point: evaluator.origin(),
            live: b.bool(true),
        };
        let shape = match grid {
            Grid::Flat(points) => {
                g.tile[1] =
                    Extent::whole(b, Axis::Outer, problem.rows()).range(number * points, points);
                return g;
            }
            Grid::Swizzled(shape) | Grid::LastRowsFirst(shape) => shape,
        };
        let [batches, down, across] = tile_counts(problem, shape);
        let [batch, row, column] = if let Grid::LastRowsFirst(_) = grid {
            let (level, across) = (b.size(batches * across), b.size(across));
            [number % level / across, b.size(down - Dim::ONE) - number / level, number % across]
        } else {
            let (per_batch, across) = (b.size(down * across), b.size(across));
            let in_batch = (number % per_batch).bind("n");
            let top = (in_batch / (across * SWIZZLE) * SWIZZLE).bind("top");
            let height = (b.size(down) - top).min(SWIZZLE).bind("height");
            let in_swizzle = (in_batch - top * across).bind("n");
            [number / per_batch, top + in_swizzle % height, in_swizzle / height]
        };
        evaluator.unflatten(batch.bind("batch"), &batch_axes(problem), &mut g.point);
        g.tile = [(ROW, row, down), (COLUMN, column, across)].map(|(axis, number, count)| {
            let len = shape[axis - ROW];
            g.extent(axis).range(if count.is(1) { b.u32(0) } else { number * len }, len)
        });
        g
    }

    /// The part of `axis` that is this workgroup's, or in [`Self::in_own_row`] this thread's.
    pub fn extent(&self, axis: usize) -> Extent<'a> {
        let all = Extent::whole(self.b, Axis::One(axis), self.problem.axes[axis].len);
        let segments = self.problem.segments.filter(|_| self.problem.inner == Some(axis));
        segments.map_or(all, |each| all.segment(self.point.coordinates[each.axis], each.len))
    }

    /// The side of a tile along which nothing varies.
    pub fn unit(&self) -> Range<'a> {
        unit(self.b)
    }

    /// For a flat grid, and a `layout` that gives each thread one row: a workgroup in which every
    /// thread stands at its own. The rows of its tiles are then [`Self::unit`].
    pub fn in_own_row(&self, layout: &Layout) -> Self {
        let (point, in_bounds) =
            self.locate([self.tile[1], self.unit()], &layout.of_rows(), [0, 0], None);
        Self { point, live: in_bounds[0].bind("live"), ..self.clone() }
    }

    /// Likewise for a `layout` that gives each thread a vector of rows. Those are the range.
    pub fn in_own_rows(&self, layout: &Layout) -> (Self, Range<'a>) {
        let (block, of_rows) = ([self.tile[1], self.unit()], layout.of_rows());
        let indices: Vec<_> = self.problem.accesses().map(|(_, index)| index).collect();
        let vectorized = self.vectorize(block, &of_rows, &indices);
        let axis = Axis::Neighbours(vectorized.as_ref().expect("the rows have vectors").1.axis);
        let (point, in_bounds) = self.locate(block, &of_rows, [0, 0], vectorized);
        let (point, live) = (Point { vector: None, ..point }, in_bounds[0].bind("live"));
        let rows =
            Extent::whole(self.b, axis, Dim::fixed(WIDTH.into())).range(self.b.u32(0), WIDTH);
        (Self { point, live, ..self.clone() }, rows)
    }

    /// The same, with a value that every later tile reads as `id`.
    pub fn given(mut self, id: ValueId, value: Val<'a>) -> Self {
        self.point.given.insert(id, vec![value]);
        self
    }

    /// The same, with what `roots` need and is constant along `axis` computed now. What is `known`
    /// comes from elsewhere.
    pub fn hoisting(&self, roots: &[ValueId], axis: usize, known: Option<ValueId>) -> Self {
        let fixed = self.problem.constants_along(axis, roots, known);
        let mut g = self.clone();
        g.point.given.extend(fixed.iter().copied().zip(self.values(&fixed, &self.point)));
        g
    }

    /// The same, storing only where `condition` holds.
    pub fn only_if(&self, condition: Val<'a>) -> Self {
        Self { live: self.live & condition, ..self.clone() }
    }
}

fn unit(b: &Builder) -> Range<'_> {
    Extent::whole(b, Axis::Unit, Dim::ONE).range(b.u32(0), 1)
}
