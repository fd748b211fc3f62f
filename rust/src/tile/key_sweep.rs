//! A softmax over keys that are dealt out to teams of lanes. Each thread holds a run of the depth
//! and a run of the columns, for all the workgroup's queries.

use super::reduce::shuffle_width;
use super::softmax::Exponential;
use super::{COLUMNS, Layout, Mask, ROWS, Reducer, Tile, Workgroup};
use crate::access::{Point, Run};
use crate::ir::{Attention, COLUMN, DEPTH, KEY, Precision, ReduceOp, Type, ValueId};
use crate::problem::WIDTH;
use crate::shader::{Builtin, Place, Scalar, Ty, Val};
use crate::target::Target;

const SUM: Reducer = Reducer::Exact(ReduceOp::Add, Type::F32);

#[derive(Clone, Copy)]
pub struct KeySweep {
    pub queries: u32,
    /// Those that a team takes in a round.
    pub keys: u32,
    /// The threads of a team.
    pub lanes: u32,
    pub run: u32,
}

/// A query's softmax over some of the keys.
struct Partial<'a> {
    max: Val<'a>,
    /// The sum of the weights, and then those of the weighted values.
    sums: Vec<Val<'a>>,
}

/// A query, with the first and the last key that count for it.
struct Query<'a> {
    point: Point<'a>,
    bounds: [Option<Val<'a>>; 2],
    max: Place<'a>,
    sums: Vec<Place<'a>>,
}

struct Team<'a, 'g> {
    g: &'g Workgroup<'a>,
    sweep: KeySweep,
    attention: &'g Attention,
    exponential: Exponential,
}

impl KeySweep {
    pub fn shared_bytes(self, threads: u32, target: &Target) -> u32 {
        let subgroups = threads / shuffle_width(target, threads);
        4 * subgroups * self.queries * (self.lanes * self.run + WIDTH) + Mask::SHARED_BYTES
    }

    /// For attention with one score and one output.
    pub fn run(self, g: &Workgroup, attention: &Attention) {
        // The built-in exponential meets infinities and NaN here, which fast math may get wrong.
        let is_rounded =
            attention.outputs[0].1.precision != Precision::Exact && g.b.target.keeps_special_values;
        let team = Team { g, sweep: self, attention, exponential: Exponential { is_rounded } };
        let queries: Vec<_> = (0..self.queries as usize).map(|row| team.query(row)).collect();
        let ([begin, stop], teams) = (team.seen_keys(&queries), g.threads / self.lanes);
        g.b.count([begin, stop], teams * self.keys, |start| {
            let first = (start + g.b.thread() / self.lanes).bind("key");
            let keys = (0..self.keys).map(|number| (first + number * teams).bind("key"));
            team.take(&queries, &keys.collect::<Vec<_>>(), stop);
        });
        team.store(queries.iter().map(|query| team.in_subgroup(query)).collect());
    }
}

