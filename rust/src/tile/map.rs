//! Tiles in registers, and the scalar program over them: the prologue that loads an operand, and the
//! epilogue that stores a result.

use std::rc::Rc;

use super::layout::run_along;
use super::range::Axis;
use super::{Block, COLUMNS, Layout, Range, Workgroup};
use crate::access::{Point, Write, scalar};
use crate::ir::{Dim, Family, Index, Store, Type, ValueId};
use crate::problem::{PaddedLoad, Vector, WIDTH};
use crate::shader::Val;

/// The points whose loads a thread starts at once, unless a row has more.
const LOADS_IN_FLIGHT: usize = 8;

/// A value at each point of a block.
#[derive(Clone)]
pub struct Tile<'a> {
    pub block: Block<'a>,
    pub layout: Layout,
    /// This thread's elements, row by row.
    pub values: Vec<Val<'a>>,
}

/// Tiles that the scalar program reads as these values. One of a single column serves every column.
pub type Inputs<'a, 't> = &'t [(ValueId, Tile<'a>)];

/// A side of a tile, along which a thread computes several neighbours at once.
pub(super) type Vectorized = Option<(usize, Rc<Vector>)>;

impl<'a> Tile<'a> {
    pub fn from_fn(
        block: Block<'a>,
        layout: Layout,
        element: impl FnMut([usize; 2]) -> Val<'a>,
    ) -> Self {
        Self { block, values: layout.positions([1, 1]).map(element).collect(), layout }
    }

    /// The element at these positions in the layout's offsets.
    pub fn get(&self, [row, column]: [usize; 2]) -> Val<'a> {
        let columns = self.layout.offsets[COLUMNS].len();
        self.values[row * columns + column % columns]
    }

    fn set(&mut self, positions: impl Iterator<Item = [usize; 2]>, values: Vec<Val<'a>>) {
        let columns = self.layout.offsets[COLUMNS].len();
        for ([row, column], value) in positions.zip(values) {
            self.values[row * columns + column] = value;
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &[Val<'a>]> {
        self.values.chunks(self.layout.offsets[COLUMNS].len())
    }

    /// A function of each element and of the row that it is in.
    pub fn map(&self, mut new: impl FnMut(Val<'a>, usize) -> Val<'a>) -> Self {
        Self::from_fn(self.block, self.layout.clone(), |at| new(self.get(at), at[0]).bind("v"))
    }

    /// The product of each element with that of a tile in the same layout.
    pub fn times(&self, other: &Self) -> Self {
        Self::from_fn(self.block, self.layout.clone(), |at| {
            (self.get(at) * other.get(at)).bind("v")
        })
    }

    /// The tile that `route` makes of it, which takes elements `of` any type one word at a time.
    pub(super) fn moved_as_words(&self, of: Type, route: impl Fn(&Self) -> Self) -> Self {
        let bits = self.map(|value, _| scalar::encode(of.dtype(), value));
        let words = (0..bits.values[0].ty.width()).map(|n| route(&bits.map(|it, _| it.part(n))));
        let words: Vec<_> = words.collect();
        Self::from_fn(words[0].block, words[0].layout.clone(), |at| {
            let parts: Vec<_> = words.iter().map(|tile| tile.get(at)).collect();
            scalar::decode(of.dtype(), Val::vector(&parts)).bind("v")
        })
    }

    /// The coordinate along `side` of this thread's elements at `position`, before any clamp.
    pub fn coordinate(&self, side: usize, position: usize) -> Val<'a> {
        let start = self.block[side].start;
        (start + self.layout.origin(side, start.builder.thread())).bind("n")
            + self.layout.offsets[side][position]
    }

    /// Whether those elements lie before the end of the axis.
    pub fn in_bounds(&self, side: usize, position: usize) -> Val<'a> {
        let (range, layout) = (self.block[side], &self.layout);
        // Neighbours that share their fate share one condition.
        let shares = range.extent.has_factor(WIDTH) && layout.is_aligned(side, WIDTH);
        let width = if shares { WIDTH } else { 1 };
        clamp(range, layout, side, layout.offsets[side][position] / width * width, width)[1]
            .bind("real")
    }

    /// With `outside` in place of the elements that lie past the end along `side`.
    pub fn filled(&self, side: usize, outside: Val<'a>) -> Self {
        let element =
            |at: [usize; 2]| self.in_bounds(side, at[side]).select(self.get(at), outside).bind("v");
        Self::from_fn(self.block, self.layout.clone(), element)
    }
}

