//! Moves a tile's elements between the lanes of a subgroup, with no shared memory.

use std::collections::HashMap;

use super::{COLUMNS, ROWS, Tile};
use crate::problem::WIDTH;

impl Tile<'_> {
    /// The same fragment, with runs of [`WIDTH`] columns in each lane.
    pub(super) fn with_runs(mut self) -> Self {
        for by in (0..WIDTH.ilog2()).map(|bit| 1 << bit) {
            let layout = &self.layout;
            let Some((bit, _)) = layout.strides(COLUMNS).find(|(_, each)| *each == by) else {
                continue;
            };
            let spare = [(COLUMNS, WIDTH), (ROWS, 1)].into_iter().find_map(|(side, least)| {
                Some((side, *layout.offsets[side].iter().find(|offset| **offset >= least)?))
            });
            self = self.traded(bit, by, spare.expect("a lane has four elements or more"));
        }
        self
    }

    /// Lanes that differ in `bit` lie `by` columns apart. Each pair trades half of its elements, and
    /// then lies `far` apart along `side` instead.
    fn traded(&self, bit: u32, by: u32, (side, far): (usize, u32)) -> Self {
        let b = self.values[0].builder;
        let is_upper = (b.thread() & (1 << bit)).differs(0).bind("upper");
        let (old, mut layout) = (&self.layout, self.layout.clone());
        let places = old.positions([1, 1]).map(|at| [0, 1].map(|side| old.offsets[side][at[side]]));
        let held: HashMap<_, _> = places.clone().zip(self.values.iter().copied()).collect();
        let mut new = HashMap::new();
        for near in places.filter(|place| place[side] & far == 0) {
            let mut other = near;
            other[side] += far;
            let (low, high) = (held[&near], held[&other]);
            let got = is_upper.select(low, high).shuffle_xor(1 << bit);
            new.insert(near, is_upper.select(got, low).bind("v"));
            new.insert([near[ROWS], near[COLUMNS] + by], is_upper.select(high, got).bind("v"));
        }
        layout.bits[bit as usize] = Some((side, far));
        layout.offsets[side].retain(|offset| offset & far == 0);
        let columns = &mut layout.offsets[COLUMNS];
        columns.extend(columns.clone().iter().map(|offset| offset + by));
        columns.sort_unstable();
        let element = |at: [usize; 2]| new[&[0, 1].map(|side| layout.offsets[side][at[side]])];
        Self::from_fn(self.block, layout.clone(), element)
    }
}
