//! Matrix multiplication in register tiles, by fused multiply-adds.
//!
//! ```text
//!   ┌───────────┬───────────┐
//!   │ ▪         │ ▪         │   ▪ is a 4 × 4 patch. A thread's patches are spread over the
//!   ├───────────┼───────────┤   tile, so that its neighbours read neighbouring vectors.
//!   │ ▪         │ ▪         │
//!   └───────────┴───────────┘
//! ```
//!
//! Under sliced-K several sets of threads each cover the tile, and take their own part of a step.
//! That gives a small product more threads without a second dispatch.

use super::{Block, COLUMNS, Layout, Operand, ROWS, Tile, Workgroup};
use crate::problem::WIDTH;
use crate::shader::{Builtin, Place, Scalar, Ty, Val};

#[derive(Clone, Debug)]
pub struct Fma {
    /// The accumulator's layout. Its replicas, whose bits are the highest, are the slices of K.
    pub layout: Layout,
    pub staging: Staging,
}

/// How the operands reach the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    /// Through shared tiles.
    Shared,
    /// The same for a product that is one of a chain. Its tiles have one type, so that the next can
    /// reuse their memory, and a row's threads are neighbours, so that shuffles can reduce it.
    Chained,
    /// Each thread loads its own, which suits a result of one row: nothing is used twice.
    Direct,
}

impl Fma {
    /// For `threads` down and across `shape`, and so many slices of them.
    pub fn new(shape: [u32; 2], [down, across]: [u32; 2], slices: u32, staging: Staging) -> Self {
        // A squarer block of neighbours reads fewer vectors.
        let near = if staging == Staging::Chained { across } else { across.min(8) };
        let mut one_slice = Layout::patch([WIDTH.min(shape[0] / down), WIDTH])
            .spread(COLUMNS, near)
            .spread(ROWS, down)
            .spread(COLUMNS, across / near);
        if staging == Staging::Shared && near > 1 && down > 1 {
            // Shared memory serves vectors twice as fast if four neighbours want only two.
            one_slice.bits[1..=near.ilog2() as usize].rotate_right(1);
        }
        Self { layout: one_slice.replicated(down * across * slices).covering(shape), staging }
    }

    pub(super) fn slices(&self) -> u32 {
        1 << self.layout.replica_bits().count()
    }

    fn width(&self) -> u32 {
        if self.layout.has_runs(COLUMNS, WIDTH) { WIDTH } else { 1 }
    }

    /// The type and the number of an accumulator's variables.
    pub(super) fn registers(&self) -> (Ty, usize) {
        (Ty::of_width(Scalar::F32, self.width()), self.layout.positions([1, self.width()]).count())
    }

    /// The elements of the A (side 0) or the B (side 1) that each thread needs, of `k` across.
    pub(super) fn operand_layout(&self, side: usize, k: u32) -> Layout {
        let (each, mut slices) = (k / self.slices(), 0..);
        let bits = self.layout.bits.iter().map(|step| match step {
            Some((along, by)) => (*along == side).then_some((0, *by)),
            None => slices.next().map(|bit| (1, each << bit)),
        });
        Layout {
            bits: bits.collect(),
            offsets: [self.layout.offsets[side].clone(), (0..each).collect()],
        }
    }

    pub(super) fn multiply<'a>(&self, operands: [&Operand<'a>; 2], sums: &[Place<'a>]) {
        if let ([Operand::Registers(a), Operand::Registers(b)], [sum], 1) =
            (operands, sums, self.width())
        {
            // One sum would be a long chain, in which each step waits for the last.
            let products: Vec<_> = a.values.iter().zip(&b.values).map(|(a, b)| *a * *b).collect();
            for four in products.chunks(WIDTH as usize) {
                sum.update(|sum| sum + four[1..].iter().fold(four[0], |all, each| all + *each));
            }
            return;
        }
        let (Operand::Shared(_, [_, k]) | Operand::Registers(Tile { block: [_, k], .. })) =
            operands[1]
        else {
            unreachable!("its operands are loaded, and are no fragments")
        };
        let mut layouts = [0, 1].map(|side| self.operand_layout(side, k.len));
        for k in 0..k.len / self.slices() {
            let [a, b] = [0, 1].map(|side| match operands[side] {
                Operand::Shared(shared, block) => {
                    layouts[side].offsets[COLUMNS] = vec![k];
                    shared.read(*block, &layouts[side]).values
                }
                Operand::Registers(tile) => tile.rows().map(|row| row[k as usize]).collect(),
                _ => unreachable!("its operands are loaded, and are no fragments"),
            });
            let b: Vec<_> = b.chunks(self.width() as usize).map(Val::vector).collect();
            for (a, sums) in a.iter().zip(sums.chunks(b.len())) {
                for (b, sum) in b.iter().zip(sums) {
                    sum.update(|sum| a.splat(b.ty.width()).apply(Builtin::Fma, &[*b, sum]));
                }
            }
        }
    }

    pub(super) fn tile<'a>(&self, block: Block<'a>, sums: &[Place<'a>]) -> Tile<'a> {
        Tile {
            block,
            layout: self.layout.clone(),
            values: sums.iter().flat_map(|sum| sum.get().parts()).collect(),
        }
    }

    pub(super) fn scale_rows<'a>(&self, sums: &[Place<'a>], factors: &[Val<'a>]) {
        for (row, factor) in sums.chunks(sums.len() / factors.len()).zip(factors) {
            row.iter().for_each(|sum| sum.update(|sum| sum * factor.splat(sum.ty.width())));
        }
    }

    /// How many of a thread's rows the slices share out among themselves.
    fn rows_shared_out(&self) -> u32 {
        self.slices().min(if self.layout.has_runs(ROWS, WIDTH) { WIDTH } else { 1 })
    }

    pub(super) fn exchange_bytes(&self) -> u32 {
        if self.slices() > 1 { 16 * self.rows_shared_out() * self.layout.threads() } else { 0 }
    }

    /// Adds up the slices' partial sums. Each slice ends with its own rows, if there are enough.
    pub(super) fn sum_slices<'a>(&self, g: &Workgroup<'a>, partial: Tile<'a>) -> Tile<'a> {
        let (b, slices, rows, width) = (g.b, self.slices(), self.rows_shared_out(), self.width());
        if slices == 1 {
            return partial;
        }
        let (size, mut values) = (g.threads / slices, Vec::new());
        let mut layout = self.layout.clone();
        layout.offsets[ROWS].retain(|offset| offset % rows == 0);
        for bit in 0..rows.ilog2() {
            layout.bits[(size.ilog2() + bit) as usize] = Some((0, 1 << bit));
        }
        let own = (b.thread() / size % rows * g.threads + b.thread() % size).bind("n");
        b.reusing_shared(|| {
            let parts = b.shared(Ty::of_width(Scalar::F32, width), rows * g.threads);
            for [top, left] in self.layout.positions([rows, width]) {
                for row in 0..rows {
                    let run: Vec<_> = (0..width as usize)
                        .map(|n| partial.get([top + row as usize, left + n]))
                        .collect();
                    parts.at(b.thread() + row * g.threads).set(Val::vector(&run));
                }
                b.barrier();
                let total = b.var("total", b.zero(parts.element()));
                // Replicas store nothing, and their reads would only hold up the others'.
                b.when(layout.is_first_replica(b.thread()), || {
                    let part = |slice: u32| parts.at(own + slice * size).get();
                    total.set((1..slices).fold(part(0), |sum, slice| sum + part(slice)));
                });
                values.extend(total.get().parts());
                b.barrier();
            }
        });
        Tile { block: partial.block, layout, values }
    }
}
