//! Matrix multiplication of tiles, the same to a kernel whichever arithmetic does it.

use super::{
    Block, COLUMNS, Extent, Fma, Fragments, Layout, Range, SharedTile, Staging, Tile, Workgroup,
};
use crate::ir::{Dim, ValueId};
use crate::shader::{Place, Val};

/// How a workgroup computes `accumulator += A · Bᵀ`. Both operands have K across.
#[derive(Clone, Debug)]
pub struct Mma {
    /// The accumulator's rows and columns.
    pub shape: [u32; 2],
    /// The most of K that it takes at once.
    pub step: u32,
    pub arithmetic: Arithmetic,
}

#[derive(Clone, Debug)]
pub enum Arithmetic {
    Fma(Fma),
    TensorCores(Fragments),
}

#[derive(Clone)]
pub enum Operand<'a> {
    /// Left to the multiplication to load, a step of K at a time.
    Unloaded {
        value: ValueId,
        own: Range<'a>,
        k: Extent<'a>,
    },
    Registers(Tile<'a>),
    Shared(SharedTile<'a>, Block<'a>),
    /// The subgroup's own matrices, for each of their steps along K.
    Fragments(Vec<Vec<Val<'a>>>),
}

impl<'a> Operand<'a> {
    /// A staged B, as that of a product whose K is its other side.
    pub fn transposed(&self) -> Self {
        let Self::Shared(tile, [own, k]) = *self else { unreachable!("it is staged") };
        Self::Shared(tile.transposed(), [k, own])
    }

    /// An [`Mma::line`], repeated in each of these `rows`.
    pub fn spread(&self, rows: Range<'a>, layout: Layout) -> Tile<'a> {
        let Self::Shared(shared, block) = *self else { unreachable!("it is staged") };
        let line = shared.read(block, &layout.of_columns());
        Tile::from_fn([rows, block[COLUMNS]], layout, |[_, column]| line.get([0, column]))
    }
}

impl Mma {
    pub fn threads(&self) -> u32 {
        self.layout().threads()
    }

    /// The layout of [`Self::dot`].
    pub fn layout(&self) -> Layout {
        match &self.arithmetic {
            Arithmetic::Fma(fma) => fma.layout.clone(),
            Arithmetic::TensorCores(fragments) => fragments.layout(self.shape),
        }
    }

    /// A K of `len` points with its padding, if that is known to take one step.
    pub fn whole_k(&self, len: Dim) -> Option<u32> {
        let unit = match &self.arithmetic {
            Arithmetic::Fma(fma) if fma.staging == Staging::Direct => 4 * fma.slices(),
            Arithmetic::Fma(_) => self.step,
            Arithmetic::TensorCores(fragments) => fragments.size(),
        };
        let fits = len.is_fixed() && (1..=self.step.into()).contains(&len.value);
        fits.then(|| (len.value as u32).next_multiple_of(unit))
    }

    /// The step for a K of `len` points.
    pub fn step_for(&self, len: Dim) -> u32 {
        self.whole_k(len).unwrap_or(self.step)
    }

    pub fn is_on_tensor_cores(&self) -> bool {
        matches!(self.arithmetic, Arithmetic::TensorCores(_))
    }

    pub(super) fn is_staged(&self) -> bool {
        !matches!(self.arithmetic, Arithmetic::Fma(Fma { staging: Staging::Direct, .. }))
    }

    pub fn zeros<'a, 'g>(&'g self, g: &'g Workgroup<'a>, block: Block<'a>) -> Accumulator<'a, 'g> {
        let (ty, count) = match &self.arithmetic {
            Arithmetic::Fma(fma) => fma.registers(),
            Arithmetic::TensorCores(fragments) => fragments.registers(self.shape),
        };
        let registers = (0..count).map(|_| g.b.var("sum", g.b.zero(ty))).collect();
        Accumulator { g, mma: self, block, registers }
    }

    /// `a · bᵀ`, in [`Self::layout`].
    pub fn dot<'a>(
        &self,
        g: &Workgroup<'a>,
        block: Block<'a>,
        a: &Operand<'a>,
        b: &Operand<'a>,
    ) -> Tile<'a> {
        let sum = self.zeros(g, block);
        sum.mma(a, b);
        sum.tile()
    }

    /// An A that many products will use. It stays in registers where that pays.
    pub fn hold<'a>(
        &self,
        g: &Workgroup<'a>,
        value: ValueId,
        own: Range<'a>,
        k: Extent<'a>,
    ) -> Operand<'a> {
        match (&self.arithmetic, self.whole_k(k.len)) {
            (Arithmetic::TensorCores(each), Some(len)) => {
                each.hold(g, self, value, [own, k.range(k.begin, len)])
            }
            (_, Some(len)) if !self.is_staged() => {
                self.load_directly(g, 0, value, [own, k.range(k.begin, len)])
            }
            _ => Operand::Unloaded { value, own, k },
        }
    }

    /// An operand that each thread loads its own elements of.
    pub(super) fn load_directly<'a>(
        &self,
        g: &Workgroup<'a>,
        side: usize,
        value: ValueId,
        block: Block<'a>,
    ) -> Operand<'a> {
        let Arithmetic::Fma(fma) = &self.arithmetic else { unreachable!("fragments are staged") };
        let tile = g.load(value, block, &fma.operand_layout(side, block[1].len));
        Operand::Registers(tile.filled(COLUMNS, g.b.f32(0.0)))
    }
}

