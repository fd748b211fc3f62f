//! Which thread holds which elements of a tile.
//!
//! Each bit of a thread's number moves it along one side of the tile, and all threads hold the same
//! pattern of elements from there. That describes register tiles, coalesced loads, the rows of a
//! reduction and tensor-core fragments alike. This is 2 × 4 threads with pairs of columns:
//!
//! ```text
//!   t0 t0 t1 t1 t2 t2 t3 t3 t0 t0 t1 t1 …      bits:    columns by 2, columns by 4, rows by 1
//!   t4 t4 t5 t5 t6 t6 t7 t7 t4 t4 t5 t5 …      offsets: rows [0], columns [0, 1, 8, 9, …]
//! ```

use crate::shader::Val;

/// The side that a bit of the thread's number moves along, and how far. Threads that differ only in
/// bits with no step are replicas: they hold the same elements.
pub type Step = Option<(usize, u32)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// From the lowest bit up.
    pub bits: Vec<Step>,
    /// A thread holds each of these rows at each of these columns, counted from its origin.
    pub offsets: [Vec<u32>; 2],
}

impl Layout {
    /// One thread with a patch of this shape.
    pub fn patch(shape: [u32; 2]) -> Self {
        Self { bits: Vec::new(), offsets: shape.map(|len| (0..len).collect()) }
    }

    /// Neighbouring threads take neighbouring runs of `width` along the `fast` side, up to a length
    /// of `longest`. Threads that are left over become replicas.
    pub fn coalesced(
        shape: [u32; 2],
        fast: usize,
        [width, longest]: [u32; 2],
        threads: u32,
    ) -> Self {
        let mut layout = Self::patch(run_along(fast, width));
        for (side, len) in
            [(fast, longest.min(shape[fast])), (1 - fast, shape[1 - fast]), (fast, shape[fast])]
        {
            let room = 1 << (len / layout.len(side)).trailing_zeros();
            let count = (threads / layout.threads()).min(room);
            layout = layout.spread(side, count);
        }
        layout.replicated(threads).covering(shape)
    }

    /// `count` times the threads, a power of two, with each copy next to the last along `side`.
    pub fn spread(mut self, side: usize, count: u32) -> Self {
        let len = self.len(side);
        self.bits.extend((0..count.ilog2()).map(|bit| Some((side, len << bit))));
        self
    }

    /// With replicas, so that it has `threads` in all.
    pub fn replicated(mut self, threads: u32) -> Self {
        self.bits.resize(threads.ilog2() as usize, None);
        self
    }

    /// The same threads, with their pattern repeated to fill `shape`.
    pub fn covering(self, shape: [u32; 2]) -> Self {
        let offsets = [0, 1].map(|side| {
            let starts = (0..shape[side]).step_by(self.len(side) as usize);
            starts.flat_map(|start| self.offsets[side].iter().map(move |at| start + at)).collect()
        });
        Self { offsets, ..self }
    }

    /// The layout of a value for each row, which all the threads of that row hold.
    pub fn of_rows(&self) -> Self {
        self.along(0)
    }

    /// Likewise for each column.
    pub fn of_columns(&self) -> Self {
        self.along(1)
    }

    fn along(&self, side: usize) -> Self {
        let bits = self.bits.iter().map(|step| step.filter(|step| step.0 == side)).collect();
        Self {
            bits,
            offsets: [0, 1]
                .map(|each| if each == side { self.offsets[side].clone() } else { vec![0] }),
        }
    }

    pub fn threads(&self) -> u32 {
        1 << self.bits.len()
    }

    /// The length of the tile along a side.
    pub fn len(&self, side: usize) -> u32 {
        self.farthest_origin(side) + self.offsets[side].last().map_or(0, |last| last + 1)
    }

    pub fn farthest_origin(&self, side: usize) -> u32 {
        self.strides(side).map(|(_, by)| by).sum()
    }

    /// Whether a thread's elements along `side` come in aligned runs of `width`.
    pub fn has_runs(&self, side: usize, width: u32) -> bool {
        let is_run = |run: &[u32]| {
            run[0].is_multiple_of(width) && run.iter().copied().eq(run[0]..run[0] + width)
        };
        self.is_aligned(side, width) && self.offsets[side].chunks(width as usize).all(is_run)
    }

    /// Whether every thread's origin along `side` is a multiple of `factor`.
    pub fn is_aligned(&self, side: usize, factor: u32) -> bool {
        self.strides(side).all(|(_, by)| by % factor == 0)
    }

    /// The number and stride of each bit that moves along `side`.
    pub fn strides(&self, side: usize) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(&self.bits).filter_map(move |(bit, step)| {
            step.filter(|step| step.0 == side).map(|(_, by)| (bit, by))
        })
    }

    /// The bits that tell replicas apart.
    pub fn replica_bits(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.bits).filter(|(_, step)| step.is_none()).map(|(bit, _)| bit)
    }

    /// Where along `side` the elements of `thread` are counted from.
    pub fn origin<'a>(&self, side: usize, thread: Val<'a>) -> Val<'a> {
        let strides: Vec<_> = self.strides(side).collect();
        let fields = strides.chunk_by(|low, high| *high == (low.0 + 1, 2 * low.1)).map(|field| {
            let ((bit, by), count) = (field[0], field.len() as u32);
            let is_highest = bit + count == self.bits.len() as u32;
            let above = thread / (1 << bit);
            (if is_highest { above } else { above % (1 << count) }) * by
        });
        fields.fold(thread.builder.u32(0), |sum, field| sum + field).bind("origin")
    }

    /// Whether `thread` is the first of its replicas.
    pub fn is_first_replica<'a>(&self, thread: Val<'a>) -> Val<'a> {
        (thread & self.replica_bits().map(|bit| 1 << bit).sum::<u32>()).equals(0)
    }

    /// The positions in `offsets` of a thread's elements, row by row: of each, or of the first of
    /// each group of this shape.
    pub fn positions(
        &self,
        [tall, wide]: [u32; 2],
    ) -> impl Iterator<Item = [usize; 2]> + Clone + use<> {
        let [rows, columns] = [0, 1].map(|side| self.offsets[side].len());
        let in_row =
            move |row| (0..columns).step_by(wide as usize).map(move |column| [row, column]);
        (0..rows).step_by(tall as usize).flat_map(in_row)
    }
}

/// The shape of `len` neighbours along `side`.
pub fn run_along(side: usize, len: u32) -> [u32; 2] {
    if side == 0 { [len, 1] } else { [1, len] }
}
