//! Reductions along K in which a thread takes whole runs of it, for a patch of rows and columns.
//!
//! Nothing passes through shared memory until the threads of a patch add up their totals.

use std::collections::BTreeSet;
use std::iter;

use super::{COLUMNS, Layout, ROWS, Reducer, Tile, Workgroup};
use crate::access::{Point, Run};
use crate::ir::{COLUMN, K, ROW, ReduceOp, Type, Value, ValueId};
use crate::shader::{Builtin, Place, Val};

/// How a workgroup's threads share its tile and K.
#[derive(Clone, Copy)]
pub struct Runs {
    /// A thread's rows and columns.
    pub patch: [u32; 2],
    /// Threads that share a patch.
    pub lanes: u32,
    /// The points in a run.
    pub len: u32,
    /// Runs that a thread has in flight.
    pub steps: u32,
    /// The weights of the next round are loaded while this one's are multiplied.
    pub prefetches: bool,
}

/// A reduction at one point of the patch, which stands for the others along which it is constant.
struct Sum<'a> {
    id: ValueId,
    at: [usize; 2],
    term: Term,
    reducer: Reducer,
    total: Place<'a>,
}

/// What a reduction takes in at each point.
#[derive(Clone, Copy)]
enum Term {
    Plain(ValueId),
    /// `a · (code · scale + offset)`.
    Product {
        a: ValueId,
        code: ValueId,
        scale: Option<ValueId>,
        offset: Option<ValueId>,
    },
}

/// The sums over neighbouring points that have one scale and one offset.
#[derive(Clone, Copy)]
struct Partial<'a> {
    scale: Option<Val<'a>>,
    offset: Option<Val<'a>>,
    of_products: Val<'a>,
    of_a: Val<'a>,
}

impl<'a> Partial<'a> {
    fn added_to(self, total: Val<'a>) -> Val<'a> {
        let fma = |sum: Val<'a>, by, total| sum.apply(Builtin::Fma, &[by, total]);
        let total = self.offset.map_or(total, |offset| fma(self.of_a, offset, total));
        let scaled = self.scale.map(|scale| fma(self.of_products, scale, total));
        scaled.unwrap_or(total + self.of_products).bind("sum")
    }
}

/// What a load finds in one of a thread's columns, from this point of a run on.
#[derive(Clone, Copy)]
struct Element {
    id: ValueId,
    column: usize,
    number: u32,
}

type Loaded<'a> = Vec<(Element, Val<'a>)>;

/// The points of a thread's patch, which know the totals so far.
pub struct Patch<'a, 'g> {
    g: &'g Workgroup<'a>,
    runs: Runs,
    layout: Layout,
    points: Tiled<Point<'a>>,
    results: Vec<(ValueId, Tile<'a>)>,
}

type Tiled<T> = Vec<Vec<T>>;

impl<'a, 'g> Patch<'a, 'g> {
    pub fn new(g: &'g Workgroup<'a>, runs: Runs) -> Self {
        let layout = Layout::patch(runs.patch)
            .replicated(runs.lanes)
            .spread(COLUMNS, g.threads / runs.lanes);
        let [rows, columns] = runs.patch.map(|len| len as usize);
        let point = |row, column| g.locate(g.tile, &layout, [row, column], None).0;
        let points = (0..rows).map(|row| (0..columns).map(|column| point(row, column)).collect());
        Self { g, runs, points: points.collect(), layout, results: Vec::new() }
    }

