//! A stable radix sort of each row of a tile, in shared memory.
//!
//! Each thread holds a run of neighbouring items, each a word with 16 bits of its key above the slot
//! that it came from. A pass sorts them by four of those bits. The threads count their own digits,
//! a scan over all counters by digit and then by thread gives each item its rank, and the items
//! move there. Two counters share a word, for the digits `d` and `d + 8`.

use super::{Block, COLUMNS, Layout, Reducer, Tile, Workgroup};
use crate::access::scalar;
use crate::ir::{DType, ReduceOp, Type, ValueId};
use crate::shader::{Place, SharedArray, Ty, Val};

/// A thread's words of counters. The ninth stays zero, and keeps the scan free of bank conflicts.
const COUNTERS: u32 = 9;
const SUM: Reducer = Reducer::Exact(ReduceOp::Add, Type::I32);

pub struct BlockSort<'a, 'g> {
    g: &'g Workgroup<'a>,
    block: Block<'a>,
    /// That of loads, in which neighbouring threads hold neighbouring points.
    striped: Layout,
    lanes: u32,
    steps: u32,
    /// A slot for each point of the tile. The counters lie here too.
    shared: SharedArray<'a>,
    /// The first thread of this one's row.
    leader: Val<'a>,
}

impl<'a, 'g> BlockSort<'a, 'g> {
    /// With an odd number of `steps`, the threads' runs begin in different banks.
    pub fn new(g: &'g Workgroup<'a>, block: Block<'a>, striped: Layout) -> Self {
        let steps = striped.offsets[COLUMNS].len() as u32;
        let lanes = striped.len(COLUMNS) / steps;
        let shared = g.b.shared(Ty::U32, g.threads * steps.max(COUNTERS));
        let leader = (g.b.thread() / lanes * lanes).bind("leader");
        Self { g, block, striped, lanes, steps, shared, leader }
    }

    /// The shared memory that it takes, with that of its scan.
    pub fn bytes(threads: u32, steps: u32) -> u32 {
        4 * threads * (steps.max(COUNTERS) + 1)
    }

    /// For each point in `layout`, whose vectors have this `width`, the slot of the item that a sort
    /// by `key` puts there.
    pub fn order(&self, key: ValueId, layout: &Layout, width: u32) -> Tile<'a> {
        let (b, dtype) = (self.g.b, self.g.problem.exact_dtype(key));
        let bits = 8 * dtype.bytes() as u32;
        let items: Vec<_> = (0..self.steps).map(|n| b.var("item", self.own_slot(n))).collect();
        let round = |low: Val<'a>| {
            let keys = self.g.load(key, self.block, &self.striped);
            let parts = keys.map(|key, _| sixteen_bits(key, dtype, low));
            self.publish(&parts.filled(COLUMNS, b.u32(0xffff)));
            for item in &items {
                let slot = (item.get() & 0xffff).bind("slot");
                item.set((self.shared.at(slot).get() << 16) | slot);
            }
            b.count([b.u32(16), b.u32(16 + bits.min(16))], 4, |shift| self.pass(&items, shift));
        };
        if bits <= 16 {
            round(b.u32(0));
        } else {
            b.count([b.u32(0), b.u32(bits)], 16, round);
        }

        // Like any thread past the end, one here repeats the last real point or vector.
        let last = (self.block[COLUMNS].extent.end.max(width) - width).bind("last");
        let origin = layout.origin(COLUMNS, b.thread());
        Tile::from_fn(self.block, layout.clone(), |[_, column]| {
            let offset = layout.offsets[COLUMNS][column];
            let place = (origin + (offset - offset % width)).min(last) + offset % width;
            (self.shared.at(self.row_start() + place).get() & 0xffff).bind("slot")
        })
    }

    /// Each of `values` at the slots in `order`.
    pub fn gather(&self, values: &[ValueId], order: &Tile<'a>) -> Vec<Tile<'a>> {
        let tiles = self.g.map(values, self.block, &self.striped, &[]);
        let moved = |(tile, id): (&Tile<'a>, &ValueId)| {
            tile.moved_as_words(self.g.types[*id], |words| {
                self.publish(words);
                order.map(|slot, _| self.shared.at(slot).get())
            })
        };
        tiles.iter().zip(values).map(moved).collect()
    }

    fn pass(&self, items: &[Place<'a>], shift: Val<'a>) {
        let b = self.g.b;
        let first = (self.leader * (COUNTERS - 1) + b.thread()).bind("counters");
        b.barrier();
        (0..COUNTERS).for_each(|n| self.shared.at(first + n * self.lanes).set(b.u32(0)));
        let counted = items.iter().map(|item| {
            let item = item.get();
            let digit = (item >> shift).bind("digit");
            let counter = self.shared.at((first + (digit & 7) * self.lanes).bind("n"));
            let (half, before) = (((digit & 8) * 2).bind("half_word"), counter.get());
            counter.set(before + (b.u32(1) << half));
            (item, counter, half, before)
        });
        let counted: Vec<_> = counted.collect();
        b.barrier();
        self.scan_counters();
        b.barrier();
        let ranked = counted.into_iter().map(|(item, counter, half, before)| {
            (item, (((counter.get() + before) >> half) & 0xffff).bind("rank"))
        });
        let ranked: Vec<_> = ranked.collect();
        b.barrier();
        ranked.into_iter().for_each(|(item, rank)| self.shared.at(rank).set(item));
        b.barrier();
        (0..).zip(items).for_each(|(n, item)| item.set(self.shared.at(self.own_slot(n)).get()));
    }

    /// Leaves in each counter the slot of the first item that it counted.
    fn scan_counters(&self) {
        let first = (self.g.b.thread() * COUNTERS).bind("n");
        let places: Vec<_> = (0..COUNTERS).map(|n| self.shared.at(first + n)).collect();
        let counts: Vec<_> = places.iter().map(|place| place.get()).collect();
        let own = SUM.tree(&counts).bitcast(Ty::I32).bind("v");
        let [before, total] =
            self.g.scan_across_threads(own, SUM, &self.striped).map(|it| it.bitcast(Ty::U32));
        // All of the low digits come before the high ones.
        let mut slots = (before + (total << 16) + self.row_start() * 0x1_0001).bind("slots");
        for (place, count) in places.iter().zip(counts) {
            place.set(slots);
            slots = (slots + count).bind("slots");
        }
    }

    /// Puts each word of a striped tile in its point's slot.
    fn publish(&self, words: &Tile<'a>) {
        let b = self.g.b;
        let first = (self.row_start() + self.striped.origin(COLUMNS, b.thread())).bind("n");
        b.barrier();
        for (offset, word) in self.striped.offsets[COLUMNS].iter().zip(&words.values) {
            self.shared.at(first + *offset).set(*word);
        }
        b.barrier();
    }

    fn row_start(&self) -> Val<'a> {
        self.leader * self.steps
    }

    fn own_slot(&self, step: u32) -> Val<'a> {
        self.g.b.thread() * self.steps + step
    }
}

/// The bits from `low` on of an unsigned number that sorts as `key` does.
fn sixteen_bits<'a>(key: Val<'a>, dtype: DType, low: Val<'a>) -> Val<'a> {
    let bits = scalar::encode(dtype, key);
    let word = match dtype {
        DType::U8 => bits,
        DType::I64 => low.below(32).select(bits.part(0), bits.part(1) ^ (1 << 31)),
        _ => bits ^ (1 << (8 * dtype.bytes() - 1)),
    };
    (word >> (low % 32)) & 0xffff
}
