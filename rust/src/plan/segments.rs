//! Cuts a long inner axis into segments that run side by side.
//!
//! Each pass of folds becomes a problem that leaves one partial result a segment in scratch memory,
//! and a problem that merges them. For a matmul this is split-K. A scan first finds the running
//! total before each segment in the same way.

use super::Slot;
use super::problem::{Operand, Problem, Segments, Span};
use crate::ir::{
    Attend, Attention, Combine, DEPTH, DType, Dim, Family, Index, Op, Store, Term, Value, ValueId,
};

/// Problems that, in order, do the work of `problem`. Buffers that they need are added to `scratch`.
pub fn split(problem: &Problem, len: Dim, scratch: &mut Vec<Operand>) -> Vec<Problem> {
    let Some(inner) = problem.inner else { return vec![problem.clone()] };
    let count = (problem.axes[inner].len + len - Dim::ONE).div_floor(len).unwrap_or(Dim::ONE);
    let mut splitter = Splitter { problem: problem.clone(), inner, len, count, scratch };
    match problem.family {
        Family::Scan => splitter.scan(),
        Family::Attention => splitter.attention(),
        _ => splitter.reduce(),
    }
}

struct Splitter<'a> {
    /// What is left to do.
    problem: Problem,
    inner: usize,
    len: Dim,
    count: Dim,
    scratch: &'a mut Vec<Operand>,
}

