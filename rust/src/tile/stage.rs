//! An operand's way from its prologue into shared memory.
//!
//! Threads fetch it into registers in the order that it lies in its buffer, and later write those to
//! a shared tile. A sweep does other work between the two.

use std::rc::Rc;

use super::map::Vectorized;
use super::range::Axis;
use super::shared::BANKS;
use super::unpacking::Unpacking;
use super::{
    Arithmetic, Block, COLUMNS, Fragments, Layout, Mma, SharedTile, Staging, Tile, Workgroup,
};
use crate::ir::{DType, ValueId};
use crate::problem::{PACKED, PaddedLoad, Problem, Vector, WIDTH, distance};
use crate::shader::{Scalar, Ty, Val};

/// The most floats along K that neighbouring threads fetch side by side. Their writes transpose, and
/// more would meet in the same banks. Vectors go into a skewed tile, and can cover a cache line.
const LONGEST_RUN: u32 = 16;
const LONGEST_RUN_OF_VECTORS: u32 = BANKS;

/// Whether the memory behind `value` runs along the first or the second of these axes.
fn fastest_side(problem: &Problem, value: ValueId, axes: [usize; 2]) -> usize {
    let indices = problem.loads_behind(value);
    usize::from(distance(problem, &indices, axes[1]) <= distance(problem, &indices, axes[0]))
}

/// Whether its elements are loaded one by one, as a convolution's patches are.
pub fn is_gathered(problem: &Problem, value: ValueId, axes: [usize; 2]) -> bool {
    let axis = axes[fastest_side(problem, value, axes)];
    Vector::useful(axis, problem, problem.loads_behind(value).into_iter()).is_none()
        && problem.packed_run(value, axes[COLUMNS]).is_none()
}

pub struct Stage<'a> {
    value: ValueId,
    pub shared: SharedTile<'a>,
    /// The registers' layout. For halves, each element stands for [`PACKED`] of them.
    layout: Layout,
    format: Format<'a>,
}

