//! The loop along an axis, and the software pipeline that feeds it operands.
//!
//! The next step's operands are fetched into registers during the work on this step's. With double
//! buffering the steps use two shared tiles in turn, and need one barrier instead of two.

use super::stage::Stage;
use super::{Block, Extent, Mma, Operand, Range, Workgroup};
use crate::ir::ValueId;
use crate::shader::{Place, Val};

/// An operand of which each step needs another block.
#[derive(Clone, Copy)]
pub struct Source<'a, 'm> {
    mma: &'m Mma,
    value: ValueId,
    /// 0 for the A of a product, and 1 for the B.
    side: usize,
    fixed: Fixed<'a>,
}

/// The side of an operand that a sweep does not move along.
#[derive(Clone, Copy, PartialEq)]
enum Fixed<'a> {
    Own(Range<'a>),
    K(Extent<'a>),
    /// It has one number for each point of a step, and is part of no product.
    Line(Range<'a>),
}

impl Mma {
    /// The A over these rows, for a sweep along K.
    pub fn a_along_k<'a>(&self, value: ValueId, rows: Range<'a>) -> Source<'a, '_> {
        self.along_k(0, value, rows)
    }

    /// The B over these columns, likewise.
    pub fn b_along_k<'a>(&self, value: ValueId, columns: Range<'a>) -> Source<'a, '_> {
        self.along_k(1, value, columns)
    }

    pub(super) fn along_k<'a>(
        &self,
        side: usize,
        value: ValueId,
        own: Range<'a>,
    ) -> Source<'a, '_> {
        Source { mma: self, value, side, fixed: Fixed::Own(own) }
    }

    /// The B over all of `k`, for a sweep along its columns.
    pub fn b_along_columns<'a>(&self, value: ValueId, k: Extent<'a>) -> Source<'a, '_> {
        Source { mma: self, value, side: 1, fixed: Fixed::K(k) }
    }

    /// A float for each of its columns, for a sweep along those. [`Operand::spread`] reads it.
    pub fn line<'a>(&self, g: &Workgroup<'a>, value: ValueId) -> Source<'a, '_> {
        Source { mma: self, value, side: 1, fixed: Fixed::Line(g.unit()) }
    }
}

impl<'a> Source<'a, '_> {
    /// Its own range and its K at a step.
    fn at(&self, step: Range<'a>) -> (Range<'a>, Extent<'a>) {
        match self.fixed {
            Fixed::Own(own) | Fixed::Line(own) => (own, step.as_extent()),
            Fixed::K(k) => (step, k),
        }
    }

    /// Its block at a step, unless that is too much for one multiplication.
    fn block(&self, step: Range<'a>) -> Option<Block<'a>> {
        match self.fixed {
            Fixed::Own(own) => (step.len <= self.mma.step).then_some([own, step]),
            Fixed::K(k) => self.mma.whole_k(k.len).map(|len| [step, k.range(k.begin, len)]),
            Fixed::Line(unit) => Some([unit, step]),
        }
    }
}

/// Where a step fetches the next one's operands. Drivers put a load off until shortly before its use,
/// which is too late for one that misses the cache. An earlier place takes more registers.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefetch {
    /// After the barrier that publishes this step's.
    Late,
    /// Before that barrier, which few loads are moved past.
    Early,
    /// There too, and in a branch, which none leaves.
    Pinned,
}

pub struct Sweep<'a, 'g> {
    g: &'g Workgroup<'a>,
    extent: Extent<'a>,
    step: u32,
    /// No step begins here or later.
    stop: Val<'a>,
    is_one_step: bool,
    buffers: u32,
    prefetch: Prefetch,
}

impl<'a> Workgroup<'a> {
    pub fn sweep(&self, extent: Extent<'a>, step: u32) -> Sweep<'a, '_> {
        let sweep = Sweep {
            g: self,
            extent,
            step,
            stop: extent.end,
            is_one_step: false,
            buffers: 1,
            prefetch: Prefetch::Late,
        };
        sweep.single_step_if_fits(extent.len.is_fixed())
    }

