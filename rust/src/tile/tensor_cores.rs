//! Matrix multiplication on tensor cores, summed in float32.
//!
//! ```text
//!   ┌───────┬───────┐
//!   │ ▪ ▪   │ ▪ ▪   │   ▪ is a fragment, which a whole subgroup holds. Each subgroup
//!   │ ▪ ▪   │ ▪ ▪   │   takes a block of them, and the workgroup a tile of blocks.
//!   └───────┴───────┘
//! ```
//!
//! Where the driver's layout of a fragment is known, its elements are a tile like any other. Elsewhere
//! fragments are opaque, and each is spilled to shared memory to be read. An opaque fragment may be
//! several of the hardware's matrices, and several smaller subgroups may each hold a copy of it.

use super::stage::Stage;
use super::{Block, COLUMNS, Layout, Mma, Operand, ROWS, SharedTile, Tile, Workgroup};
use crate::ir::ValueId;
use crate::problem::WIDTH;
use crate::shader::{Place, Role, Scalar, Ty, Val};
use crate::target::{FragmentLayout, TensorCores};

#[derive(Clone, Copy, Debug)]
pub struct Fragments {
    pub cores: TensorCores,
    /// What the operands are rounded to.
    pub input: Scalar,
    /// An operand is the sum of so many of those. Two hold 16 bits of a float32.
    pub parts: u32,
    /// Down and across the tile.
    pub subgroups: [u32; 2],
}

impl Fragments {
    pub(super) fn size(self) -> u32 {
        self.cores.fragment
    }

    pub(super) fn are_opaque(self) -> bool {
        self.cores.layouts.is_none()
    }

    /// Whether one product's result can be another's A without leaving its threads.
    pub(super) fn reuses_results(self) -> bool {
        self.cores.layouts.is_some_and(|known| self.lanes(known.a) == self.lanes(known.accumulator))
    }

    pub(super) fn shared_item(self) -> Ty {
        self.item(self.input)
    }

    /// That of a shared array which fragments of this type lie in.
    fn item(self, of: Scalar) -> Ty {
        Ty::of_width(of, if self.cores.needs_scalars { 1 } else { WIDTH })
    }

    /// That of an operand's tile. Like the layouts, words need the SPIR-V route.
    pub(super) fn staged_item(self) -> Ty {
        if self.reuses_results() { Ty::WORDS } else { self.shared_item() }
    }

    fn ty(self, role: Role) -> Ty {
        Ty::Fragment(
            if role == Role::Accumulator { Scalar::F32 } else { self.input },
            self.cores.shape,
            role,
        )
    }

    /// The fragments down and across a subgroup's block.
    fn block(self, shape: [u32; 2]) -> [u32; 2] {
        [0, 1].map(|side| shape[side] / self.subgroups[side] / self.size())
    }

    /// Likewise for the hardware's matrices.
    fn matrices(self, shape: [u32; 2]) -> [u32; 2] {
        [0, 1].map(|side| shape[side] / self.subgroups[side] / self.cores.shape[side])
    }

    /// The K of one of those.
    fn depth(self) -> u32 {
        self.cores.shape[2]
    }

    pub(super) fn registers(self, shape: [u32; 2]) -> (Ty, usize) {
        (self.ty(Role::Accumulator), self.matrices(shape).iter().product::<u32>() as usize)
    }

    /// The layout of a whole tile, from that of one fragment in one subgroup.
    fn tiled(self, fragment: Layout, shape: [u32; 2]) -> Layout {
        let block = fragment.covering(self.block(shape).map(|count| count * self.size()));
        block.spread(COLUMNS, self.subgroups[1]).spread(ROWS, self.subgroups[0])
    }

    pub(super) fn layout(self, shape: [u32; 2]) -> Layout {
        let known = self.cores.layouts.map(|known| self.lanes(known.accumulator));
        self.tiled(known.unwrap_or_else(|| self.spilled()), shape)
    }

    /// The driver's layout of a fragment.
    fn lanes(self, known: FragmentLayout) -> Layout {
        let step = |&[row, column]: &[u8; 2]| {
            Some(if row > 0 { (0, row.into()) } else { (1, column.into()) })
        };
        let offsets = [0, 1].map(|side| {
            let mut all: Vec<u32> = (0..self.cores.elements_per_lane())
                .map(|number| known.position(0, number)[side])
                .collect();
            all.sort_unstable();
            all.dedup();
            all
        });
        Layout {
            bits: known.lanes[..self.cores.subgroup.ilog2() as usize].iter().map(step).collect(),
            offsets,
        }
    }

    /// The driver's number for each of a lane's elements, row by row.
    fn numbers(self, known: FragmentLayout) -> Vec<u32> {
        let mut numbers: Vec<u32> = (0..self.cores.elements_per_lane()).collect();
        numbers.sort_by_key(|number| known.position(0, *number));
        numbers
    }

    /// The layout in which a spilled fragment is read.
    fn spilled(self) -> Layout {
        Layout::coalesced([self.size(); 2], 1, [WIDTH, self.size()], self.cores.subgroup)
    }

