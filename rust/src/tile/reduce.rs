//! Reductions along the rows of tiles: within a thread, then by subgroup shuffles, and last through
//! shared memory.

use super::{Block, COLUMNS, Layout, ROWS, Tile, Workgroup};
use crate::access::scalar;
use crate::ir::{ReduceOp, Type, Value, ValueId};
use crate::shader::{Builder, Builtin, Place, Scalar, Ty, Val};
use crate::target::Target;

/// The most shared memory that a reduction of one type takes.
pub const EXCHANGE_BYTES: u32 = 4096;
/// The bits of the thread's number that one exchange covers: a thread reads 16 partial results.
pub(super) const EXCHANGE_BITS: usize = 4;
/// No adapter's subgroups are larger, so a workgroup of this size has only full ones.
const LARGEST_SUBGROUP: u32 = 128;

#[derive(Clone, Copy)]
pub enum Reducer {
    Exact(ReduceOp, Type),
    /// The built-in maximum of floats, which may lose a NaN.
    FastMax,
}

impl Reducer {
    pub fn identity(self, b: &Builder) -> Val<'_> {
        match self {
            Self::Exact(op, of) => scalar::identity(b, op, of),
            Self::FastMax => scalar::identity(b, ReduceOp::Max, Type::F32),
        }
    }

    pub fn apply<'a>(self, left: Val<'a>, right: Val<'a>) -> Val<'a> {
        match self {
            Self::Exact(op, of) => scalar::apply(op.op(), of, &[left, right]),
            Self::FastMax => left.max(right),
        }
    }

    /// Pairwise, which rounds less and waits less than a chain.
    pub fn tree<'a>(self, items: &[Val<'a>]) -> Val<'a> {
        if let [only] = items {
            return *only;
        }
        let (left, right) = items.split_at(items.len().next_power_of_two() / 2);
        self.apply(self.tree(left), self.tree(right)).bind("v")
    }
}

/// A reduction of each row over several tiles. Each thread keeps its own totals until the end.
pub struct Reduction<'a> {
    reducer: Reducer,
    layout: Layout,
    pub(super) totals: Vec<Place<'a>>,
}

impl<'a> Reduction<'a> {
    /// For tiles in this layout.
    pub fn new(g: &Workgroup<'a>, reducer: Reducer, layout: &Layout) -> Self {
        let totals = layout.offsets[ROWS].iter().map(|_| g.b.var("total", reducer.identity(g.b)));
        Self { reducer, layout: layout.clone(), totals: totals.collect() }
    }

    /// Takes in the real elements of a tile.
    pub fn add(&self, tile: &Tile<'a>) {
        for (row, total) in tile.rows().zip(&self.totals) {
            let items: Vec<_> = (0..row.len())
                .map(|column| (tile.in_bounds(COLUMNS, column), row[column]))
                .collect();
            for run in items.chunk_by(|a, b| a.0 == b.0) {
                let (in_bounds, values) =
                    (run[0].0, run.iter().map(|item| item.1).collect::<Vec<_>>());
                let item = in_bounds
                    .select(self.reducer.tree(&values), self.reducer.identity(in_bounds.builder));
                total.update(|total| self.reducer.apply(total, item));
            }
        }
    }

    /// The result for each of this thread's rows.
    pub fn finish(&self, g: &Workgroup<'a>) -> Vec<Val<'a>> {
        g.across_threads(
            self.totals.iter().map(|total| total.get()).collect(),
            self.reducer,
            &self.layout,
        )
    }
}

impl<'a> Workgroup<'a> {
    /// The argument of each of the problem's reductions in `pass`, and that reduction.
    pub fn start_reductions(
        &self,
        pass: &[ValueId],
        layout: &Layout,
    ) -> (Vec<ValueId>, Vec<Reduction<'a>>) {
        let start = |id: &ValueId| {
            let Value::Reduce(op, argument) = self.problem.values[*id] else {
                unreachable!("it is in a pass")
            };
            (argument, Reduction::new(self, Reducer::Exact(op, self.types[*id]), layout))
        };
        pass.iter().map(start).unzip()
    }

    /// The reduction of each of this thread's rows of `tile`, with its elements past the end.
    pub(super) fn reduce(&self, tile: &Tile<'a>, reducer: Reducer) -> Vec<Val<'a>> {
        self.across_threads(
            tile.rows().map(|row| reducer.tree(row)).collect(),
            reducer,
            &tile.layout,
        )
    }

    /// A tile of one column, from a result for each row of a tile of `block` in `layout`.
    pub fn column(&self, block: Block<'a>, layout: &Layout, values: Vec<Val<'a>>) -> Tile<'a> {
        Tile { block: [block[0], self.unit()], layout: layout.of_rows(), values }
    }

