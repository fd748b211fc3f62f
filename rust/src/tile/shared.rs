//! Tiles in shared memory, through which threads pass each other elements.

use super::layout::run_along;
use super::{Block, COLUMNS, Layout, ROWS, Tile, Workgroup};
use crate::problem::{PACKED, WIDTH};
use crate::shader::{Place, Scalar, SharedArray, Ty, Val};

/// Each line is longer by this much, which keeps lines out of each other's banks.
const PADDING_BYTES: u32 = 16;
/// The banks of shared memory, each one float wide.
pub(super) const BANKS: u32 = 32;

#[derive(Clone, Copy)]
pub struct SharedTile<'a> {
    pub(super) array: SharedArray<'a>,
    /// Where in the array it begins.
    pub(super) first: Val<'a>,
    /// The side along which memory runs.
    pub(super) fast: usize,
    /// Items of the array from one line to the next.
    pub(super) pitch: u32,
    /// Further items after every [`WIDTH`] lines.
    pub(super) skew: u32,
    /// Its elements in one of those items.
    pub(super) per_item: u32,
}

/// The bytes in a padded line of `len` elements.
fn line_bytes(len: u32, of: Scalar) -> u32 {
    (len * Ty::Scalar(of).bytes()).next_multiple_of(PADDING_BYTES) + PADDING_BYTES
}

impl<'a> SharedTile<'a> {
    pub fn bytes(shape: [u32; 2], fast: usize, of: Scalar) -> u32 {
        shape[1 - fast] * line_bytes(shape[fast], of)
    }

    /// The same memory, from `by` elements further along `side` on. Along the fast side that must be
    /// a whole number of items.
    pub fn moved(self, side: usize, by: Val<'a>) -> Self {
        let items = if side == self.fast { by / self.per_item } else { self.lines(by) };
        Self { first: (self.first + items).bind("n"), ..self }
    }

    /// The same elements, with rows for columns.
    pub fn transposed(self) -> Self {
        Self { fast: 1 - self.fast, ..self }
    }

    /// One of several tiles for `block` that lie one after the other.
    pub fn plane(self, block: Block<'a>, number: u32) -> Self {
        self.moved(1 - self.fast, self.first.builder.u32(number * block[1 - self.fast].len))
    }

    /// An element of `tile` may be a vector of words, which hold eight halves along the fast side.
    pub fn write(self, tile: &Tile<'a>) {
        let (item, layout) = (self.array.element(), &tile.layout);
        let width = self.vector_width(layout);
        for at in layout.positions(run_along(self.fast, width)) {
            let first = tile.get(at);
            if first.ty == Ty::WORDS && item == Ty::WORDS {
                self.place(layout, at, 0, true).set(first);
                continue;
            }
            if first.ty == Ty::WORDS {
                for (half, words) in [(0, "xy"), (WIDTH, "zw")] {
                    let halves = first.swizzle(words).bitcast(Ty::Vector(item.scalar(), WIDTH));
                    let items = if item == halves.ty {
                        vec![halves]
                    } else {
                        halves.bind("halves").parts()
                    };
                    for (further, each) in (half..).zip(items) {
                        self.place(layout, at, further, true).set(each);
                    }
                }
                continue;
            }
            let parts: Vec<_> = (0..width).map(|n| tile.get(self.neighbour(at, n))).collect();
            let value = Val::vector(&parts).convert(Ty::of_width(item.scalar(), width));
            self.place(layout, at, 0, width > 1).set(value);
        }
    }