    /// Runs one pass of reductions over K.
    pub fn reduce(&mut self, pass: &[ValueId]) {
        let (g, Runs { lanes, len, steps, .. }) = (self.g, self.runs);
        let varies = [ROW, COLUMN].map(|axis| g.problem.dependents(axis));
        let owner = |id: ValueId, at: [usize; 2]| {
            [0, 1].map(|side| at[side] * usize::from(varies[side][id]))
        };
        let places =
            self.layout.positions([1, 1]).flat_map(|at| pass.iter().map(move |id| (*id, at)));
        let sums: Vec<_> = places
            .filter(|(id, at)| owner(*id, *at) == *at)
            .map(|(id, at)| self.start(id, at))
            .collect();

        self.hoist(pass);
        let lane = (g.b.thread() % lanes * len).bind("lane");
        let (k, round) = (g.extent(K), lanes * len * steps);
        // Past the end, all threads load the last run, which costs next to nothing.
        let ahead = |start: Val<'a>| {
            let last = k.end.max(len) - len;
            let first = |step| (start + lane + step * lanes * len).min(last).bind("ahead");
            let all = (0..steps).flat_map(|step| self.load_weights(pass, first(step)));
            all.map(|(_, word)| word).collect::<Vec<_>>()
        };
        let first_words = if self.runs.prefetches { ahead(k.begin) } else { Vec::new() };
        let next: Vec<_> = first_words.into_iter().map(|word| g.b.var("next", word)).collect();
        g.sweep(k, round).each(|range| {
            let clamp = |step| range.clamp((lane, (lanes - 1) * len), step * lanes * len, len);
            let starts: Vec<_> = (0..steps).map(clamp).collect();
            let weights: Vec<Loaded> = if next.is_empty() {
                starts.iter().map(|[start, _]| self.load_weights(pass, *start)).collect()
            } else {
                let (mut words, places) = (next.iter().map(|word| word.get()), self.weights(pass));
                let now = (0..steps).map(|_| places.iter().copied().zip(&mut words).collect());
                let now = now.collect();
                // Loads return in order, so those that this round waits for go first.
                starts.iter().for_each(|[start, _]| self.load_activations(pass, *start));
                next.iter().zip(ahead(range.start + round)).for_each(|(next, word)| next.set(word));
                now
            };
            for ([start, is_real], weights) in starts.into_iter().zip(&weights) {
                self.add_run(&sums, weights, start, is_real);
            }
        });

        for id in pass {
            let own: Vec<_> = sums.iter().filter(|sum| sum.id == *id).collect();
            let layout = Layout::patch([own.len() as u32, 1])
                .spread(COLUMNS, lanes)
                .spread(ROWS, g.threads / lanes);
            let values = own.iter().map(|sum| sum.total.get()).collect();
            let totals = g.reduce(&Tile { block: g.tile, layout, values }, own[0].reducer);
            let result = Tile::from_fn(g.tile, self.layout.clone(), |at| {
                let number = own.iter().position(|sum| sum.at == owner(*id, at));
                let total = totals[number.expect("each point has an owner")];
                self.points[at[0]][at[1]].given.insert(*id, vec![total]);
                total
            });
            self.results.push((*id, result));
        }
    }

    /// Runs the epilogue, in the one thread of each patch that stores.
    pub fn store(&self) {
        let (g, layout) = (self.g, &self.layout);
        g.b.when(layout.is_first_replica(g.b.thread()), || g.epilogue(layout, &self.results));
    }

    /// For steps that cover K: the first point of each of this thread's runs, and whether it is real.
    fn own_runs(&self) -> Vec<[Val<'a>; 2]> {
        let (g, Runs { lanes, len, steps, .. }) = (self.g, self.runs);
        let (k, lane) = (g.extent(K), (g.b.thread() % lanes * len).bind("lane"));
        let all = k.range(k.begin, lanes * len * steps);
        let clamp = |step| all.clamp((lane, (lanes - 1) * len), step * lanes * len, len);
        (0..steps).map(clamp).collect()
    }