    /// A sweep in which threads whose extents differ take the same steps, so that it may have barriers.
    pub fn in_lockstep(&self, extent: Extent<'a>, step: u32, body: impl FnOnce(Range<'a>)) {
        self.b.count([self.b.u32(0), self.b.size(extent.len)], step, |done| {
            body(Range { known_in_bounds: 0, ..extent.range(extent.begin + done, step) });
        });
    }
}

impl<'a> Sweep<'a, '_> {
    /// Has no loop if the extent, at the most that it is planned for, fits in one step. What it
    /// computes then stays in registers for the code after it.
    pub fn single_step_if_fits(self, may: bool) -> Self {
        let fits = (1..=i64::from(self.step)).contains(&self.extent.len.value);
        Self { is_one_step: self.is_one_step || may && fits, ..self }
    }

    pub fn double_buffered(self, is_so: bool) -> Self {
        Self { buffers: 1 + u32::from(is_so), ..self }
    }

    pub fn prefetching(self, prefetch: Prefetch) -> Self {
        Self { prefetch, ..self }
    }

    /// Leaves out the steps that lie wholly before `first`, or after `last`.
    pub(super) fn within(mut self, first: Option<Val<'a>>, last: Option<Val<'a>>) -> Self {
        let Extent { begin, end, .. } = self.extent;
        if let Some(first) = first {
            let skipped = first.min(end.max(1) - 1).max(begin) - begin;
            self.extent.begin = (begin + skipped / self.step * self.step).bind("begin");
        }
        self.stop = last.map_or(end, |last| end.min(last + 1).bind("stop"));
        self
    }

    /// Runs `body` on each step's range.
    pub fn each(self, body: impl FnOnce(Range<'a>)) {
        self.run(&[], |range, _| body(range));
    }

    /// Likewise, with each source's operand at that step.
    pub fn run(self, sources: &[Source<'a, '_>], body: impl FnOnce(Range<'a>, &[Operand<'a>])) {
        if self.extent.len.value == 0 {
            return;
        }
        let (g, b, first) = (self.g, self.g.b, self.extent.range(self.extent.begin, self.step));
        b.reusing_shared(|| {
            let pipeline = Pipeline::new(g, sources, first, self.buffers);
            if self.is_one_step {
                let operands = pipeline.operands(first, pipeline.fetch(first), b.u32(0));
                pipeline.wait();
                body(first, &operands);
                return pipeline.wait();
            }
            let var =
                |values: Vec<Val>| values.into_iter().map(|value| b.var("next", value)).collect();
            let registers: Vec<Vec<Place>> = pipeline.fetch(first).into_iter().map(var).collect();
            b.count([first.start, self.stop], self.step, |start| {
                let range = self.extent.range(start, self.step);
                let fetched =
                    registers.iter().map(|each| each.iter().map(|place| place.get()).collect());
                let operands =
                    pipeline.operands(range, fetched.collect(), start / self.step % self.buffers);
                let fetch = |next: Range<'a>| {
                    let fetched = pipeline.fetch(next).concat();
                    registers.iter().flatten().zip(fetched).for_each(|(place, it)| place.set(it));
                };
                if self.prefetch == Prefetch::Late {
                    pipeline.wait();
                }
                if self.prefetch == Prefetch::Pinned {
                    let next = start + self.step;
                    b.when(next.below(self.stop), || fetch(self.extent.range(next, self.step)));
                } else if !registers.is_empty() {
                    fetch(self.after(start));
                }
                if self.prefetch != Prefetch::Late {
                    pipeline.wait();
                }
                body(range, &operands);
                if self.buffers == 1 {
                    pipeline.wait();
                }
            });
            if self.buffers > 1 {
                pipeline.wait();
            }
        });
    }

    /// Runs steps of two halves, each on sources of its own, which are staged during the other half.
    /// That has as many barriers as [`Self::run`], and only one half's operands in registers.
    pub fn alternate<T>(
        self,
        sources: [&[Source<'a, '_>]; 2],
        first_half: impl FnOnce(Range<'a>, &[Operand<'a>]) -> T,
        second_half: impl FnOnce(Range<'a>, T, &[Operand<'a>]),
    ) {
        let (g, b, first) = (self.g, self.g.b, self.extent.range(self.extent.begin, self.step));
        b.reusing_shared(|| {
            let [early, late] = sources.map(|each| Pipeline::new(g, each, first, 1));
            let publish = |pipeline: &Pipeline<'a, '_>, range, fetched| {
                let operands = pipeline.operands(range, fetched, b.u32(0));
                b.barrier();
                operands
            };
            let operands = publish(&early, first, early.fetch(first));
            b.count([first.start, self.stop], self.step, |start| {
                let range = self.extent.range(start, self.step);
                let fetched = late.fetch(range);
                let found = first_half(range, &operands);
                let operands = publish(&late, range, fetched);
                let next = self.after(start);
                let fetched = early.fetch(next);
                second_half(range, found, &operands);
                publish(&early, next, fetched);
            });
        });
    }

    /// The step after the one at `start`. The last follows itself, which is cheaper than a branch.
    fn after(&self, start: Val<'a>) -> Range<'a> {
        let next = (start + self.step).below(self.stop).select(start + self.step, start);
        self.extent.range(next, self.step)
    }
}

