//! Which calls share a plan.
//!
//! A call's *sizes* are its symbols and then, unless all are zero, the offset of each argument.
//! A plan is for exact sizes, which gives the best schedules, until one of them is seen to creep.
//! From then on that one ranges, and the others stay exact.

use crate::ir::{Cell, Dim, Program, Tape};
use crate::plan::{self, Config, MAX_ELEMENTS, Plan};
use crate::target::Target;

/// The elements in a vector access of 16-bit floats, and in any other. Multiples of each keep those
/// accesses, in plans of their own.
pub(super) const ALIGNMENTS: [u32; 2] = [8, 4];
/// Up to here each size is planned apart, since it may be empty, a broadcast or a GEMV.
const SMALL: i64 = 8;
/// Offsets below this share a plan, as do those between two powers of two from there on.
const SHORT_OFFSET: u64 = 1 << 16;

/// The values in `low..=high` that have one alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Range {
    low: i64,
    high: i64,
    alignment: u32,
}

fn alignment(value: i64) -> u32 {
    ALIGNMENTS.into_iter().find(|factor| value % i64::from(*factor) == 0).unwrap_or(1)
}

/// The round sizes next below `size` and at or above it. They are 8, 16, 24, 32, 48, 64, 96 and so on.
pub(super) fn round_sizes(size: i64) -> [i64; 2] {
    if !(SMALL + 1..=MAX_ELEMENTS).contains(&size) {
        return [size; 2];
    }
    let step = ((size as u64).next_power_of_two() as i64 / 4).max(SMALL);
    let below = (size - 1) / step * step;
    [below, below + step]
}

impl Range {
    pub fn exact(value: i64) -> Self {
        Self { low: value, high: value, alignment: alignment(value) }
    }

    /// The sizes between two round ones. Those are the commonest, so each has a plan to itself.
    fn of_size(size: i64) -> Self {
        let [below, above] = round_sizes(size);
        if size == above { Self::exact(size) } else { Self::between(below, above, size) }
    }

    /// No schedule depends on an offset, so its range is wide.
    fn of_offset(offset: i64) -> Self {
        let above = (offset as u64 + 1).next_power_of_two().max(SHORT_OFFSET);
        let below = if above > SHORT_OFFSET { above / 2 } else { 0 };
        if offset as u64 == below {
            Self::exact(offset)
        } else {
            Self::between(below as i64, above as i64, offset)
        }
    }

    fn between(below: i64, above: i64, like: i64) -> Self {
        let alignment = alignment(like);
        Self { low: below + i64::from(alignment), high: above - i64::from(alignment), alignment }
    }

    pub fn contains(self, value: i64) -> bool {
        (self.low..=self.high).contains(&value) && alignment(value) == self.alignment
    }

    pub fn as_symbol(self, id: usize) -> Dim {
        if self.low == self.high {
            return Dim::symbol(id, self.low);
        }
        Dim::guarded(id, [self.low, self.high], self.alignment)
    }
}

/// The ranges to plan for. A size ranges if it differs in an `earlier` call that was much the same.
pub(super) fn choose<'a>(
    sizes: &[i64],
    symbols: usize,
    earlier: impl Iterator<Item = &'a Vec<i64>>,
) -> Vec<Range> {
    let is_near = |(id, (new, old)): (usize, (&i64, &i64))| {
        if id < symbols {
            new.abs_diff(*old) <= new.unsigned_abs() / 8
        } else {
            (*new == 0) == (*old == 0)
        }
    };
    let alike = earlier.filter(|old| old.len() == sizes.len());
    let near: Vec<_> =
        alike.filter(|old| sizes.iter().zip(*old).enumerate().all(is_near)).collect();
    let range = |(id, &size): (usize, &i64)| match near.iter().any(|old| old[id] != size) {
        true if id < symbols => Range::of_size(size),
        true if size <= MAX_ELEMENTS => Range::of_offset(size),
        _ => Range::exact(size),
    };
    sizes.iter().enumerate().map(range).collect()
}

/// A program, the sizes that its plan is for, and those of the call that asked for it.
#[derive(Clone, Copy)]
pub(super) struct Domain<'a> {
    pub program: &'a Program,
    pub symbols: &'a [Dim],
    pub sizes: &'a [i64],
}

impl Domain<'_> {
    /// `None` if the ranges are too wide for one plan. An exact one then runs, or says what is wrong.
    pub fn plan(self, target: &Target, config: &Config) -> Result<Option<Plan>, plan::Error> {
        let plan = || Plan::over(self.program, self.symbols, target, config);
        if self.is_exact() {
            return plan().map(Some);
        }
        // A dispatch binds the pages that it reaches at the top of a range, so all must have them.
        let is_one_page =
            |bytes: Dim| !bytes.is_guarded() || bytes.value as u64 <= target.page_bytes;
        let mut tape = Tape::default();
        let is_sound = self.guards(&mut tape).is_some_and(|guards| {
            tape.evaluate(self.sizes).is_some_and(|results| hold(&guards, &results))
        });
        if !(is_sound && (0..self.program.buffers.len()).all(|id| is_one_page(self.bytes(id)))) {
            return Ok(None);
        }
        Ok(plan().ok().filter(|plan| {
            plan.kernels.iter().flat_map(|kernel| &kernel.scratch_dims).copied().all(is_one_page)
        }))
    }

    fn is_exact(self) -> bool {
        self.symbols.iter().all(|symbol| symbol.formula().is_none())
    }

    /// The program's [guards](Program::guards), which an exact plan does without.
    pub fn guards(self, tape: &mut Tape) -> Option<Vec<Cell>> {
        if self.is_exact() {
            return Some(Vec::new());
        }
        Some(self.program.guards(self.symbols)?.into_iter().map(|dim| tape.add(dim)).collect())
    }

    /// The size of one of the program's buffers.
    pub fn bytes(self, id: usize) -> Dim {
        let buffer = &self.program.buffers[id];
        buffer.len.over(self.symbols).unwrap_or(Dim::ZERO) * Dim::fixed(buffer.dtype.bytes() as i64)
    }
}

pub(super) fn hold(guards: &[Cell], results: &[i64]) -> bool {
    guards.iter().all(|guard| guard.read(results) >= 0)
}