enum Format<'a> {
    Floats,
    /// Floats that are loaded as they are, one or a vector at a time, with zeros round them.
    Padded(PaddedLoad<'a>, Vectorized),
    /// Halves that are computed in this layout, and rounded to this type.
    Rounded(Layout, Scalar),
    /// Halves that lie in a buffer as they are wanted, so that their bits can be copied.
    Copied(PaddedLoad<'a>, Rc<Vector>),
    /// Packed weights, which are rounded to this type.
    Packed(Box<Unpacking<'a>>, Scalar),
    /// Floats that are computed in this layout, and written as a high and a low bfloat16.
    Split(Layout),
}

impl<'a> Stage<'a> {
    /// For blocks of `value` like this one, which has K across, with room for `copies` of them.
    pub fn new(
        g: &Workgroup<'a>,
        mma: &Mma,
        value: ValueId,
        block: Block<'a>,
        copies: u32,
    ) -> Self {
        let (problem, shape) = (g.problem, block.map(|range| range.len));
        let axes = block.map(|range| match range.extent.axis {
            Axis::One(axis) => axis,
            _ => unreachable!("an operand lies along two of the problem's axes"),
        });
        let fast = fastest_side(problem, value, axes);
        let room = |fast: usize, item, copies: u32| {
            let all =
                [0, 1].map(|side| if side == fast { shape[side] } else { copies * shape[side] });
            g.shared_tile(all, fast, item)
        };
        let fragments @ Fragments { input, parts, .. } = match &mma.arithmetic {
            Arithmetic::TensorCores(fragments) => *fragments,
            Arithmetic::Fma(fma) => {
                let has_vectors =
                    shape[0] * shape[1] >= g.threads * WIDTH && !is_gathered(problem, value, axes);
                let [width, along_k] =
                    if has_vectors { [WIDTH, LONGEST_RUN_OF_VECTORS] } else { [1, LONGEST_RUN] };
                let run = [width, [shape[0], along_k][fast]];
                let item =
                    g.shared_floats(has_vectors && fast == 0 && fma.staging != Staging::Chained);
                let layout = Layout::coalesced(shape, fast, run, g.threads);
                let padded = problem.padded_load(value).filter(|it| !it.conditions.is_empty());
                let padded = padded.and_then(|load| {
                    let vector = || load.vector(problem, axes[fast], WIDTH).map(Rc::new);
                    let vector = if has_vectors { Some((fast, vector()?)) } else { None };
                    Some(Format::Padded(load, vector))
                });
                let format = padded.unwrap_or(Format::Floats);
                let shared = if has_vectors && fast == COLUMNS {
                    g.skewed_tile(
                        [shape[0], copies * shape[1]],
                        item,
                        shape[1].min(along_k) / WIDTH,
                    )
                } else {
                    room(0, item, copies)
                };
                return Self { value, shared, layout, format };
            }
        };
        // A fragment loads either way round, so the tile lies as its buffer does.
        if input == Scalar::F32 {
            let layout = Layout::coalesced(shape, fast, [WIDTH, shape[fast]], g.threads);
            let shared = room(fast, fragments.staged_item(), copies);
            return Self { value, shared, layout, format: Format::Floats };
        }
        let packed =
            Unpacking::of(g, value, shape, axes[COLUMNS]).filter(|_| fast == COLUMNS && parts == 1);
        let run = packed.as_ref().map_or(PACKED, Unpacking::run_len);
        let elements = Layout::coalesced(shape, fast, [run, shape[fast]], g.threads);
        let mut layout = elements.clone();
        layout.offsets[fast].retain(|offset| offset % PACKED == 0);
        let dtype = if input == Scalar::F16 { DType::F16 } else { DType::Bf16 };
        let load = problem.padded_load(value);
        let copied = load.filter(|it| problem.operands[it.operand].dtype == dtype).and_then(|it| {
            let vector = it.vector(problem, axes[fast], PACKED)?;
            Some(Format::Copied(it, Rc::new(vector)))
        });
        let format = match (packed, parts) {
            (Some(packed), _) => Format::Packed(Box::new(packed), input),
            (_, 1) => copied.unwrap_or(Format::Rounded(elements, input)),
            _ => Format::Split(elements),
        };
        Self { value, shared: room(fast, fragments.staged_item(), parts * copies), layout, format }
    }

    /// Likewise for blocks of one row, which threads read as floats.
    pub fn of_line(g: &Workgroup<'a>, value: ValueId, len: u32, copies: u32) -> Self {
        let layout = Layout::coalesced([1, len], COLUMNS, [1, len], g.threads);
        let shared = g.shared_tile([copies, len], COLUMNS, Ty::F32);
        Self { value, shared, layout, format: Format::Floats }
    }

    /// Runs the prologue on `block`.
    pub fn fetch(&self, g: &Workgroup<'a>, block: Block<'a>) -> Vec<Val<'a>> {
        let (fast, positions) = (self.shared.fast, self.layout.positions([1, 1]));
        match &self.format {
            Format::Floats => g.load(self.value, block, &self.layout).values,
            Format::Padded(load, vectorized) => {
                g.load_padded(load, block, &self.layout, vectorized.clone()).values
            }
            Format::Copied(load, vector) => {
                let vectorized = || Some((fast, Rc::clone(vector)));
                let points = positions.map(|at| g.locate(block, &self.layout, at, vectorized()).0);
                points.map(|point| g.packed(load, &point)).collect()
            }
            Format::Rounded(layout, input) => {
                let tile = g.load(self.value, block, layout).filled(COLUMNS, g.b.f32(0.0));
                self.rounded(&tile, *input)
            }
            Format::Packed(packed, _) => packed.fetch(block),
            Format::Split(layout) => g.load(self.value, block, layout).values,
        }
    }

    /// Writes what was fetched of `block` to copy number `copy`, with zeros past the end of K.
    pub fn write(&self, block: Block<'a>, fetched: Vec<Val<'a>>, copy: Val<'a>) -> SharedTile<'a> {
        let (b, slow) = (copy.builder, 1 - self.shared.fast);
        let planes = if let Format::Split(_) = self.format { 2 } else { 1 };
        let shared = self.shared.moved(slow, copy * (planes * block[slow].len));
        let tile = |layout: &Layout, values| Tile { block, layout: layout.clone(), values };
        // Zeroing here, not in the fetch, keeps the work between them from waiting for the loads.
        let zero = b.zero(fetched[0].ty);
        match &self.format {
            Format::Rounded(..) => shared.write(&tile(&self.layout, fetched)),
            Format::Packed(packed, input) => {
                let words = self.rounded(&packed.floats(block, fetched), *input);
                shared.write(&tile(&self.layout, words));
            }
            Format::Split(layout) => {
                let floats = tile(layout, fetched).filled(COLUMNS, zero);
                for (plane, part) in (0..).zip(["high_bf16", "low_bf16"]) {
                    let words =
                        self.rounded(&floats.map(|x, _| b.prelude(part, &[x])), Scalar::Bf16);
                    shared.plane(block, plane).write(&tile(&self.layout, words));
                }
            }
            _ => shared.write(&tile(&self.layout, fetched).filled(COLUMNS, zero)),
        }
        shared
    }

    /// The words that hold `floats` as halves of this type.
    fn rounded(&self, floats: &Tile<'a>, to: Scalar) -> Vec<Val<'a>> {
        let fast = self.shared.fast;
        let word = |mut at: [usize; 2], number: usize| {
            let first = at[fast] * PACKED as usize + 2 * number;
            let pair = [first, first + 1].map(|position| {
                at[fast] = position;
                floats.get(at)
            });
            Val::vector(&pair).convert(Ty::Vector(to, 2)).bitcast(Ty::U32)
        };
        let words = |at| Val::vector(&[0, 1, 2, 3].map(|number| word(at, number)));
        self.layout.positions([1, 1]).map(words).collect()
    }
}