pub struct Accumulator<'a, 'g> {
    g: &'g Workgroup<'a>,
    mma: &'g Mma,
    block: Block<'a>,
    /// Vectors or fragments, row by row.
    registers: Vec<Place<'a>>,
}

impl<'a> Accumulator<'a, '_> {
    /// Adds `a · bᵀ`, in as many steps as their K takes.
    pub fn mma(&self, a: &Operand<'a>, b: &Operand<'a>) {
        let (g, mma) = (self.g, self.mma);
        let unloaded = [a, b].map(|operand| match *operand {
            Operand::Unloaded { value, own, k } => Some((value, own, k)),
            _ => None,
        });
        let Some((.., k)) = unloaded[0].or(unloaded[1]) else { return self.multiply([a, b]) };
        let sources = (0..2)
            .filter_map(|side| unloaded[side].map(|(value, own, _)| mma.along_k(side, value, own)));
        g.sweep(k, mma.step_for(k.len)).run(&sources.collect::<Vec<_>>(), |step, loaded| {
            let mut loaded = loaded.iter().cloned();
            let [a, b] = [a, b].map(|operand| match *operand {
                Operand::Unloaded { .. } => loaded.next().expect("it is a source"),
                Operand::Shared(tile, [own, all]) => {
                    Operand::Shared(tile.moved(COLUMNS, step.start - all.start), [own, step])
                }
                _ => operand.clone(),
            });
            self.multiply([&a, &b]);
        });
    }

    /// Likewise for an `a` that was just computed, in the layout of another product's result.
    pub fn mma_tile(&self, a: Tile<'a>, b: &Operand<'a>) {
        let (g, block) = (self.g, a.block);
        let a = match &self.mma.arithmetic {
            Arithmetic::TensorCores(fragments) => fragments.before_rounding(a),
            Arithmetic::Fma(_) => a,
        };
        let (fast, item) = match &self.mma.arithmetic {
            Arithmetic::Fma(fma) if !self.mma.is_staged() => {
                let a = g.convert(a, &fma.operand_layout(0, block[1].len));
                return self.mma(&Operand::Registers(a), b);
            }
            Arithmetic::TensorCores(fragments) if fragments.reuses_results() => {
                return self.mma(&fragments.as_operand(g, &a), b);
            }
            Arithmetic::Fma(_) => (0, g.shared_floats(false)),
            Arithmetic::TensorCores(fragments) => (1, fragments.shared_item()),
        };
        g.b.reusing_shared(|| {
            let shared = g.shared_tile(block.map(|range| range.len), fast, item);
            shared.write(&a);
            // A sweep has barriers of its own round each step.
            let wait = || {
                if !matches!(b, Operand::Unloaded { .. }) {
                    g.b.barrier();
                }
            };
            wait();
            self.mma(&Operand::Shared(shared, block), b);
            wait();
        });
    }

    fn multiply(&self, operands: [&Operand<'a>; 2]) {
        match &self.mma.arithmetic {
            Arithmetic::Fma(fma) => fma.multiply(operands, &self.registers),
            Arithmetic::TensorCores(each) => {
                each.multiply(self.mma.shape, operands, &self.registers)
            }
        }
    }

    /// Its elements, in [`Mma::layout`]. Under sliced-K they are each thread's part of the sums.
    fn tile(&self) -> Tile<'a> {
        match &self.mma.arithmetic {
            Arithmetic::Fma(fma) => fma.tile(self.block, &self.registers),
            Arithmetic::TensorCores(fragments) => {
                fragments.tile(self.g, self.block, &self.registers, |fragment| fragment)
            }
        }
    }

    /// Whether [`Self::scale_rows`] takes a trip through shared memory.
    pub(super) fn is_opaque(&self) -> bool {
        matches!(&self.mma.arithmetic, Arithmetic::TensorCores(fragments) if fragments.are_opaque())
    }

    /// Multiplies each of this thread's rows by its factor.
    pub(super) fn scale_rows(&self, factors: &[Val<'a>]) {
        match &self.mma.arithmetic {
            Arithmetic::Fma(fma) => fma.scale_rows(&self.registers, factors),
            Arithmetic::TensorCores(fragments) => {
                let scaled = self.tile().map(|element, row| element * factors[row]);
                fragments.assign(self.g, &self.registers, &scaled);
            }
        }
    }

    /// The whole sums, with four neighbouring columns in one thread for the epilogue.
    pub fn finish(&self) -> Tile<'a> {
        match &self.mma.arithmetic {
            Arithmetic::Fma(fma) => fma.sum_slices(self.g, self.tile()),
            Arithmetic::TensorCores(fragments) => {
                fragments.tile(self.g, self.block, &self.registers, Tile::with_runs)
            }
        }
    }
}