    /// The subgroup's matrices of the A (side 0) or the B (side 1), at `k`.
    fn load<'a>(self, shape: [u32; 2], side: usize, tile: SharedTile<'a>, k: u32) -> Vec<Val<'a>> {
        let (b, size) = (tile.first.builder, self.size());
        let whole = Layout::patch([size; 2]).replicated(self.cores.subgroup);
        let corner = tile.moved(ROWS, self.tiled(whole, shape).origin(side, b.thread()));
        let (ty, is_row_major) =
            (self.ty([Role::A, Role::B][side]), (tile.fast == 1) == (side == 0));
        let load = |number: u32| {
            let at = [number * self.cores.shape[side], k];
            let index =
                corner.first + (at[1 - tile.fast] * tile.pitch + at[tile.fast] / tile.per_item);
            tile.array.load_fragment(ty, index, tile.pitch, is_row_major)
        };
        (0..self.matrices(shape)[side]).map(load).collect()
    }

    pub(super) fn hold<'a>(
        self,
        g: &Workgroup<'a>,
        mma: &Mma,
        value: ValueId,
        block: Block<'a>,
    ) -> Operand<'a> {
        g.b.reusing_shared(|| {
            let stage = Stage::new(g, mma, value, block, 1);
            let tile = stage.write(block, stage.fetch(g, block), g.b.u32(0));
            g.b.barrier();
            let steps = (0..block[1].len).step_by(self.depth() as usize);
            let held = steps.map(|k| self.load(mma.shape, 0, tile, k)).collect();
            g.b.barrier();
            Operand::Fragments(held)
        })
    }

    pub(super) fn multiply<'a>(
        self,
        shape: [u32; 2],
        operands: [&Operand<'a>; 2],
        sums: &[Place<'a>],
    ) {
        let Operand::Shared(_, [_, k]) = operands[1] else { unreachable!("a B is always staged") };
        for number in 0..k.len / self.depth() {
            let load = |side: usize, part: u32| match operands[side] {
                Operand::Shared(tile, block) => {
                    self.load(shape, side, tile.plane(*block, part), number * self.depth())
                }
                Operand::Fragments(held) => held[number as usize].clone(),
                _ => unreachable!("its operands are staged, or are fragments"),
            };
            let add = |a: &[Val<'a>], b: &[Val<'a>]| {
                for (a, sums) in a.iter().zip(sums.chunks(b.len())) {
                    b.iter()
                        .zip(sums)
                        .for_each(|(b, sum)| sum.update(|sum| sum.plus_product(*a, *b)));
                }
            };
            let [a, b] = [0, 1].map(|side| load(side, 0));
            add(&a, &b);
            // The product of the two low parts is too small to matter.
            if self.parts > 1 {
                add(&a, &load(1, 1));
                add(&load(0, 1), &b);
            }
        }
    }

    /// A tile from each fragment's elements, which are in the layout `one`.
    fn joined<'a>(self, block: Block<'a>, one: Layout, fragments: &[Vec<Val<'a>>]) -> Tile<'a> {
        let (shape, [rows, columns]) =
            (block.map(|range| range.len), [0, 1].map(|side| one.offsets[side].len()));
        let across = self.block(shape)[1] as usize;
        Tile::from_fn(block, self.tiled(one, shape), |[row, column]| {
            fragments[row / rows * across + column / columns]
                [row % rows * columns + column % columns]
        })
    }

    /// Each fragment's elements from a tile, in the layout `one`.
    fn split<'a>(self, tile: &Tile<'a>, one: &Layout) -> Vec<Vec<Val<'a>>> {
        let corners = tile.layout.positions([0, 1].map(|side| one.offsets[side].len() as u32));
        let elements = |[top, left]: [usize; 2]| {
            one.positions([1, 1])
                .map(|[row, column]| tile.get([top + row, left + column]))
                .collect()
        };
        corners.map(elements).collect()
    }

    /// The accumulator `sums` as a tile. Each fragment whose layout is known is `arranged`.
    pub(super) fn tile<'a>(
        self,
        g: &Workgroup<'a>,
        block: Block<'a>,
        sums: &[Place<'a>],
        arranged: impl Fn(Tile<'a>) -> Tile<'a>,
    ) -> Tile<'a> {
        let Some(known) = self.cores.layouts else { return self.spill(g, block, sums) };
        let numbers = self.numbers(known.accumulator);
        let fragment = |sum: &Place<'a>| {
            let values = numbers.iter().map(|number| sum.element(*number)).collect();
            let Tile { layout, values, .. } =
                arranged(Tile { block, layout: self.lanes(known.accumulator), values });
            (layout, values)
        };
        let (mut layouts, fragments): (Vec<_>, Vec<_>) = sums.iter().map(fragment).unzip();
        self.joined(block, layouts.swap_remove(0), &fragments)
    }

    /// Sets the accumulator `sums` to a tile in its layout.
    pub(super) fn assign<'a>(self, g: &Workgroup<'a>, sums: &[Place<'a>], tile: &Tile<'a>) {
        if let Some(known) = self.cores.layouts {
            return self.set_elements(known.accumulator, sums, tile);
        }
        self.with_spill(g, |spill, layout| {
            let fragments = self.in_spill(tile.block, sums, spill);
            for (matrices, values) in fragments.zip(self.split(tile, layout)) {
                spill.write(&Tile { block: tile.block, layout: layout.clone(), values });
                g.b.barrier();
                for (sum, at) in matrices {
                    let ty = self.ty(Role::Accumulator);
                    sum.set(spill.array.load_fragment(ty, at, spill.pitch, true));
                }
                g.b.barrier();
            }
        });
    }

    fn set_elements<'a>(self, known: FragmentLayout, fragments: &[Place<'a>], tile: &Tile<'a>) {
        for (fragment, values) in fragments.iter().zip(self.split(tile, &self.lanes(known))) {
            self.numbers(known)
                .into_iter()
                .zip(values)
                .for_each(|(number, x)| fragment.set_element(number, x));
        }
    }

    /// Floats that are about to become an operand. Where the driver does not round to bfloat16, as
    /// NVIDIA's does not, they are truncated. That would shrink every sum, so they first grow by
    /// what it takes on average. A number that bfloat16 holds still comes out as it is.
    pub(super) fn before_rounding(self, tile: Tile) -> Tile {
        const GROWTH: f32 = 1.0 + std::f32::consts::LOG2_E / 512.0;
        if self.input != Scalar::Bf16 || self.cores.rounds_bfloat16 {
            return tile;
        }
        tile.map(|x, _| {
            ((x * x.builder.f32(GROWTH)).bitcast(Ty::U32) & 0xffff_0000).bitcast(Ty::F32)
        })
    }

    /// A result as an A, given [`Self::reuses_results`] and one subgroup across.
    pub(super) fn as_operand<'a>(self, g: &Workgroup<'a>, tile: &Tile<'a>) -> Operand<'a> {
        let known = self.cores.layouts.expect("it reuses results");
        let [down, across] =
            self.block(tile.block.map(|range| range.len)).map(|count| count as usize);
        let all: Vec<_> =
            (0..down * across).map(|_| g.b.var("a", g.b.zero(self.ty(Role::A)))).collect();
        self.set_elements(known.a, &all, tile);
        let column =
            |k: usize| all[k..].iter().step_by(across).map(|fragment| fragment.get()).collect();
        Operand::Fragments((0..across).map(column).collect())
    }

    pub(super) fn spill_bytes(self) -> u32 {
        4 * u32::from(self.are_opaque())
            * self.subgroups[0]
            * self.subgroups[1]
            * self.size().pow(2)
    }

    /// The accumulator `sums` as a tile, by way of shared memory.
    fn spill<'a>(self, g: &Workgroup<'a>, block: Block<'a>, sums: &[Place<'a>]) -> Tile<'a> {
        self.with_spill(g, |spill, layout| {
            let elements = |matrices: Vec<(Place<'a>, Val<'a>)>| {
                for (sum, at) in matrices {
                    spill.array.store_fragment(sum.get(), at, spill.pitch);
                }
                g.b.barrier();
                let values = spill.read(block, layout).values;
                g.b.barrier();
                values
            };
            let fragments: Vec<_> = self.in_spill(block, sums, spill).map(elements).collect();
            self.joined(block, self.spilled(), &fragments)
        })
    }

    /// For each fragment of the accumulator `sums`: its matrices, each with its place in `spill`.
    fn in_spill<'a>(
        self,
        block: Block<'a>,
        sums: &[Place<'a>],
        spill: SharedTile<'a>,
    ) -> impl Iterator<Item = Vec<(Place<'a>, Val<'a>)>> {
        let (shape, [m, n, _]) = (block.map(|range| range.len), self.cores.shape);
        let (size, across) = (self.size(), self.matrices(shape)[1]);
        let matrices = move |[top, left]: [usize; 2]| {
            let within = Layout::patch([size; 2]).positions([m, n]);
            let matrix = |at: [usize; 2]| {
                let [row, column] = at.map(|offset| offset as u32);
                let number = (top as u32 + row) / m * across + (left as u32 + column) / n;
                (sums[number as usize], spill.first + (row * spill.pitch + column / spill.per_item))
            };
            within.map(matrix).collect()
        };
        Layout::patch(self.block(shape).map(|count| count * size))
            .positions([size; 2])
            .map(matrices)
    }

    /// Runs `body` with room for one fragment that is the subgroup's own, and the layout to read it in.
    fn with_spill<'a, T>(
        self,
        g: &Workgroup<'a>,
        body: impl FnOnce(SharedTile<'a>, &Layout) -> T,
    ) -> T {
        let item = self.item(Scalar::F32);
        let pitch = self.size() / item.width();
        g.b.reusing_shared(|| {
            let array = g.b.shared(item, self.spill_bytes() / item.bytes());
            let first = (g.b.thread() / self.cores.subgroup * (self.size() * pitch)).bind("spill");
            body(
                SharedTile { array, first, fast: 1, pitch, skew: 0, per_item: item.width() },
                &self.spilled().replicated(g.threads),
            )
        })
    }
}