fn clamp<'a>(
    range: Range<'a>,
    layout: &Layout,
    side: usize,
    offset: u32,
    width: u32,
) -> [Val<'a>; 2] {
    let origin = layout.origin(side, range.start.builder.thread());
    range.clamp((origin, layout.farthest_origin(side)), offset, width)
}

impl<'a> Workgroup<'a> {
    /// `value` at each point of `block`.
    pub fn load(&self, value: ValueId, block: Block<'a>, layout: &Layout) -> Tile<'a> {
        self.map(&[value], block, layout, &[]).swap_remove(0)
    }

    /// Likewise for a padded load, with one test for each element or each vector.
    pub(super) fn load_padded(
        &self,
        load: &PaddedLoad,
        block: Block<'a>,
        layout: &Layout,
        vectorized: Vectorized,
    ) -> Tile<'a> {
        let mut tile = Tile::from_fn(block, layout.clone(), |_| self.b.u32(0));
        for at in layout.positions(group(&vectorized)) {
            let (point, _) = self.locate(block, layout, at, vectorized.clone());
            tile.set(neighbours(at, &vectorized), self.padded(load, &point));
        }
        tile
    }

    /// Starts the loads among `roots` now. A later [`Self::map`] of the same points finds them bound.
    pub fn prefetch(&self, roots: &[ValueId], block: Block<'a>, layout: &Layout) {
        self.map(roots, block, layout, &[]);
    }