    /// Reduces each of `values` over the threads that share this one's rows. All get the results.
    fn across_threads(
        &self,
        mut values: Vec<Val<'a>>,
        reducer: Reducer,
        layout: &Layout,
    ) -> Vec<Val<'a>> {
        let (near, far) = self.row_bits(layout, values[0].ty);
        for mask in near {
            values.iter_mut().for_each(|value| {
                *value = reducer.apply(*value, value.shuffle_xor(mask)).bind("v")
            });
        }
        // Floats go four at a time.
        let batch = if values[0].ty == Ty::F32 && values.len().is_multiple_of(4) { 4 } else { 1 };
        for masks in far.chunks(EXCHANGE_BITS) {
            values = values
                .chunks(batch)
                .flat_map(|batch| self.reduce_through_memory(batch, reducer, masks))
                .collect();
        }
        values
    }

    fn reduce_through_memory(
        &self,
        values: &[Val<'a>],
        reducer: Reducer,
        masks: &[u32],
    ) -> Vec<Val<'a>> {
        let all = self.exchange(Val::vector(values), masks);
        let part = |each: Val<'a>, number| if values.len() == 1 { each } else { each.part(number) };
        let parts = |number| all.iter().map(|(_, each)| part(*each, number)).collect::<Vec<_>>();
        (0..values.len() as u32).map(|number| reducer.tree(&parts(number))).collect()
    }

    /// The bits of a thread's number that move it along its row, as masks: those across which a
    /// value of this type can be shuffled, and the rest.
    pub(super) fn row_bits(&self, layout: &Layout, ty: Ty) -> (Vec<u32>, Vec<u32>) {
        let shuffled = if ty.scalar() == Scalar::F64 {
            1
        } else {
            shuffle_width(&self.b.target, self.threads)
        };
        layout.strides(COLUMNS).map(|(bit, _)| 1 << bit).partition(|mask| *mask < shuffled)
    }

    /// For each thread whose number differs from this one's in `masks` alone, in order: those bits
    /// of its number, and its `own` value.
    pub(super) fn exchange(&self, own: Val<'a>, masks: &[u32]) -> Vec<(u32, Val<'a>)> {
        let b = self.b;
        let distances = masks.iter().fold(vec![0], |all: Vec<u32>, mask| {
            all.iter().copied().chain(all.iter().map(|each| each + mask)).collect()
        });
        let first = (b.thread() & !masks.iter().sum::<u32>()).bind("n");
        b.reusing_shared(|| {
            let shared = b.shared(own.ty, self.threads);
            shared.at(b.thread()).set(own);
            b.barrier();
            let all =
                distances.iter().map(|bits| (*bits, shared.at(first + *bits).get())).collect();
            b.barrier();
            all
        })
    }

    /// The first thread's `value`, as one that control flow may depend on.
    pub(super) fn uniform(&self, value: Val<'a>) -> Val<'a> {
        let cell = self.b.shared(value.ty, 1).at(self.b.u32(0));
        self.b.when(self.b.thread().equals(0), || cell.set(value));
        cell.get_uniform()
    }

    /// The least or the largest of all threads' `i32`, as a value that control flow may depend on.
    pub(super) fn uniform_extreme(&self, op: ReduceOp, value: Val<'a>) -> Val<'a> {
        let (b, function) =
            (self.b, if op == ReduceOp::Min { Builtin::AtomicMin } else { Builtin::AtomicMax });
        let cell = b.shared(Ty::Atomic(Scalar::I32), 1).at(b.u32(0));
        b.when(b.thread().equals(0), || cell.set(value));
        b.barrier();
        cell.atomic(function, value);
        cell.get_uniform()
    }

    /// Whether `condition` holds in any thread, likewise. It may err towards yes. Each time that a
    /// loop comes here needs another `stamp`, which spares clearing the flag.
    pub(super) fn any(&self, condition: Val<'a>, stamp: Val<'a>) -> Val<'a> {
        let cell = self.b.shared(Ty::Atomic(Scalar::U32), 1).at(self.b.u32(0));
        self.b.when(condition, || cell.set(!stamp));
        cell.get_uniform().equals(!stamp)
    }
}

/// How many neighbours can shuffle among themselves, in a workgroup of so many threads.
pub(super) fn shuffle_width(target: &Target, threads: u32) -> u32 {
    // An adapter with tensor cores is probed from two of its largest subgroups on.
    let least = target.tensor_cores.map_or(LARGEST_SUBGROUP, |cores| 2 * cores.subgroup);
    target.subgroup_size.filter(|_| threads >= least).unwrap_or(1)
}
