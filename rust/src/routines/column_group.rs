//! The threads that share one column, and what they can reach.

use crate::shader::{Array, Builder, Place, SharedArray, Ty, Val};

/// The most numbers that one reduction carries.
pub const MOST_REDUCED: u32 = 4;
/// How many partial results a lane merges between two barriers.
const RADIX: u32 = 4;

/// Matrices in a binding or in shared memory. No index leaves them, whatever the Low IR says.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub memory: Memory<'a>,
    /// Where column 0 starts, or would.
    pub start: Val<'a>,
    pub pitch: Val<'a>,
    pub len: Val<'a>,
}

#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Storage(Array<'a>),
    Shared(SharedArray<'a>),
}

impl<'a> Matrix<'a> {
    pub fn at(self, row: Val<'a>, column: Val<'a>) -> Place<'a> {
        let (b, index) = (row.builder, self.start + column * self.pitch + row);
        let index = if b.target.detects_overruns {
            b.prelude("inside", &[index, self.len])
        } else {
            index.min(self.len - 1)
        };
        match self.memory {
            Memory::Storage(array) => array.at(index),
            Memory::Shared(array) => array.at(index),
        }
    }
}

/// How many steps a phase takes at once, and a bound on the rows that they reach.
#[derive(Clone, Copy)]
pub struct Block {
    pub width: u32,
    pub height: u32,
}

impl Block {
    pub const SINGLE: Self = Self { width: 1, height: 0 };
}

/// One thread's view of a phase. All threads of a workgroup run it, so that barriers are uniform.
#[derive(Clone, Copy)]
pub struct ColumnGroup<'a> {
    pub b: &'a Builder,
    pub zero: Val<'a>,
    /// The number of the step, or of the block of steps.
    pub step: Val<'a>,
    pub steps: Val<'a>,
    pub block: Block,
    pub rows: Val<'a>,
    pub columns: Val<'a>,
    /// The column group's column, or the number of its pair.
    pub column: Val<'a>,
    /// Whether there is such a column. If not, the column group only keeps the barriers.
    pub is_live: Val<'a>,
    pub lane: Val<'a>,
    pub(super) lanes: u32,
    pub(super) matrix: Matrix<'a>,
    /// It has a column for each step.
    pub(super) operand: Option<Matrix<'a>>,
    /// The column of the workgroup's first column group.
    pub(super) first: Val<'a>,
    pub(super) threads: u32,
    /// How many workgroups share the matrix.
    pub(super) workgroups: Val<'a>,
    /// In a workgroup that loops over the steps: the first one that it may leave out.
    pub(super) last_step: Option<Place<'a>>,
}

