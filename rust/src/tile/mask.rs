//! The keys that count for each row of an attention.
//!
//! A mask works at three levels. Steps outside all rows' ranges are never taken, a step whose keys
//! are all dropped is skipped, and in the others single scores are replaced.

use super::{Block, COLUMNS, Layout, Range, Sweep, Tile, Workgroup};
use crate::ir::{COLUMN, DEPTH, DType, KEY, ReduceOp, Value, ValueId};
use crate::problem::Problem;
use crate::shader::{Place, Ty, Val};

pub struct Mask<'a, 'g> {
    g: &'g Workgroup<'a>,
    /// The scores' layout.
    layout: Layout,
    /// The first and the last key for each of this thread's rows, where those are declared.
    first: Option<Vec<Val<'a>>>,
    last: Option<Vec<Val<'a>>>,
    /// Each of [`optional_biases`], and whether any of this thread's rows has it.
    biases: Vec<(ValueId, Val<'a>)>,
    /// Whether a step may branch round the tests of single keys.
    may_branch: bool,
}

impl<'a, 'g> Mask<'a, 'g> {
    /// For the flags through which threads agree on a step, the softmax's among them.
    pub const SHARED_BYTES: u32 = 32;

    /// The problem's own, for the workgroup's rows.
    pub fn new(g: &'g Workgroup<'a>, layout: Layout, may_branch: bool) -> Self {
        let load = |id| g.load(id, [g.tile[0], g.unit()], &layout.of_rows()).values;
        let is_needed =
            |is_zero| !load(is_zero).into_iter().fold(g.b.bool(true), |all, it| all & it);
        let biases =
            optional_biases(g).map(|(id, is_zero)| (id, is_needed(is_zero).bind("has_bias")));
        Self {
            g,
            biases: biases.collect(),
            first: g.problem.mask.first.map(load),
            last: g.problem.mask.last.map(load),
            layout,
            may_branch,
        }
    }

    /// A sweep over the keys that some row may see.
    pub fn sweep(&self, step: u32) -> Sweep<'a, 'g> {
        let g = self.g;
        let [first, last] =
            [(&self.first, ReduceOp::Min), (&self.last, ReduceOp::Max)].map(|(ends, op)| {
                let own = extreme(ends.as_ref()?, op).max(g.b.i32(0));
                Some(g.uniform_extreme(op, own).convert(Ty::U32))
            });
        g.sweep(g.extent(KEY), step).within(first, last)
    }

    /// Runs `body`, unless no row keeps any of these keys.
    pub fn unless_masked(&self, keys: Range<'a>, body: impl FnOnce()) {
        let kept = self.kept([self.g.tile[0], keys]);
        let own = kept
            .and_then(|tile| tile.values.into_iter().reduce(|any, each| (any | each).bind("any")));
        self.g
            .b
            .when_uniform(own.map_or(self.g.b.bool(true), |own| self.g.any(own, keys.start)), body);
    }

    /// The biases of a block of scores. A thread whose rows have none loads nothing.
    pub fn biases(&self, block: Block<'a>) -> impl Iterator<Item = (ValueId, Tile<'a>)> {
        let (g, b) = (self.g, self.g.b);
        self.biases.iter().map(move |&(id, is_needed)| {
            let places: Vec<_> =
                self.layout.positions([1, 1]).map(|_| b.var("bias", b.f32(0.0))).collect();
            b.when(is_needed, || {
                let loaded = g.load(id, block, &self.layout).values;
                places.iter().zip(loaded).for_each(|(place, value)| place.set(value));
            });
            let values = places.iter().map(|place| place.get()).collect();
            (id, Tile { block, layout: self.layout.clone(), values })
        })
    }

