//! Inclusive scans along a row that takes several tiles.
//!
//! A thread scans its own neighbouring elements, the row's threads scan their totals by subgroup
//! shuffles and through shared memory, and a carry links tile to tile.

use super::reduce::EXCHANGE_BITS;
use super::{COLUMNS, Layout, Reducer, Tile, Workgroup};
use crate::problem::WIDTH;
use crate::shader::{Place, Val};

pub struct RunningScan<'a> {
    reducer: Reducer,
    carry: Place<'a>,
}

impl<'a> RunningScan<'a> {
    pub fn new(g: &Workgroup<'a>, reducer: Reducer) -> Self {
        Self { reducer, carry: g.b.var("carry", reducer.identity(g.b)) }
    }

    /// The scan over the row's next tile, in each step of which a thread holds one run.
    pub fn next(&self, g: &Workgroup<'a>, tile: &Tile<'a>) -> Tile<'a> {
        let (reducer, mut values) = (self.reducer, Vec::new());
        for run in tile.filled(COLUMNS, reducer.identity(g.b)).values.chunks(WIDTH as usize) {
            let mut running = vec![run[0]];
            for item in &run[1..] {
                running.push(reducer.apply(running[running.len() - 1], *item).bind("v"));
            }
            let (carry, own) = (self.carry.get(), running[running.len() - 1]);
            let [before, total] = g.scan_across_threads(own, reducer, &tile.layout);
            self.carry.set(reducer.apply(carry, total));
            let before = reducer.apply(carry, before).bind("v");
            values.extend(running.into_iter().map(|item| reducer.apply(before, item).bind("v")));
        }
        Tile { values, ..tile.clone() }
    }
}

impl<'a> Workgroup<'a> {
    /// `own` reduced over the threads before this one in its row, and over all of them.
    pub(super) fn scan_across_threads(
        &self,
        own: Val<'a>,
        reducer: Reducer,
        layout: &Layout,
    ) -> [Val<'a>; 2] {
        let (thread, (near, far)) = (self.b.thread(), self.row_bits(layout, own.ty));
        let (mut before, mut total) = (reducer.identity(self.b).bind("v"), own);
        let mut precede = |is_earlier: Val<'a>, other: Val<'a>| {
            before = is_earlier.select(reducer.apply(other, before), before).bind("v");
        };
        for mask in near {
            let other = total.shuffle_xor(mask);
            precede((thread & mask).differs(0), other);
            total = reducer.apply(total, other).bind("v");
        }
        for masks in far.chunks(EXCHANGE_BITS) {
            let (all, own_bits) = (self.exchange(total, masks), thread & masks.iter().sum::<u32>());
            for (bits, other) in all.iter().rev().skip(1) {
                precede(self.b.u32(*bits).below(own_bits), *other);
            }
            total = reducer.tree(&all.into_iter().map(|each| each.1).collect::<Vec<_>>());
        }
        [before, total]
    }
}