    /// The distinct loads of weights in those runs, not yet bound.
    pub(super) fn weight_loads(&self, pass: &[ValueId]) -> Vec<Val<'a>> {
        let (elements, mut loads) = (self.weights(pass), Vec::new());
        for [start, _] in self.own_runs() {
            for Element { id, column, number } in elements.iter().copied() {
                let run = Run { axis: K, len: self.runs.len, number };
                let load = self.g.load_in_run(id, &self.first([0, column], start), run);
                // Columns past the end may share a load, and must still keep their places.
                if !loads.contains(&(column, start, load)) {
                    loads.push((column, start, load));
                }
            }
        }
        loads.into_iter().map(|(.., load)| load).collect()
    }

    /// Runs `passes`, which all columns share, and binds what the `products` take of their A in
    /// those runs. Returns `g` with the results.
    pub(super) fn prologue(
        mut self,
        g: &Workgroup<'a>,
        passes: &[Vec<ValueId>],
        products: &[ValueId],
    ) -> Workgroup<'a> {
        // All of the row is loaded before the first barrier.
        self.own_runs().iter().for_each(|[start, _]| self.load_activations(products, *start));
        passes.iter().for_each(|pass| self.reduce(pass));
        for (id, [start, _]) in products.iter().flat_map(|id| iter::repeat(id).zip(self.own_runs()))
        {
            let (Term::Product { a, offset, .. }, _) = self.term(*id) else { continue };
            let first = self.first([0, 0], start);
            let row: Vec<_> = (0..self.runs.len).map(|n| self.value(a, &first, n)).collect();
            if offset.is_some() {
                // `add_run` makes these very sums for the offset, and so finds them bound.
                row.into_iter().reduce(|sum, each| (sum + each).bind("sum"));
            }
        }
        self.results.iter().fold(g.clone(), |g, (id, result)| g.given(*id, result.values[0]))
    }

    /// This thread's share of each reduction in `pass` over those runs, column by column.
    pub(super) fn own_totals(&self, pass: &[ValueId]) -> Vec<Val<'a>> {
        let (b, places) = (self.g.b, self.layout.positions([1, 1]));
        let sums: Vec<_> =
            places.flat_map(|at| pass.iter().map(move |id| self.start(*id, at))).collect();
        for [start, is_real] in self.own_runs() {
            b.when(is_real, || self.add_run(&sums, &Vec::new(), start, b.bool(true)));
        }
        sums.iter().map(|sum| sum.total.get()).collect()
    }

    fn start(&self, id: ValueId, at: [usize; 2]) -> Sum<'a> {
        let (b, (term, reducer)) = (self.g.b, self.term(id));
        Sum { id, at, term, reducer, total: b.var("total", reducer.identity(b)) }
    }

    fn term(&self, id: ValueId) -> (Term, Reducer) {
        let (g, values) = (self.g, &self.g.problem.values);
        match values[id] {
            Value::Reduce(op, of) => (Term::Plain(of), Reducer::Exact(op, g.types[id])),
            Value::Contract(it) => {
                let (code, scale, offset) = match values[it.b] {
                    Value::Dequantize(code, scale, offset) => (code, Some(scale), offset),
                    _ => (it.b, None, None),
                };
                let sum = Reducer::Exact(ReduceOp::Add, Type::F32);
                (Term::Product { a: it.a, code, scale, offset }, sum)
            }
            _ => unreachable!("it is in a pass"),
        }
    }

    /// What the reductions of `pass` need of the values for which `is_wanted` holds.
    fn needed(&self, pass: &[ValueId], is_wanted: impl Fn(ValueId) -> bool) -> Vec<ValueId> {
        let values = &self.g.problem.values;
        let roots: Vec<_> = pass.iter().flat_map(|id| values[*id].arguments()).collect();
        let needed = self.g.problem.needed(&roots, |id| is_wanted(id) || values[id].is_reduction());
        (0..needed.len()).filter(|id| needed[*id] && is_wanted(*id)).collect()
    }

    /// Computes what is constant along K before the loop.
    fn hoist(&mut self, pass: &[ValueId]) {
        let by_k = self.g.problem.dependents(K);
        let fixed = self.needed(pass, |id| !by_k[id]);
        for point in self.points.iter_mut().flatten() {
            let values = self.g.values(&fixed, point);
            point.given.extend(fixed.iter().copied().zip(values));
        }
    }

    /// The loads of `pass` that do or do not vary with the column, with their periods along K.
    fn loads(&self, pass: &[ValueId], by_column: bool) -> Vec<(ValueId, u32)> {
        let problem = self.g.problem;
        let (varies, by_k) = (problem.dependents(COLUMN), problem.dependents(K));
        let roots = pass.iter().flat_map(|id| problem.values[*id].arguments());
        let all: BTreeSet<_> = roots.flat_map(|id| problem.direct_loads(id, K)).collect();
        all.into_iter().filter(|(id, _)| by_k[*id] && varies[*id] == by_column).collect()
    }

    /// Each element that a run loads of the weights.
    fn weights(&self, pass: &[ValueId]) -> Vec<Element> {
        let (by_row, mut all) = (self.g.problem.dependents(ROW), Vec::new());
        for (id, period) in self.loads(pass, true).into_iter().filter(|(id, _)| !by_row[*id]) {
            for column in 0..self.points[0].len() {
                let numbers = (0..self.runs.len).step_by(period as usize);
                all.extend(numbers.map(|number| Element { id, column, number }));
            }
        }
        all
    }

    /// Starts all those loads, so that they are in flight together.
    fn load_weights(&self, pass: &[ValueId], start: Val<'a>) -> Loaded<'a> {
        let load =
            |it: Element| (it, self.value(it.id, &self.first([0, it.column], start), it.number));
        self.weights(pass).into_iter().map(load).collect()
    }

    fn load_activations(&self, pass: &[ValueId], start: Val<'a>) {
        let first = self.first([0, 0], start);
        for (id, _) in self.loads(pass, false) {
            // No two loads of 16 bytes start less than four points apart.
            for number in (0..self.runs.len).step_by(4) {
                self.value(id, &first, number);
            }
        }
    }

    /// The first point of the run at `start`, for this place in the patch.
    fn first(&self, [row, column]: [usize; 2], start: Val<'a>) -> Point<'a> {
        let (g, mut first) = (self.g, self.points[row][column].clone());
        first.coordinates[K] = (start + g.b.size(g.problem.axes[K].start)).bind("k");
        first
    }

    fn value(&self, id: ValueId, first: &Point<'a>, number: u32) -> Val<'a> {
        self.g.in_run(&[id], first, Run { axis: K, len: self.runs.len, number })[0]
    }

    /// Takes in the run at `start` point by point, so that few values are alive at once.
    fn add_run(&self, sums: &[Sum<'a>], weights: &Loaded<'a>, start: Val<'a>, is_real: Val<'a>) {
        let before: Vec<_> = sums.iter().map(|sum| sum.total.get()).collect();
        let mut states: Vec<(Val, Option<Partial>)> = before.iter().map(|it| (*it, None)).collect();
        let mut firsts: Vec<_> = sums.iter().map(|sum| self.first(sum.at, start)).collect();
        for number in 0..self.runs.len {
            for ((sum, first), (total, partial)) in sums.iter().zip(&mut firsts).zip(&mut states) {
                let new =
                    weights.iter().filter(|(it, _)| (it.column, it.number) == (sum.at[1], number));
                first.given.extend(new.map(|(it, value)| (it.id, vec![*value])));
                let value = |id| self.value(id, first, number);
                let (a, code, scale, offset) = match sum.term {
                    Term::Plain(of) => {
                        *total = sum.reducer.apply(*total, value(of)).bind("sum");
                        continue;
                    }
                    Term::Product { a, code, scale, offset } => {
                        (value(a), value(code), scale.map(value), offset.map(value))
                    }
                };
                let (of_products, of_a) = match *partial {
                    Some(it) if (it.scale, it.offset) == (scale, offset) => {
                        (a.apply(Builtin::Fma, &[code, it.of_products]), it.of_a + a)
                    }
                    finished => {
                        *total = finished.map_or(*total, |it| it.added_to(*total));
                        (a * code, a)
                    }
                };
                let of_a = offset.map_or(a, |_| of_a.bind("sum"));
                *partial =
                    Some(Partial { scale, offset, of_products: of_products.bind("sum"), of_a });
            }
        }
        for ((sum, (total, partial)), before) in sums.iter().zip(states).zip(before) {
            sum.total.set(is_real.select(partial.map_or(total, |it| it.added_to(total)), before));
        }
    }
}
