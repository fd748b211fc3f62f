//! Products of one row with a workgroup's columns, a few of which go in each round.
//!
//! A thread keeps its runs of K throughout. After each round a subgroup adds up its totals and leaves
//! them in shared memory, so the only barrier is the one before the epilogue.

use super::reduce::{EXCHANGE_BYTES, shuffle_width};
use super::runs::{Patch, Runs};
use super::{COLUMNS, Layout, Range, Reducer, Tile, Workgroup};
use crate::ir::{COLUMN, ReduceOp, Type, ValueId};
use crate::problem::WIDTH;
use crate::shader::{SharedArray, Ty, Val};
use crate::target::Target;

#[derive(Clone, Copy)]
pub struct ColumnSweep {
    /// Those of one round, which cover K.
    pub runs: Runs,
    pub rounds: u32,
}

impl ColumnSweep {
    /// The columns of a workgroup of so many threads.
    pub fn width(self, threads: u32) -> u32 {
        threads / self.runs.lanes * self.runs.patch[COLUMNS] * self.rounds
    }

    /// For so many products.
    pub fn shared_bytes(self, sums: u32, threads: u32, target: &Target) -> u32 {
        4 * self.width(threads) * sums * self.parts(threads, target) + EXCHANGE_BYTES
    }

    /// The subgroups that share a column.
    fn parts(self, threads: u32, target: &Target) -> u32 {
        self.runs.lanes.div_ceil(shuffle_width(target, threads))
    }

    /// Runs the problem, whose last pass holds the products.
    pub fn run(self, g: &Workgroup) {
        let (b, mut passes) = (g.b, g.problem.passes());
        let products = passes.pop().expect("a GEMM has a product");
        let (all, step) = (g.tile[COLUMNS].as_extent(), self.width(g.threads) / self.rounds);

        // The first weights are on their way during the prologue. Their loads must have the form of
        // the later ones, which a known first column might change.
        let is_loop = self.rounds > 1;
        let begin = if is_loop { b.var("start", all.begin).get() } else { all.begin };
        let first = self.round(g, begin, step);
        let loads = Patch::new(&first, self.runs).weight_loads(&products);
        let loads: Vec<_> = loads.into_iter().map(|load| load.bind("q")).collect();
        let next: Vec<_> = loads.iter().filter(|_| is_loop).map(|it| b.var("next", *it)).collect();
        let g = &Patch::new(&first, self.runs).prologue(g, &passes, &products);

        let parts = self.parts(g.threads, &b.target);
        let shared = b.shared(Ty::F32, self.width(g.threads) * products.len() as u32 * parts);
        g.sweep(all, step).each(|range| {
            let round = self.round(g, range.start, step);
            let patch = Patch::new(&round, self.runs);
            if is_loop {
                let loads = patch.weight_loads(&products);
                loads.into_iter().zip(&next).for_each(|(load, next)| b.alias(load, next.get()));
                // The last round loads its own weights again, which costs next to nothing.
                let later =
                    (range.start + step).below(all.end).select(range.start + step, range.start);
                let ahead = self.round(g, later, step);
                let loads = Patch::new(&ahead, self.runs).weight_loads(&products);
                next.iter().zip(loads).for_each(|(next, load)| next.set(load));
            }
            let own = b.thread() / self.runs.lanes * self.runs.patch[COLUMNS];
            let slot = (range.start - all.begin + own) * products.len() as u32;
            self.share(g, patch.own_totals(&products), shared, slot.bind("slot"));
        });
        b.barrier();
        self.store(g, &products, shared);
    }

    /// The workgroup as if its tile were the `len` columns from `start` on.
    fn round<'a>(self, g: &Workgroup<'a>, start: Val<'a>, len: u32) -> Workgroup<'a> {
        let mut round = g.clone();
        round.tile[COLUMNS] = g.extent(COLUMN).range(start, len);
        round
    }

    /// Leaves each subgroup's sums of `totals` in the slots from `first` on. While there are several,
    /// the two sides of a shuffle each take on half of them, so it takes about one shuffle a total.
    fn share<'a>(
        self,
        g: &Workgroup<'a>,
        mut totals: Vec<Val<'a>>,
        shared: SharedArray<'a>,
        mut first: Val<'a>,
    ) {
        let (b, parts, mut replicas) = (g.b, self.parts(g.threads, &g.b.target), 0);
        let width = self.runs.lanes / parts;
        for mask in (0..width.ilog2()).map(|bit| 1 << bit) {
            if totals.len() % 2 == 1 {
                totals.iter_mut().for_each(|it| *it = (*it + it.shuffle_xor(mask)).bind("sum"));
                replicas |= mask;
                continue;
            }
            let is_upper = (b.thread() & mask).differs(0).bind("upper");
            let (lower, upper) = totals.split_at(totals.len() / 2);
            first = first + is_upper.select(b.u32(lower.len() as u32), b.u32(0));
            let add = |(low, high): (&Val<'a>, &Val<'a>)| {
                let (kept, sent) = (is_upper.select(*high, *low), is_upper.select(*low, *high));
                (kept + sent.shuffle_xor(mask)).bind("sum")
            };
            totals = lower.iter().zip(upper).map(add).collect();
        }
        let at = (first * parts + b.thread() % self.runs.lanes / width).bind("n");
        b.when((b.thread() & replicas).equals(0), || {
            (0..).zip(totals).for_each(|(n, total)| shared.at(at + n * parts).set(total));
        });
    }

    /// Adds up the subgroups' sums, and runs the epilogue on them.
    fn store<'a>(self, g: &Workgroup<'a>, products: &[ValueId], shared: SharedArray<'a>) {
        let (b, width, parts) = (g.b, self.width(g.threads), self.parts(g.threads, &g.b.target));
        let (padded, run) =
            (width.next_power_of_two(), if width.is_multiple_of(WIDTH) { WIDTH } else { 1 });
        let threads = (padded / run).min(g.threads);
        let all = g.tile[COLUMNS].as_extent();
        let last = (all.end - all.begin - 1).bind("last");
        for start in (0..width).step_by((threads * run) as usize) {
            let layout = Layout::patch([1, run]).spread(COLUMNS, threads).replicated(g.threads);
            let own = (layout.origin(COLUMNS, b.thread()) + start).bind("n");
            let mut g = g.clone();
            g.tile[COLUMNS] = Range {
                start: (all.begin + start).bind("start"),
                len: threads * run,
                known_in_bounds: 0,
                ..g.tile[COLUMNS]
            };
            b.when(b.thread().below(threads) & own.at_most(last), || {
                let result = |(number, id): (u32, &ValueId)| {
                    let total = |[_, column]: [usize; 2]| {
                        let slot = (own + column as u32).min(last) * products.len() as u32 + number;
                        let each = (0..parts).map(|part| shared.at(slot * parts + part).get());
                        Reducer::Exact(ReduceOp::Add, Type::F32).tree(&each.collect::<Vec<_>>())
                    };
                    (*id, Tile::from_fn(g.tile, layout.clone(), total))
                };
                g.epilogue(&layout, &(0..).zip(products).map(result).collect::<Vec<_>>());
            });
        }
    }
}