impl<'a> Team<'a, '_> {
    fn query(&self, row: usize) -> Query<'a> {
        let (g, b, mask) = (self.g, self.g.b, self.g.problem.mask);
        let layout = Layout::patch([self.sweep.queries, 1]);
        let point = g.locate(g.tile, &layout, [row, 0], None).0;
        // The loop finds these bound.
        self.run_of(self.attention.scores[0].1.a, &point, DEPTH);
        Query {
            bounds: [mask.first, mask.last].map(|id| Some(g.values(&[id?], &point)[0][0])),
            max: b.var("row_max", Reducer::FastMax.identity(b)),
            sums: (0..=self.sweep.run).map(|_| b.var("sum", b.f32(0.0))).collect(),
            point,
        }
    }

    /// The first key that some query may see, and the end of those.
    fn seen_keys(&self, queries: &[Query<'a>]) -> [Val<'a>; 2] {
        let (all, zero) = (self.g.extent(KEY), self.g.b.i32(0));
        let bounds = |side: usize| queries.iter().filter_map(move |query| query.bounds[side]);
        let first = bounds(0).reduce(Val::min).map(|it| it.max(zero).convert(Ty::U32));
        let last = bounds(1).reduce(Val::max).map(|it| it.max(zero).convert(Ty::U32));
        // All threads agree on these, but a browser must be shown that before they may shuffle.
        let [first, last] = [first, last].map(|bound| bound.map(|it| self.g.uniform(it)));
        [
            first.map_or(all.begin, |first| first.max(all.begin)).bind("begin"),
            last.map_or(all.end, |last| all.end.min(last + 1)).bind("stop"),
        ]
    }

    /// Where this thread's run along `axis` starts, and whether that needed no clamp.
    fn own_run(&self, axis: usize) -> [Val<'a>; 2] {
        let (b, KeySweep { lanes, run, .. }) = (self.g.b, self.sweep);
        let all = self.g.extent(axis).range(b.u32(0), lanes * run);
        all.clamp((b.thread() % lanes * run, (lanes - 1) * run), 0, run)
    }

    fn run_of(&self, id: ValueId, point: &Point<'a>, axis: usize) -> Vec<Val<'a>> {
        let (g, len, mut first) = (self.g, self.sweep.run, point.clone());
        let start = self.own_run(axis)[0] + g.b.size(g.problem.axes[axis].start);
        first.coordinates[axis] = start.bind("n");
        (0..len).map(|number| g.in_run(&[id], &first, Run { axis, len, number })[0]).collect()
    }

    /// Takes in those of `keys` that lie before `stop`.
    fn take(&self, queries: &[Query<'a>], keys: &[Val<'a>], stop: Val<'a>) {
        let (b, Attention { scores, outputs, .. }) = (self.g.b, self.attention);
        let at = |query: &Query<'a>, key: Val<'a>| {
            let mut point = query.point.clone();
            point.coordinates[KEY] = key.min(stop - 1).bind("key");
            point
        };
        // All loads come first, so that they are in flight together.
        let runs =
            |id, axis| keys.iter().map(move |key| self.run_of(id, &at(&queries[0], *key), axis));
        let of_keys: Vec<_> = runs(scores[0].1.b, DEPTH).collect();
        let values: Vec<_> = runs(outputs[0].1.b, COLUMN).collect();

        for query in queries {
            let logit = |(key, run): (&Val<'a>, &Vec<Val<'a>>)| {
                self.logit(query, at(query, *key), run, key.below(stop))
            };
            let logits: Vec<_> = keys.iter().zip(&of_keys).map(logit).collect();
            let old = query.max.get();
            let (max, shift) = self.largest(&[&[old], &logits[..]].concat());
            query.max.set(max);
            let scale = self.exponential.weight(old, shift);
            let mut sums: Vec<_> = query.sums.iter().map(|sum| sum.get() * scale).collect();
            for ((key, logit), values) in keys.iter().zip(logits).zip(&values) {
                let mut weight = self.exponential.weight(logit, shift);
                sums[0] = sums[0] + weight;
                if let Some(factor) = self.attention.factor {
                    let factor = self.g.values(&[factor], &at(query, *key))[0][0];
                    weight = (weight * factor).bind("weight");
                }
                for (sum, value) in sums[1..].iter_mut().zip(values) {
                    // An infinity at the last key must not meet the zero weights past it.
                    let value = key.below(stop).bind("real").select(*value, b.f32(0.0)).bind("v");
                    *sum = weight.apply(Builtin::Fma, &[value, *sum]).bind("sum");
                }
            }
            query.sums.iter().zip(sums).for_each(|(place, sum)| place.set(sum));
        }
    }

    /// At the key of `point`, of which this thread has a `run`.
    fn logit(
        &self,
        query: &Query<'a>,
        mut point: Point<'a>,
        run: &[Val<'a>],
        is_real: Val<'a>,
    ) -> Val<'a> {
        let (g, b, (id, score)) = (self.g, self.g.b, self.attention.scores[0]);
        let own = self.run_of(score.a, &query.point, DEPTH);
        let rest = own.iter().zip(run).skip(1);
        let dot = rest.fold(own[0] * run[0], |sum, (q, k)| q.apply(Builtin::Fma, &[*k, sum]));
        let mut dot = self.own_run(DEPTH)[1].select(dot, b.f32(0.0)).bind("score");
        for bit in 0..self.sweep.lanes.ilog2() {
            dot = (dot + dot.shuffle_xor(1 << bit)).bind("score");
        }
        point.given.insert(id, vec![dot]);

        let (key, value) =
            (point.coordinates[KEY].convert(Ty::I32), |id| g.values(&[id], &point)[0][0]);
        let [first, last] = query.bounds;
        let tests = [
            first.map(|first| first.at_most(key)),
            last.map(|last| key.at_most(last)),
            g.problem.mask.keep.map(value),
        ];
        let counts = tests.into_iter().flatten().fold(is_real, |all, each| all & each);
        let logit = value(self.attention.logit.expect("it has a softmax"));
        counts.select(logit, Reducer::FastMax.identity(b)).bind("logit")
    }

    /// The largest of `logits`, and the shift that goes with it.
    fn largest(&self, logits: &[Val<'a>]) -> (Val<'a>, Val<'a>) {
        let max = self.exponential.larger().tree(logits);
        (max, Exponential::shift(max))
    }

    fn merged(&self, partials: &[Partial<'a>]) -> Partial<'a> {
        let (max, shift) = self.largest(&partials.iter().map(|it| it.max).collect::<Vec<_>>());
        let total = |number: usize| {
            let scaled =
                |it: &Partial<'a>| it.sums[number] * self.exponential.weight(it.max, shift);
            SUM.tree(&partials.iter().map(scaled).collect::<Vec<_>>())
        };
        Partial { max, sums: (0..partials[0].sums.len()).map(total).collect() }
    }

    /// The query's softmax over the keys of all the teams in this subgroup.
    fn in_subgroup(&self, query: &Query<'a>) -> Partial<'a> {
        let own =
            Partial { max: query.max.get(), sums: query.sums.iter().map(|it| it.get()).collect() };
        let bits =
            self.sweep.lanes.ilog2()..shuffle_width(&self.g.b.target, self.g.threads).ilog2();
        bits.fold(own, |own, bit| {
            let sums = own.sums.iter().map(|sum| sum.shuffle_xor(1 << bit)).collect();
            let other = Partial { max: own.max.shuffle_xor(1 << bit), sums };
            self.merged(&[own, other])
        })
    }

    /// Merges the subgroups' results through shared memory, and runs the epilogue.
    fn store(&self, partials: Vec<Partial<'a>>) {
        let (g, b, KeySweep { queries, lanes, run, .. }) = (self.g, self.g.b, self.sweep);
        // A line holds a query's outputs from one subgroup, and then its row max and row sum.
        let (subgroup, line) = (shuffle_width(&b.target, g.threads), lanes * run / WIDTH + 1);
        let shared =
            b.shared(Ty::of_width(Scalar::F32, WIDTH), g.threads / subgroup * queries * line);
        let lane = (b.thread() % subgroup).bind("lane");
        for (row, Partial { max, sums }) in (0..).zip(partials) {
            let start = ((b.thread() / subgroup * queries + row) * line).bind("n");
            b.when(lane.below(lanes), || {
                for (number, part) in (0..).zip(sums[1..].chunks(WIDTH as usize)) {
                    shared.at(start + lane * (run / WIDTH) + number).set(Val::vector(part));
                }
            });
            let totals = Val::vector(&[max, sums[0], max, sums[0]]);
            b.when(lane.equals(0), || shared.at(start + (line - 1)).set(totals));
        }
        b.barrier();

        let shape = [queries, lanes * run];
        let layout = Layout::coalesced(shape, COLUMNS, [WIDTH, shape[COLUMNS]], g.threads);
        b.when(layout.is_first_replica(b.thread()), || {
            let result = |at: [usize; 2]| {
                let [row, column] = [ROWS, COLUMNS]
                    .map(|side| layout.origin(side, b.thread()) + layout.offsets[side][at[side]]);
                let read = |number: u32| {
                    let start = ((row + number * queries) * line).bind("n");
                    let totals = shared.at(start + (line - 1)).get();
                    let outputs = shared.at(start + column / WIDTH).get().parts();
                    Partial { max: totals.part(0), sums: [vec![totals.part(1)], outputs].concat() }
                };
                self.merged(&(0..g.threads / subgroup).map(read).collect::<Vec<_>>())
            };
            let results: Vec<_> = layout.positions([1, WIDTH]).map(result).collect();
            let tile = |part: &dyn Fn(&Partial<'a>, usize) -> Val<'a>| {
                let each =
                    results.iter().flat_map(|it| (0..WIDTH as usize).map(move |n| part(it, n)));
                Tile { block: g.tile, layout: layout.clone(), values: each.collect() }
            };
            let [row_max, row_sum, output] =
                [tile(&|it, _| it.max), tile(&|it, _| it.sums[0]), tile(&|it, n| it.sums[1 + n])];
            g.store_softmax(row_max, row_sum, output);
        });
    }
}
