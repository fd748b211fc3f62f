//! Transposes a tile through shared memory, so that threads which lay along one axis lie along the other.

use super::{Layout, Tile, Workgroup};
use crate::ir::ValueId;
use crate::shader::Ty;

/// The shared memory that it takes for a tile of this shape, whichever way it turns.
pub fn turning_bytes([rows, columns]: [u32; 2]) -> u32 {
    4 * (rows * columns + rows.max(columns))
}

impl<'a> Workgroup<'a> {
    /// A tile of `value`, with its rows as the columns of `layout`.
    pub fn turn(&self, tile: &Tile<'a>, value: ValueId, layout: &Layout) -> Tile<'a> {
        let (b, [rows, columns]) = (self.b, tile.block);
        // An odd pitch spreads a column over all banks.
        let pitch = columns.len + 1;
        b.reusing_shared(|| {
            let shared = b.shared(Ty::U32, rows.len * pitch);
            let place = |layout: &Layout, strides: [u32; 2], at: [usize; 2]| {
                let [down, across] =
                    [0, 1].map(|side| layout.origin(side, b.thread()) * strides[side]);
                let offset: u32 =
                    (0..2).map(|side| layout.offsets[side][at[side]] * strides[side]).sum();
                shared.at((down + across).bind("n") + offset)
            };
            tile.moved_as_words(self.types[value], |words| {
                for at in words.layout.positions([1, 1]) {
                    place(&words.layout, [pitch, 1], at).set(words.get(at));
                }
                b.barrier();
                let turned = Tile::from_fn([columns, rows], layout.clone(), |at| {
                    place(layout, [1, pitch], at).get()
                });
                b.barrier();
                turned
            })
        })
    }
}