    /// Each of `roots` at each point of `block`. The `inputs` have the same layout.
    pub fn map(
        &self,
        roots: &[ValueId],
        block: Block<'a>,
        layout: &Layout,
        inputs: Inputs<'a, '_>,
    ) -> Vec<Tile<'a>> {
        let indices: Vec<_> = roots.iter().flat_map(|id| self.problem.loads_behind(*id)).collect();
        let vectorized = self.vectorize(block, layout, &indices);
        let blank = Tile::from_fn(block, layout.clone(), |_| self.b.u32(0));
        let mut tiles = vec![blank; roots.len()];
        for at in layout.positions(group(&vectorized)) {
            let (point, _) = self.point_with(inputs, block, layout, at, &vectorized);
            for (tile, values) in tiles.iter_mut().zip(self.values(roots, &point)) {
                tile.set(neighbours(at, &vectorized), values);
            }
        }
        tiles
    }

    /// Runs all stores on the workgroup's tile.
    pub fn epilogue(&self, layout: &Layout, results: Inputs<'a, '_>) {
        self.store(&self.problem.stores.iter().collect::<Vec<_>>(), self.tile, layout, results);
    }

    /// Runs `stores` at each real point of `block`. The `inputs` have the same layout.
    pub fn store(
        &self,
        stores: &[&Store<Dim>],
        block: Block<'a>,
        layout: &Layout,
        inputs: Inputs<'a, '_>,
    ) {
        let loads = stores.iter().flat_map(|store| store.arguments());
        let loads = loads.flat_map(|id| self.problem.loads_behind(id));
        let indices: Vec<_> = stores.iter().map(|store| &store.index).chain(loads).collect();
        let may_store =
            |side: usize| side == COLUMNS || matches!(block[side].extent.axis, Axis::Neighbours(_));
        let vectorized =
            self.vectorize(block, layout, &indices).filter(|(side, _)| may_store(*side));
        let live = self.live & layout.is_first_replica(self.b.thread());
        let positions: Vec<_> = layout.positions(group(&vectorized)).collect();
        // All loads of a batch start before its first write, which might otherwise hold them up.
        let in_row = positions.iter().take_while(|at| at[0] == 0).count();
        for batch in positions.chunks(in_row.max(LOADS_IN_FLIGHT)) {
            let writes = batch.iter().flat_map(|at| {
                let (point, [down, across]) =
                    self.point_with(inputs, block, layout, *at, &vectorized);
                self.stores(stores, &point, live & down & across)
            });
            writes.collect::<Vec<_>>().into_iter().for_each(Write::commit);
        }
    }

    /// The axis whose coordinate changes from one point of `range` to the next.
    pub(super) fn fastest_axis(&self, range: Range) -> Option<usize> {
        match range.extent.axis {
            Axis::One(axis) | Axis::Neighbours(axis) => Some(axis),
            Axis::Outer => self.problem.outer_axes().pop(),
            Axis::Unit => None,
        }
    }

    pub(super) fn vectorize(
        &self,
        block: Block,
        layout: &Layout,
        indices: &[&Index<Dim>],
    ) -> Vectorized {
        [1, 0].into_iter().filter(|side| layout.has_runs(*side, 2)).find_map(|side| {
            let axis = self.fastest_axis(block[side])?;
            let vector = match layout.has_runs(side, WIDTH) {
                true => Vector::useful(axis, self.problem, indices.iter().copied()),
                // A lane's scores lie in pairs.
                false if self.problem.family == Family::Attention => {
                    Vector::of_width(2, axis, self.problem, indices.iter().copied())
                }
                false => Vector::of_pairs(axis, self.problem),
            };
            Some((side, Rc::new(vector?)))
        })
    }

    fn point_with(
        &self,
        inputs: Inputs<'a, '_>,
        block: Block<'a>,
        layout: &Layout,
        at: [usize; 2],
        vectorized: &Vectorized,
    ) -> (Point<'a>, [Val<'a>; 2]) {
        let (mut point, in_bounds) = self.locate(block, layout, at, vectorized.clone());
        for (id, tile) in inputs {
            point.given.insert(*id, neighbours(at, vectorized).map(|at| tile.get(at)).collect());
        }
        (point, in_bounds)
    }

    /// The point of this thread's element at these positions, and whether it is real on each side.
    pub(super) fn locate(
        &self,
        block: Block<'a>,
        layout: &Layout,
        at: [usize; 2],
        vectorized: Vectorized,
    ) -> (Point<'a>, [Val<'a>; 2]) {
        let (mut point, widths) = (self.point.clone(), group(&vectorized));
        point.vector = vectorized.map(|(_, vector)| vector);
        let in_bounds = [0, 1].map(|side| {
            let offset = layout.offsets[side][at[side]];
            let [local, in_bounds] = clamp(block[side], layout, side, offset, widths[side]);
            match block[side].extent.axis {
                Axis::One(axis) => {
                    point.coordinates[axis] =
                        (local + self.b.size(self.problem.axes[axis].start)).bind("n");
                }
                Axis::Outer => {
                    self.unflatten(local.bind("n"), &self.problem.outer_axes(), &mut point)
                }
                Axis::Neighbours(axis) => {
                    point.coordinates[axis] = point.coordinates[axis] + offset
                }
                Axis::Unit => {}
            }
            in_bounds
        });
        (point, in_bounds)
    }
}

/// The shape of the neighbours that a thread computes at once.
fn group(vectorized: &Vectorized) -> [u32; 2] {
    vectorized.as_ref().map_or([1, 1], |(side, vector)| run_along(*side, vector.width))
}

fn neighbours(
    [row, column]: [usize; 2],
    vectorized: &Vectorized,
) -> impl Iterator<Item = [usize; 2]> + use<> {
    Layout::patch(group(vectorized))
        .positions([1, 1])
        .map(move |[down, across]| [row + down, column + across])
}