    /// The `tiles` of one block, with `masked` at each key that does not count, or lies past the end.
    pub fn apply(&self, tiles: &[Tile<'a>], masked: Val<'a>) -> Vec<Tile<'a>> {
        let (b, tile, kept) = (self.g.b, &tiles[0], self.kept(tiles[0].block));
        let variables = |tile: &Tile<'a>| -> Vec<_> {
            tile.values.iter().map(|value| b.var("masked", *value)).collect()
        };
        let places: Vec<_> = tiles.iter().map(variables).collect();
        // Most steps lie inside the range of every row, and need no test of each key.
        let may_branch = kept.is_none() && self.may_branch;
        let needs_tests = if may_branch { !self.sees_all(tile.block[1]) } else { b.bool(true) };
        b.when(needs_tests, || {
            // Counted from the thread's first key, each of its keys is a literal.
            let origin = tile.coordinate(COLUMNS, 0).convert(Ty::I32).bind("key");
            let [first, last] = [&self.first, &self.last].map(|ends| {
                let relative = |end: &Val<'a>| ((*end).max(b.i32(-1)) - origin).bind("end");
                ends.as_ref().map(|ends| ends.iter().map(relative).collect::<Vec<_>>())
            });
            let offsets = &tile.layout.offsets[COLUMNS];
            for (number, at @ [row, column]) in tile.layout.positions([1, 1]).enumerate() {
                let key = b.i32((offsets[column] - offsets[0]) as i32);
                let tests = [
                    first.as_ref().map(|first| first[row].at_most(key)),
                    last.as_ref().map(|last| key.at_most(last[row])),
                    kept.as_ref().map(|kept| kept.get(at)),
                ];
                let counts = tests
                    .into_iter()
                    .flatten()
                    .fold(tile.in_bounds(COLUMNS, column), |all, each| all & each);
                for places in &places {
                    places[number].update(|value| counts.select(value, masked));
                }
            }
        });
        let read = |places: &Vec<Place<'a>>| places.iter().map(|place| place.get()).collect();
        places.iter().map(|places| Tile { values: read(places), ..tile.clone() }).collect()
    }

    fn kept(&self, block: Block<'a>) -> Option<Tile<'a>> {
        self.g.problem.mask.keep.map(|id| self.g.load(id, block, &self.layout))
    }

    /// Whether all these keys are real, and in the range of each of this thread's rows.
    fn sees_all(&self, keys: Range<'a>) -> Val<'a> {
        let [low, high] = [keys.start, keys.start + (keys.len - 1)];
        let tests = [
            (keys.known_in_bounds < keys.len).then(|| high.below(keys.extent.end)),
            self.first
                .as_ref()
                .map(|ends| extreme(ends, ReduceOp::Max).at_most(low.convert(Ty::I32))),
            self.last
                .as_ref()
                .map(|ends| high.convert(Ty::I32).at_most(extreme(ends, ReduceOp::Min))),
        ];
        tests.into_iter().flatten().fold(self.g.b.bool(true), |all, each| all & each)
    }
}

/// Each value that is loaded for every score but is zero in some whole rows, with the condition
/// that says so.
fn optional_biases<'g>(g: &'g Workgroup) -> impl Iterator<Item = (ValueId, ValueId)> + 'g {
    let values = &g.problem.values;
    let [by_key, by_depth, by_column] = [KEY, DEPTH, COLUMN].map(|axis| g.problem.dependents(axis));
    values.iter().enumerate().filter_map(move |(id, value)| {
        let Value::Select(is_zero, zero, bias) = *value else { return None };
        let is_optional = values[zero] == Value::Const(DType::F32, 0)
            && by_key[bias]
            && !(by_key[is_zero] || by_depth[id] || by_column[id]);
        (is_optional && !reads_a_sum(g.problem, id)).then_some((id, is_zero))
    })
}

pub fn reads_a_sum(problem: &Problem, id: ValueId) -> bool {
    let mut needed = problem.needed(&[id], |_| false).into_iter().zip(&problem.values);
    needed.any(|(is_needed, value)| is_needed && value.is_reduction())
}

fn extreme<'a>(values: &[Val<'a>], op: ReduceOp) -> Val<'a> {
    let further = |a: Val<'a>, b: &Val<'a>| {
        (if op == ReduceOp::Min { a.min(*b) } else { a.max(*b) }).bind("v")
    };
    values[1..].iter().fold(values[0], further)
}