impl<'a> ColumnGroup<'a> {
    pub fn at(&self, row: Val<'a>, column: Val<'a>) -> Place<'a> {
        self.matrix.at(row, column)
    }

    /// An element of the column group's own column.
    pub fn own(&self, row: Val<'a>) -> Place<'a> {
        self.at(row, self.column)
    }

    pub fn block_start(&self) -> Val<'a> {
        (self.step * self.block.width).bind("start")
    }

    /// The block's first step, and the one after its last.
    pub fn block_steps(&self) -> [Val<'a>; 2] {
        let start = self.block_start();
        [start, (start + self.block.width).min(self.steps).max(start).bind("end")]
    }

    /// The number of the workgroup's first thread among all those of its matrix.
    pub fn first_thread(&self) -> Val<'a> {
        self.first * self.lanes
    }

    /// One of this step's numbers in the second operand.
    pub fn given(&self, number: Val<'a>) -> Val<'a> {
        self.operand.expect("the algorithm has a step_len").at(number, self.step).get()
    }

    /// The rows that remain beside so many `extra` ones.
    pub fn rows_without(&self, extra: u32) -> Val<'a> {
        (self.rows.max(extra) - extra).bind("rows")
    }

    /// The same column group, idle unless `condition` holds. That is the same in all its lanes.
    pub fn only_if(&self, condition: Val<'a>) -> Self {
        Self { is_live: (self.is_live & condition).bind("live"), ..*self }
    }

    /// Has one column group of the matrix work on `column`.
    pub fn lead(&self, column: Val<'a>, body: impl FnOnce(&Self)) {
        self.b.when(self.first.equals(0), || {
            body(&Self { column, ..self.only_if(self.column.equals(0)) })
        });
    }

    /// Deals the rows from `start` to before `end` out to the lanes, beginning with lane 0.
    pub fn each_row(&self, [start, end]: [Val<'a>; 2], body: impl FnOnce(Val<'a>)) {
        let end = self.is_live.select(end, self.b.u32(0)).bind("end");
        self.b.count([start + self.lane, end], self.lanes, body);
    }

    /// Runs `body` in the lane that [`Self::each_row`] gives the row so far past its start.
    pub fn in_lane_of(&self, offset: Val<'a>, body: impl FnOnce()) {
        self.b.when(self.is_live & self.lane.equals(offset % self.lanes), body);
    }

    /// Runs `body` in lane 0.
    pub fn once(&self, body: impl FnOnce()) {
        self.in_lane_of(self.b.u32(0), body);
    }

    /// Each of `terms`, summed over the rows.
    pub fn sums<const N: usize>(
        &self,
        rows: [Val<'a>; 2],
        terms: impl FnOnce(Val<'a>) -> [Val<'a>; N],
    ) -> [Val<'a>; N] {
        self.fold(rows, [self.zero; N], terms, add)
    }

    /// Folds what `terms` gives for each row. Every lane gets the same bits.
    pub fn fold<const N: usize>(
        &self,
        rows: [Val<'a>; 2],
        neutral: [Val<'a>; N],
        terms: impl FnOnce(Val<'a>) -> [Val<'a>; N],
        merge: impl Fn([Val<'a>; N], [Val<'a>; N]) -> [Val<'a>; N],
    ) -> [Val<'a>; N] {
        let partial = neutral.map(|value| self.b.var("partial", value));
        self.each_row(rows, |row| {
            let merged = merge(partial.map(Place::get), terms(row).map(|term| term.bind("v")));
            partial.into_iter().zip(merged).for_each(|(place, value)| place.set(value));
        });
        self.across_lanes(partial.map(Place::get), merge)
    }

    /// What `read` gives in the lane of the row at `offset`, for all lanes.
    pub fn broadcast<const N: usize>(
        &self,
        offset: Val<'a>,
        read: impl FnOnce() -> [Val<'a>; N],
    ) -> [Val<'a>; N] {
        let own = [(); N].map(|()| self.b.var("own", self.zero));
        self.in_lane_of(offset, || own.into_iter().zip(read()).for_each(|(to, from)| to.set(from)));
        self.across_lanes(own.map(Place::get), add)
    }

    /// The first thread's `number`, in a form on which barriers may depend.
    pub fn agreed(&self, number: Val<'a>) -> Val<'a> {
        self.b.reusing_shared(|| {
            let place = self.b.shared(Ty::U32, 1).at(self.b.u32(0));
            self.b.when(self.b.thread().equals(0), || place.set(number));
            place.get_uniform()
        })
    }

    /// Merges the lanes' values, in an order that is the same for all of them.
    pub(super) fn across_lanes<const N: usize>(
        &self,
        own: [Val<'a>; N],
        merge: impl Fn([Val<'a>; N], [Val<'a>; N]) -> [Val<'a>; N],
    ) -> [Val<'a>; N] {
        const { assert!(N as u32 <= MOST_REDUCED) };
        let b = self.b;
        if self.lanes == 1 {
            return own;
        }
        b.reusing_shared(|| {
            let slots = own.map(|value| b.shared(value.ty, self.threads));
            let put = |values: [Val<'a>; N]| {
                slots.iter().zip(values).for_each(|(slot, value)| slot.at(b.thread()).set(value));
            };
            let merged = |first: Val<'a>, count: u32, stride: u32| {
                let part = |number: u32| slots.map(|slot| slot.at(first + number * stride).get());
                (1..count).fold(part(0), |all, n| merge(all, part(n)).map(|each| each.bind("v")))
            };
            put(own);
            b.barrier();
            let mut left = self.lanes;
            while left > RADIX {
                left /= RADIX;
                b.when(self.lane.below(left), || put(merged(b.thread(), RADIX, left)));
                b.barrier();
            }
            let result = merged((b.thread() - self.lane).bind("n"), left, 1);
            b.barrier();
            result
        })
    }

    /// Says that the steps before `end` are needed. Within a step, all callers name the same one.
    pub fn go_on_until(&self, end: Val<'a>) {
        if let Some(last_step) = self.last_step {
            last_step.set(end);
        }
    }

    /// A row's or a step's number, which a matrix holds as a float.
    pub fn as_number(&self, value: Val<'a>) -> Val<'a> {
        value.convert(Ty::U32).bind("n")
    }

    pub fn as_real(&self, number: Val<'a>) -> Val<'a> {
        number.convert(self.zero.ty)
    }
}

pub fn add<'a, const N: usize>(left: [Val<'a>; N], right: [Val<'a>; N]) -> [Val<'a>; N] {
    std::array::from_fn(|number| left[number] + right[number])
}