    /// Its elements, which stand for those of `block`.
    pub fn read(self, block: Block<'a>, layout: &Layout) -> Tile<'a> {
        let (width, columns) = (self.vector_width(layout), layout.offsets[COLUMNS].len());
        let mut tile = Tile::from_fn(block, layout.clone(), |_| self.first);
        for at in layout.positions(run_along(self.fast, width)) {
            for (n, part) in (0..).zip(self.place(layout, at, 0, width > 1).get().parts()) {
                let [row, column] = self.neighbour(at, n);
                tile.values[row * columns + column] = part;
            }
        }
        tile
    }

    /// The items in so many lines.
    fn lines(self, count: Val<'a>) -> Val<'a> {
        let plain = count * self.pitch;
        if self.skew == 0 { plain } else { plain + count / WIDTH * self.skew }
    }

    fn vector_width(self, layout: &Layout) -> u32 {
        if layout.has_runs(self.fast, WIDTH) { self.array.element().width() } else { 1 }
    }

    fn neighbour(self, mut at: [usize; 2], distance: u32) -> [usize; 2] {
        at[self.fast] += distance as usize;
        at
    }

    /// The element that lies `further` along the line than a thread's own, or its whole item.
    fn place(self, layout: &Layout, at: [usize; 2], further: u32, is_whole: bool) -> Place<'a> {
        let (b, width) = (self.first.builder, self.per_item);
        let [line, mut origin] =
            [1 - self.fast, self.fast].map(|side| layout.origin(side, b.thread()));
        let mut along = layout.offsets[self.fast][at[self.fast]] + further;
        let is_aligned = layout.is_aligned(self.fast, width);
        if !is_aligned {
            (origin, along) = (origin + along % width, along - along % width);
        }
        // One base for all of a thread's elements leaves each access a constant offset.
        let base = (self.first + self.lines(line) + origin / width).bind("n");
        let down = layout.offsets[1 - self.fast][at[1 - self.fast]];
        let item =
            self.array.at(base + (down * self.pitch + down / WIDTH * self.skew + along / width));
        if is_whole {
            item
        } else {
            item.part(if is_aligned { b.u32(along % width) } else { origin % width })
        }
    }
}

impl<'a> Workgroup<'a> {
    /// Room for a tile, in an array of `item`s. Words hold halves.
    pub fn shared_tile(&self, shape: [u32; 2], fast: usize, item: Ty) -> SharedTile<'a> {
        let (of, per_item) =
            if item == Ty::WORDS { (Scalar::F16, PACKED) } else { (item.scalar(), item.width()) };
        let pitch = line_bytes(shape[fast], of) / item.bytes();
        SharedTile {
            array: self.b.shared(item, shape[1 - fast] * pitch),
            first: self.b.u32(0),
            fast,
            pitch,
            skew: 0,
            per_item,
        }
    }

    /// Room for floats that run down the rows, where `lanes` neighbouring threads each write a vector
    /// along one row. The skew gives each of them banks of its own, and takes the padding's place.
    pub fn skewed_tile(&self, [rows, columns]: [u32; 2], item: Ty, lanes: u32) -> SharedTile<'a> {
        let per_item = item.width();
        let [pitch, skew] =
            [rows.next_multiple_of(WIDTH), BANKS / lanes.max(2)].map(|floats| floats / per_item);
        SharedTile {
            array: self.b.shared(item, columns * pitch + columns / WIDTH * skew),
            first: self.b.u32(0),
            fast: ROWS,
            pitch,
            skew,
            per_item,
        }
    }

    /// The item of a shared array of floats. Vectors read faster, but unless all writes to them are
    /// `whole`, they need a target on which writing one component leaves the others alone.
    pub fn shared_floats(&self, are_writes_whole: bool) -> Ty {
        let has_vectors = are_writes_whole || self.b.target.component_stores;
        Ty::of_width(Scalar::F32, if has_vectors { WIDTH } else { 1 })
    }

    /// A tile of floats in another layout.
    pub fn convert(&self, tile: Tile<'a>, layout: &Layout) -> Tile<'a> {
        if tile.layout == *layout {
            return tile;
        }
        let shape = tile.block.map(|range| range.len);
        self.b.reusing_shared(|| {
            let shared = self.shared_tile(
                shape,
                usize::from(shape[1] > shape[0]),
                self.shared_floats(false),
            );
            shared.write(&tile);
            self.b.barrier();
            let converted = shared.read(tile.block, layout);
            self.b.barrier();
            converted
        })
    }
}
