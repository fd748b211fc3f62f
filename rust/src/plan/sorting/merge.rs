//! A stable merge sort, written as map problems. It is slow, but it suits any sort on any pages.
//!
//! In each pass, sorted runs of one width merge in pairs. Every element finds its new place on
//! its own, by a binary search in the other run, so no pass needs a barrier. The width is a
//! parameter, so all passes share one shader.

use std::collections::HashMap;

use crate::ir::{DType, Dim, Family, Index, Op, Store, Term, Value, ValueId};
use crate::plan::multi_pass::{Program, allocate, in_row, sum};
use crate::problem::{Operand, Problem};
use crate::target::Target;

pub fn expand(sort: &Problem, _: &Target, scratch: &mut Vec<Operand>) -> Option<Vec<Problem>> {
    let problem = Problem { family: Family::Map, inner: None, ..sort.clone() };
    let mut sorter = Sorter { sort, problem, len: sort.row_len(), scratch, problems: Vec::new() };
    let (types, here, mut orders) = (sort.types(), sorter.here(), HashMap::new());
    for (id, value) in sort.values.iter().enumerate() {
        let (&Value::Rank(key) | &Value::Sorted(key, _)) = value else { continue };
        let order = *orders.entry(key).or_insert_with(|| sorter.order(key));
        let (mut p, result) = (Program::default(), sorter.allocate(types[id].dtype()));
        let origin = p.add(Value::Load(order, here.clone()));
        let origin = in_row(sort, sorter.len, Term::Value(origin, sorter.len));
        if let &Value::Sorted(_, carried) = value {
            let unsorted = sorter.allocate(types[id].dtype());
            sorter.map(Program(sort.values.clone()), &[unsorted], &[carried], &here);
            let gathered = p.add(Value::Load(unsorted, origin));
            sorter.map(p, &[result], &[gathered], &here);
        } else {
            let place = p.add(Value::Index(sorter.column()));
            sorter.map(p, &[result], &[place], &origin);
        }
        sorter.problem.values[id] = Value::Load(result, here.clone());
    }
    sorter.problems.push(sorter.problem.pruned());
    Some(sorter.problems)
}

struct Sorter<'a> {
    sort: &'a Problem,
    /// What is left to do.
    problem: Problem,
    len: Dim,
    scratch: &'a mut Vec<Operand>,
    problems: Vec<Problem>,
}

/// The operands that hold the keys in some order, and where in its row each came from.
type Runs = [usize; 2];

impl Sorter<'_> {
    /// Sorts by `key`, and returns the operand that says where each element came from.
    fn order(&mut self, key: ValueId) -> usize {
        let dtypes = [self.sort.types()[key].dtype(), DType::I32];
        let [mut from, mut to] = [(); 2].map(|()| dtypes.map(|dtype| self.allocate(dtype)));
        let mut first = Program(self.sort.values.clone());
        let place = first.add(Value::Index(self.column()));
        self.map(first, &from, &[key, place], &self.here());
        for pass in 0..(self.len.value as u64).next_power_of_two().ilog2() {
            self.merge(from, to, Dim::dynamic(1 << pass, "run", 1));
            (from, to) = (to, from);
        }
        from[1]
    }

    fn merge(&mut self, from: Runs, to: Runs, width: Dim) {
        let pair = width * Dim::fixed(2);
        let pair_start = (pair, Term::Div(self.column(), pair));
        let run = Index::of(Term::Div(self.column(), width));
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
        self.map(p, &to, &[key, origin], &target);
    }

    fn map(&mut self, p: Program, operands: &[usize], values: &[ValueId], index: &Index<Dim>) {
        self.problems.push(p.finish(Store::each(values, operands, index), &self.problem));
    }

    fn allocate(&mut self, dtype: DType) -> usize {
        allocate(&mut self.problem, self.scratch, dtype, self.sort.points())
    }

    fn column(&self) -> Index<Dim> {
        Index::of(Term::Axis(self.sort.inner_axis()))
    }

    fn here(&self) -> Index<Dim> {
        in_row(self.sort, self.len, Term::Axis(self.sort.inner_axis()))
    }

    /// An element of the point's row.
    fn in_row(&self, terms: Vec<(Dim, Term<Dim>)>) -> Index<Dim> {
        in_row(self.sort, self.len, Term::Within(sum(terms), self.len))
    }
}
