//! A row that the whole workgroup computes once, and that each of its row groups then reads.

use super::reduce::EXCHANGE_BYTES;
use super::{Block, COLUMNS, Layout, SharedTile, Tile, Workgroup};
use crate::ir::ValueId;
use crate::problem::WIDTH;
use crate::shader::Scalar;

#[derive(Clone, Copy)]
pub struct SharedRow<'a> {
    /// The float that it holds along the inner axis.
    pub value: ValueId,
    tile: SharedTile<'a>,
}

impl<'a> SharedRow<'a> {
    /// Room for a row of fixed length that is written and read in these layouts, if there is any
    /// beside what reductions need.
    pub fn new(g: &Workgroup<'a>, value: ValueId, written: &Layout, read: &Layout) -> Option<Self> {
        let (len, rounds) = (g.problem.row_len(), [written, read].map(|it| it.len(COLUMNS)));
        let spare = g.b.target.workgroup_bytes - EXCHANGE_BYTES;
        let is_short = len.is_fixed() && (1..spare.into()).contains(&len.value);
        // Both go on to the end of their last round, and each round starts a whole vector.
        let room = rounds.map(|round| (len.value as u32).next_multiple_of(round));
        let shape = is_short.then(|| [1, room[0].max(room[1])])?;
        let fits = SharedTile::bytes(shape, COLUMNS, Scalar::F32) <= spare
            && rounds.iter().all(|round| round.is_multiple_of(WIDTH));
        let item = g.shared_floats(written.has_runs(COLUMNS, WIDTH));
        fits.then(|| Self { value, tile: g.shared_tile(shape, COLUMNS, item) })
    }

    /// Computes it, and waits until all threads have.
    pub fn fill(self, g: &Workgroup<'a>, layout: &Layout) {
        g.sweep(g.extent(g.problem.inner_axis()), layout.len(COLUMNS)).each(|range| {
            let part = g.load(self.value, [g.unit(), range], layout);
            self.tile.moved(COLUMNS, range.start).write(&part);
        });
        g.b.barrier();
    }

    /// The same elements for every row of `block`.
    pub fn read(self, block: Block<'a>, layout: &Layout) -> Tile<'a> {
        self.tile.moved(COLUMNS, block[COLUMNS].start).read(block, &layout.of_columns())
    }
}