/// The sources of a sweep, and a stage for each distinct one that passes through shared memory.
struct Pipeline<'a, 's> {
    g: &'s Workgroup<'a>,
    sources: &'s [Source<'a, 's>],
    stages: Vec<(Source<'a, 's>, Stage<'a>)>,
}

impl<'a, 's> Pipeline<'a, 's> {
    fn new(
        g: &'s Workgroup<'a>,
        sources: &'s [Source<'a, 's>],
        first: Range<'a>,
        buffers: u32,
    ) -> Self {
        let mut pipeline = Self { g, sources, stages: Vec::new() };
        for source in sources.iter().filter(|source| source.mma.is_staged()) {
            if let (None, Some(block)) = (pipeline.stage_of(source), source.block(first)) {
                let stage = match source.fixed {
                    Fixed::Line(_) => Stage::of_line(g, source.value, first.len, buffers),
                    _ => Stage::new(g, source.mma, source.value, block, buffers),
                };
                pipeline.stages.push((*source, stage));
            }
        }
        pipeline
    }

    /// A barrier, if anything passes through shared memory.
    fn wait(&self) {
        if !self.stages.is_empty() {
            self.g.b.barrier();
        }
    }

    fn stage_of(&self, source: &Source) -> Option<usize> {
        self.stages
            .iter()
            .position(|(staged, _)| (staged.value, staged.fixed) == (source.value, source.fixed))
    }

    fn blocks(&self, step: Range<'a>) -> impl Iterator<Item = (&Stage<'a>, Block<'a>)> {
        self.stages.iter().filter_map(move |(source, stage)| Some((stage, source.block(step)?)))
    }

    fn fetch(&self, step: Range<'a>) -> Vec<Vec<Val<'a>>> {
        self.blocks(step).map(|(stage, block)| stage.fetch(self.g, block)).collect()
    }

    /// Writes what was `fetched` for this step to shared memory, and loads what needs none.
    fn operands(
        &self,
        step: Range<'a>,
        fetched: Vec<Vec<Val<'a>>>,
        copy: Val<'a>,
    ) -> Vec<Operand<'a>> {
        let write = |((stage, block), values): ((&Stage<'a>, _), _)| {
            Operand::Shared(stage.write(block, values, copy), block)
        };
        let staged: Vec<_> = self.blocks(step).zip(fetched).map(write).collect();
        let operand = |source: &Source<'a, '_>| match (self.stage_of(source), source.block(step)) {
            (Some(number), _) => staged[number].clone(),
            (None, Some(block)) => {
                source.mma.load_directly(self.g, source.side, source.value, block)
            }
            (None, None) => {
                let (own, k) = source.at(step);
                Operand::Unloaded { value: source.value, own, k }
            }
        };
        self.sources.iter().map(operand).collect()
    }
}
