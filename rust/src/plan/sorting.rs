//! Ranks the keys of each row by a stable merge sort, written as map problems.
//!
//! In each pass, sorted runs of one width merge in pairs. Every element finds its new place on
//! its own, by a binary search in the other run, so no pass needs a barrier. The width is a
//! parameter, so all passes share one shader.

use crate::ir::{DType, Dim, Family, Index, Op, Store, Term, Value, ValueId};
use crate::problem::{Operand, Problem, Slot};

/// Map problems that, in order, do the work of `problem`. Buffers that they need are added to `scratch`.
pub fn expand(problem: &Problem, scratch: &mut Vec<Operand>) -> Vec<Problem> {
    let inner = problem.inner.expect("a sort has an inner axis");
    let len = problem.axes[inner].len;
    let row_start = problem.row_index().convert(&mut |size| *size * len, &|id| id);
    let mut sorter = Sorter {
        inner,
        len,
        row_start,
        problem: Problem { family: Family::Map, inner: None, ..problem.clone() },
    };
    let mut problems = Vec::new();
    for id in 0..problem.values.len() {
        if let Value::Rank(key) = problem.values[id] {
            let ranks = sorter.rank(key, scratch, &mut problems);
            sorter.problem.values[id] = Value::Load(ranks, sorter.here());
        }
    }
    problems.push(sorter.problem.pruned());
    problems
}

struct Sorter {
    /// What is left to do.
    problem: Problem,
    inner: usize,
    len: Dim,
    row_start: Index<Dim>,
}

/// The operands that hold the keys in some order, and where in its row each came from.
type Runs = [usize; 2];

#[derive(Default)]
struct Program(Vec<Value<Dim>>);

impl Program {
    fn add(&mut self, value: Value<Dim>) -> ValueId {
        self.0.push(value);
        self.0.len() - 1
    }

    fn apply(&mut self, op: Op, left: ValueId, right: ValueId) -> ValueId {
        self.add(Value::Apply(op, vec![left, right]))
    }

    fn number(&mut self, offset: Dim, terms: Vec<(Dim, Term<Dim>)>) -> ValueId {
        self.add(Value::Index(Index { offset, terms }))
    }
}

impl Sorter {
    /// Adds the problems that rank `key`, and returns the operand that gets the ranks.
    fn rank(
        &mut self,
        key: ValueId,
        scratch: &mut Vec<Operand>,
        problems: &mut Vec<Problem>,
    ) -> usize {
        let dtype = self.problem.types()[key].dtype();
        let mut allocate = |dtype| {
            scratch.push(Operand {
                slot: Slot::Scratch(scratch.len()),
                dtype,
                len: self.problem.rows(),
            });
            self.problem.operands.extend(scratch.last());
            self.problem.operands.len() - 1
        };
        let [mut from, mut to] = [(); 2].map(|()| [allocate(dtype), allocate(DType::I32)]);

        let mut first = Program(self.problem.values.clone());
        let place = first.add(Value::Index(self.column()));
        problems.push(self.map(first, &from, &[key, place], &self.here()));
        for pass in 0..(self.len.value as u64).next_power_of_two().ilog2() {
            problems.push(self.merge(from, to, Dim::dynamic(1 << pass, "run", 1)));
            (from, to) = (to, from);
        }
        let mut last = Program::default();
        let origin = last.add(Value::Load(from[1], self.here()));
        let place = last.add(Value::Index(self.column()));
        problems.push(self.map(
            last,
            &to[1..],
            &[place],
            &self.in_row(vec![(Dim::ONE, Term::Value(origin, self.len))]),
        ));
        to[1]
    }

    fn merge(&self, from: Runs, to: Runs, width: Dim) -> Problem {
        let pair = width * Dim::fixed(2);
        let pair_start = (pair, Term::Div(self.column(), pair));
        let run =
            Index { offset: Dim::ZERO, terms: vec![(Dim::ONE, Term::Div(self.column(), width))] };
        let next_run = Index { offset: Dim::ONE, ..run.clone() };
        let other_start = vec![pair_start.clone(), (width, Term::Mod(next_run, Dim::fixed(2)))];

        let mut p = Program::default();
        let [key, origin] = from.map(|operand| p.add(Value::Load(operand, self.here())));
        let side = p.number(Dim::ZERO, vec![(Dim::ONE, Term::Mod(run, Dim::fixed(2)))]);
        let is_second = p.add(Value::Cast(DType::Bool, side));
        let (start, end) =
            (p.number(Dim::ZERO, other_start.clone()), p.number(self.len, Vec::new()));
        let (left, full) = (p.apply(Op::Sub, end, start), p.number(width, Vec::new()));
        let other_len = p.apply(Op::Min, left, full);

        // How many of the other run go first. Among equal keys, those of the first run do.
        let mut before = p.number(Dim::ZERO, Vec::new());
        let bits = (self.len.value.max(1).ilog2() + 1).next_multiple_of(8).min(31);
        for bit in (0..bits).rev() {
            let (last, step) = (
                p.number(Dim::fixed((1 << bit) - 1), Vec::new()),
                p.number(Dim::fixed(1 << bit), Vec::new()),
            );
            let probe = p.apply(Op::Add, before, last);
            let probed =
                [other_start.clone(), vec![(Dim::ONE, Term::Value(probe, width))]].concat();
            let other = p.add(Value::Load(from[0], self.in_row(probed)));
            let (or_equal, less) = (p.apply(Op::Le, other, key), p.apply(Op::Lt, other, key));
            let (goes_first, exists) = (
                p.add(Value::Select(is_second, or_equal, less)),
                p.apply(Op::Lt, probe, other_len),
            );
            let (counts, further) =
                (p.apply(Op::And, goes_first, exists), p.apply(Op::Add, before, step));
            before = p.add(Value::Select(counts, further, before));
        }
        let own = (Dim::ONE, Term::Mod(self.column(), width));
        let target =
            self.in_row(vec![pair_start, own, (Dim::ONE, Term::Value(before, width + Dim::ONE))]);
        self.map(p, &to, &[key, origin], &target)
    }

    fn map(
        &self,
        program: Program,
        operands: &[usize],
        values: &[ValueId],
        index: &Index<Dim>,
    ) -> Problem {
        Problem {
            values: program.0,
            stores: Store::each(values, operands, index),
            ..self.problem.clone()
        }
        .pruned()
    }

    fn column(&self) -> Index<Dim> {
        Index { offset: Dim::ZERO, terms: vec![(Dim::ONE, Term::Axis(self.inner))] }
    }

    fn here(&self) -> Index<Dim> {
        Index {
            offset: Dim::ZERO,
            terms: [self.row_start.terms.clone(), self.column().terms].concat(),
        }
    }

    /// An element of the point's row.
    fn in_row(&self, terms: Vec<(Dim, Term<Dim>)>) -> Index<Dim> {
        let mut index = self.row_start.clone();
        index.terms.push((Dim::ONE, Term::Within(Index { offset: Dim::ZERO, terms }, self.len)));
        index
    }
}