impl Splitter<'_> {
    fn reduce(&mut self) -> Vec<Problem> {
        let mut problems = Vec::new();
        while let Some(folds) = self.problem.passes().into_iter().next() {
            let (partial, partials) = self.partial(&folds);
            problems.push(partial);
            let mut merge = self.merge(&folds, &partials);
            if self.problem.passes().len() == 1 && self.problem.row_and_point_stores().1.is_empty()
            {
                problems.push(merge.pruned());
                return problems;
            }
            let row = self.problem.row_index();
            let totals: Vec<usize> = folds.iter().map(|id| self.allocate(*id, Dim::ONE)).collect();
            merge.operands.clone_from(&self.problem.operands);
            merge.stores = self.merged_stores(&merge, &totals, &row);
            problems.push(merge.pruned());
            for (fold, total) in folds.iter().zip(totals) {
                self.problem.values[*fold] = Value::Load(total, row.clone());
            }
        }
        // No fold is left, so the inner axis is one more axis of a map.
        let (per_row, per_point) = self.problem.row_and_point_stores();
        for (stores, len) in [(per_row, Dim::ONE), (per_point, self.problem.axes[self.inner].len)] {
            let stores: Vec<Store<Dim>> = stores.into_iter().cloned().collect();
            let mut map =
                Problem { family: Family::Map, inner: None, stores, ..self.problem.clone() };
            map.axes[self.inner] = Span::whole(len);
            problems.extend((!map.stores.is_empty()).then(|| map.pruned()));
        }
        problems
    }

    /// Each segment's sums are relative to its own peak, so the merge scales them to the row's.
    fn attention(&mut self) -> Vec<Problem> {
        let found = Attention::of(&self.problem.values).expect("validation found its sums");
        let mut sums: Vec<ValueId> = found.sums.iter().map(|(id, _)| *id).collect();
        if found.is_softmax() {
            sums.push(self.problem.values.len());
            self.problem.values.push(Value::Attend(Attend::Peak, vec![found.weight]));
        }
        let partials: Vec<usize> = sums.iter().map(|id| self.allocate(*id, self.count)).collect();
        let mut partial = self.segmented();
        partial.stores =
            Store::each(&sums, &partials, &self.partial_index(self.problem.axes.len()));

        let load = |which: usize| Value::Load(partials[which], self.partial_index(self.inner));
        let mut scale = None;
        let mut merge = self.problem.rewritten(|id, value, values| {
            let (Value::Attend(part, _), Ok(which)) = (&value, sums.binary_search(&id)) else {
                return values.push(value);
            };
            let at = values.len();
            if found.is_softmax() && scale.is_none() {
                values.extend([
                    load(sums.len() - 1),
                    Value::Fold(Combine::Max, at),
                    Value::Const(DType::F32, f32::MIN.to_bits().into()),
                    Value::Apply(Op::Max, vec![at + 1, at + 2]),
                    Value::Apply(Op::Sub, vec![at, at + 3]),
                    Value::Apply(Op::Exp, vec![at + 4]),
                ]);
                scale = Some(at + 5);
            }
            values.push(load(which));
            if let Some(scale) = scale.filter(|_| *part != Attend::Peak) {
                values.push(Value::Apply(Op::Mul, vec![values.len() - 1, scale]));
            }
            let combine = if *part == Attend::Peak { Combine::Max } else { Combine::Add };
            values.push(Value::Fold(combine, values.len() - 1));
        });
        merge.family = Family::Reduce;
        merge.axes[DEPTH] = Span::whole(Dim::ONE);
        merge.axes[self.inner] = Span::whole(self.count);
        vec![partial.pruned(), merge.pruned()]
    }

    fn scan(&mut self) -> Vec<Problem> {
        let is_scan = |id: &ValueId| matches!(self.problem.values[*id], Value::Scan(..));
        let scans: Vec<ValueId> = (0..self.problem.values.len()).filter(is_scan).collect();
        let (partial, partials) = self.partial(&scans);
        let totals: Vec<usize> = scans.iter().map(|id| self.allocate(*id, self.count)).collect();
        let mut running = self.merge(&scans, &partials);
        running.stores = self.merged_stores(&running, &totals, &self.partial_index(self.inner));

        let segment = Index {
            offset: Dim::ZERO,
            terms: vec![(Dim::ONE, Term::Axis(self.problem.axes.len()))],
        };
        let mut before = self.problem.row_index();
        let previous = Index { offset: Dim::fixed(-1), ..segment.clone() };
        before.terms.push((self.problem.rows(), Term::Within(previous, self.count)));
        let last = self.segmented().rewritten(|id, value, values| {
            let at = values.len();
            values.push(value.clone());
            if let (Value::Scan(combine, _), Ok(which)) = (value, scans.binary_search(&id)) {
                values.extend([
                    Value::Load(totals[which], before.clone()),
                    Value::Apply(combine.op(), vec![at + 1, at]),
                    Value::Index(segment.clone()),
                    Value::Cast(DType::Bool, at + 3),
                    Value::Select(at + 4, at + 2, at),
                ]);
            }
        });
        vec![partial, running.pruned(), last]
    }

    /// A problem that folds each segment of `values`, and the operands that get the results.
    fn partial(&mut self, values: &[ValueId]) -> (Problem, Vec<usize>) {
        let partials: Vec<usize> = values.iter().map(|id| self.allocate(*id, self.count)).collect();
        let mut problem = self.segmented();
        if problem.family == Family::Scan {
            problem.family = Family::Reduce;
        }
        let index = self.partial_index(self.problem.axes.len());
        problem.stores = Store::each(values, &partials, &index);
        for id in values {
            let (combine, argument) = parts(&problem.values[*id]);
            problem.values[*id] = Value::Fold(combine, argument);
        }
        (problem.pruned(), partials)
    }

    /// The problem with `values` running over their partial results instead.
    fn merge(&self, values: &[ValueId], partials: &[usize]) -> Problem {
        let mut problem = self.problem.rewritten(|id, value, rebuilt| {
            let Ok(which) = values.binary_search(&id) else { return rebuilt.push(value) };
            rebuilt.push(Value::Load(partials[which], self.partial_index(self.inner)));
            let (combine, loaded) = (parts(&value).0, rebuilt.len() - 1);
            rebuilt.push(match value {
                Value::Scan(..) => Value::Scan(combine, loaded),
                _ => Value::Fold(combine, loaded),
            });
        });
        problem.axes[self.inner] = Span::whole(self.count);
        if problem.family == Family::Matmul {
            problem.family = Family::Reduce;
        }
        problem
    }

    /// Stores of what `merge` merges, which are its first pass or its scans.
    fn merged_stores(
        &self,
        merge: &Problem,
        operands: &[usize],
        index: &Index<Dim>,
    ) -> Vec<Store<Dim>> {
        let is_scan = |id: &ValueId| matches!(merge.values[*id], Value::Scan(..));
        let scans = || (0..merge.values.len()).filter(is_scan).collect();
        Store::each(&merge.passes().into_iter().next().unwrap_or_else(scans), operands, index)
    }

    fn segmented(&self) -> Problem {
        let mut problem = self.problem.clone();
        problem.segments = Some(Segments { axis: problem.axes.len(), len: self.len });
        problem.axes.push(Span::whole(self.count));
        problem
    }

    /// Partial results lie segment by segment, so that neighbouring rows stay neighbours.
    fn partial_index(&self, segment_axis: usize) -> Index<Dim> {
        let mut index = self.problem.row_index();
        index.terms.push((self.problem.rows(), Term::Axis(segment_axis)));
        index
    }

    /// A new operand with room for `per_row` copies of `value` in each row.
    fn allocate(&mut self, value: ValueId, per_row: Dim) -> usize {
        let operand = Operand {
            slot: Slot::Scratch(self.scratch.len()),
            dtype: self.problem.types()[value].dtype(),
            len: self.problem.rows() * per_row,
        };
        self.scratch.push(operand);
        self.problem.operands.push(operand);
        self.problem.operands.len() - 1
    }
}

fn parts(value: &Value<Dim>) -> (Combine, ValueId) {
    match value {
        Value::Fold(combine, id) | Value::Scan(combine, id) => (*combine, *id),
        _ => unreachable!("only folds and scans are split"),
    }
}
