//! Inclusive scans along a row that takes several tiles.
//!
//! A thread scans its own neighbouring elements, the row's threads scan their totals through shared
//! memory, and a carry links tile to tile.

use super::{COLUMNS, Reducer, Tile, Workgroup};
use crate::shader::{Place, Val};

pub struct RunningScan<'a> {
    reducer: Reducer,
    carry: Place<'a>,
}

impl<'a> RunningScan<'a> {
    pub fn new(g: &Workgroup<'a>, reducer: Reducer) -> Self {
        Self { reducer, carry: g.b.var("carry", reducer.identity(g.b)) }
    }

    /// The scan over the row's next tile, of which each thread holds one run.
    pub fn next(&self, g: &Workgroup<'a>, tile: &Tile<'a>) -> Tile<'a> {
        let (reducer, mut own) = (self.reducer, None);
        let running = tile.filled(COLUMNS, reducer.identity(g.b)).map(|item, _| {
            *own.insert(own.map_or(item, |before| reducer.apply(before, item).bind("v")))
        });
        let before = self.total_before(g, tile, running.values[running.values.len() - 1]);
        running.map(|item, _| reducer.apply(before, item))
    }

    /// The total of all that precedes this thread's run. It also moves the carry past the tile.
    fn total_before(&self, g: &Workgroup<'a>, tile: &Tile<'a>, own: Val<'a>) -> Val<'a> {
        let (b, reducer, carry) = (g.b, self.reducer, self.carry.get());
        let bits: Vec<u32> = tile.layout.strides(COLUMNS).map(|(bit, _)| bit).collect();
        let Some(lowest) = bits.first() else {
            self.carry.set(reducer.apply(carry, own));
            return carry;
        };
        let (lanes, stride) = (1u32 << bits.len(), 1u32 << lowest);
        let lane = (b.thread() / stride % lanes).bind("lane");
        b.reusing_shared(|| {
            let shared = b.shared(own.ty, g.threads);
            let publish = |total| {
                shared.at(b.thread()).set(total);
                b.barrier();
            };
            let earlier = |distance: u32| shared.at(b.thread() - lane.min(distance) * stride).get();
            let total = (0..lanes.ilog2()).map(|level| 1 << level).fold(own, |total, distance| {
                publish(total);
                let joined = reducer.apply(earlier(distance), total);
                b.barrier();
                lane.below(distance).select(total, joined).bind("v")
            });
            publish(total);
            let before = lane.equals(0).select(carry, reducer.apply(carry, earlier(1))).bind("v");
            let whole = shared.at(b.thread() + (b.u32(lanes - 1) - lane) * stride).get();
            self.carry.set(reducer.apply(carry, whole));
            b.barrier();
            before
        })
    }
}
