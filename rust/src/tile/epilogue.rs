//! The epilogue of a product: the scalar program and the stores, on a tile of sums.
//!
//! A thread holds up to 128 sums. Written out for each of them, a costly program outgrows the
//! instruction cache, and then takes longer than the product. So it runs in a loop over slices of
//! the thread's sums.

use super::{Accumulator, COLUMNS, Layout, ROWS, Range, Tile, Workgroup};
use crate::ir::{COLUMN, ROW, ValueId};
use crate::problem::WIDTH;

/// About the most instructions that a thread's epilogue is written out in.
const LONGEST_UNROLLED: f64 = 2048.0;
/// Each round waits for its own loads, so there are few.
const MOST_ROUNDS: usize = 4;

impl<'a> Workgroup<'a> {
    /// Runs the epilogue on some accumulators of one shape, which stand for these values.
    pub fn store_sums<'g>(&self, sums: impl Iterator<Item = (ValueId, &'g Accumulator<'a, 'g>)>)
    where
        'a: 'g,
    {
        let results: Vec<_> = sums.map(|(id, sum)| (id, sum.finish())).collect();
        let whole = &results[0].1.layout;
        let Some((side, slice)) = self.slice_of(whole) else {
            return self.epilogue(whole, &results);
        };
        let (b, len) = (self.b, slice.offsets[side].len());
        let rounds = whole.offsets[side].len() / len;
        b.count([b.u32(0), b.u32(rounds as u32)], 1, |round| {
            // Registers cannot be indexed, so each round copies its own.
            let own = |first: usize| {
                let elements = results.iter().flat_map(|(_, tile)| {
                    slice.positions([1, 1]).map(move |mut at| {
                        at[side] += first;
                        tile.get(at)
                    })
                });
                elements.chain([b.u32(whole.offsets[side][first])]).collect::<Vec<_>>()
            };
            let places: Vec<_> = own(0).into_iter().map(|value| b.var("own", value)).collect();
            for each in 1..rounds {
                b.when(round.equals(each as u32), || {
                    places.iter().zip(own(each * len)).for_each(|(place, value)| place.set(value));
                });
            }
            let mut values: Vec<_> = places.iter().map(|place| place.get()).collect();
            let (mut g, all) = (self.clone(), self.tile[side]);
            g.tile[side] = Range {
                start: (all.start + values.pop().expect("the offset comes last")).bind("start"),
                known_in_bounds: if all.known_in_bounds == all.len { all.len } else { 0 },
                ..all
            };
            let sliced = results.iter().zip(values.chunks(values.len() / results.len())).map(
                |((id, _), own)| {
                    (*id, Tile { block: g.tile, layout: slice.clone(), values: own.to_vec() })
                },
            );
            g.epilogue(&slice, &sliced.collect::<Vec<_>>());
        });
    }

    /// The side to loop along and the first round's part of `layout`, if a loop is called for.
    fn slice_of(&self, layout: &Layout) -> Option<(usize, Layout)> {
        let [by_element, by_row, by_column] = self.epilogue_instructions();
        if by_element * layout.positions([1, 1]).count() as f64 <= LONGEST_UNROLLED {
            return None;
        }
        // What varies only along the other side is computed again in each round.
        let (side, unit) = if by_column > by_row + by_element / 2.0 {
            (COLUMNS, WIDTH as usize)
        } else {
            (ROWS, 1)
        };
        let offsets = &layout.offsets[side];
        let repeats = |len: &usize| {
            let is_like_first = |slice: &[u32]| {
                slice.iter().map(|at| at - slice[0]).eq(offsets[..*len].iter().copied())
            };
            len.is_multiple_of(unit) && offsets.chunks(*len).all(is_like_first)
        };
        let len = (offsets.len().div_ceil(MOST_ROUNDS)..offsets.len()).find(repeats)?;
        let mut slice = layout.clone();
        slice.offsets[side].truncate(len);
        Some((side, slice))
    }

    /// Those for each element, and those that a whole row or a whole column shares.
    fn epilogue_instructions(&self) -> [f64; 3] {
        let problem = self.problem;
        let roots: Vec<_> = problem.stores.iter().flat_map(|store| store.arguments()).collect();
        let needed = problem.needed(&roots, |id| problem.values[id].is_reduction());
        let [by_row, by_column] = [ROW, COLUMN].map(|axis| problem.dependents(axis));
        [(true, true), (true, false), (false, true)].map(|varies| {
            let own = (0..needed.len())
                .filter(|id| needed[*id] && (by_row[*id], by_column[*id]) == varies);
            own.map(|id| problem.instructions(id, &self.types)).sum()
        })
    }
}
