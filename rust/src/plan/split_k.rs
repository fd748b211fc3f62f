//! Cuts a long inner axis into segments that run side by side.
//!
//! Each pass of reductions becomes a problem that leaves one partial result a segment in scratch
//! memory, and a problem that merges them. For a GEMM this is split-K. A scan first finds the
//! running total before each segment in the same way.

use crate::ir::{
    Attention, DEPTH, DType, Dim, Family, Index, Mask, Op, ReduceOp, Softmax, Store, Term, Value,
    ValueId,
};
use crate::problem::{Operand, Problem, Segments, Slot, Span};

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
        while let Some(reductions) = self.problem.passes().into_iter().next() {
            let (partial, partials) = self.partial(&reductions);
            problems.push(partial);
            let mut merge = self.merge(&reductions, &partials);
            if self.problem.passes().len() == 1 && self.problem.row_and_point_stores().1.is_empty()
            {
                problems.push(merge.pruned());
                return problems;
            }
            let row = self.problem.row_index();
            let totals: Vec<usize> =
                reductions.iter().map(|id| self.allocate(*id, Dim::ONE)).collect();
            merge.operands.clone_from(&self.problem.operands);
            merge.stores = self.merged_stores(&merge, &totals, &row);
            problems.push(merge.pruned());
            for (reduction, total) in reductions.iter().zip(totals) {
                self.problem.values[*reduction] = Value::Load(total, row.clone());
            }
        }
        // No reduction is left, so the inner axis is one more axis of a map.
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

    /// Under a softmax each segment's sums are relative to its own row max, so the merge scales
    /// them to that of the whole row.
    fn attention(&mut self) -> Vec<Problem> {
        let values = &mut self.problem.values;
        let logit = Attention::of(values).and_then(|found| found.logit);
        values.extend(logit.map(|logit| Value::Softmax(logit, Softmax::RowMax)));
        let sums: Vec<ValueId> =
            (0..values.len()).filter(|id| values[*id].is_over_keys()).collect();
        let partials: Vec<usize> = sums.iter().map(|id| self.allocate(*id, self.count)).collect();
        let mut partial = self.segmented();
        partial.stores =
            Store::each(&sums, &partials, &self.partial_index(self.problem.axes.len()));

        let load = |which: usize| Value::Load(partials[which], self.partial_index(self.inner));
        let mut scale = None;
        let mut merge = self.problem.rewritten(|id, value, values| {
            let Ok(which) = sums.binary_search(&id) else { return values.push(value) };
            let at = values.len();
            if logit.is_some() && scale.is_none() {
                values.extend([
                    load(sums.len() - 1),
                    Value::Reduce(ReduceOp::Max, at),
                    Value::Const(DType::F32, f32::MIN.to_bits().into()),
                    Value::Apply(Op::Max, vec![at + 1, at + 2]),
                    Value::Apply(Op::Sub, vec![at, at + 3]),
                    Value::Apply(Op::Exp, vec![at + 4]),
                ]);
                scale = Some(at + 5);
            }
            values.push(load(which));
            let is_max = matches!(value, Value::Softmax(_, Softmax::RowMax));
            if let Some(scale) = scale.filter(|_| !is_max) {
                values.push(Value::Apply(Op::Mul, vec![values.len() - 1, scale]));
            }
            let op = if is_max { ReduceOp::Max } else { ReduceOp::Add };
            values.push(Value::Reduce(op, values.len() - 1));
        });
        (merge.family, merge.mask) = (Family::Reduce, Mask::default());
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
            if let (Value::Scan(op, _), Ok(which)) = (value, scans.binary_search(&id)) {
                values.extend([
                    Value::Load(totals[which], before.clone()),
                    Value::Apply(op.op(), vec![at + 1, at]),
                    Value::Index(segment.clone()),
                    Value::Cast(DType::Bool, at + 3),
                    Value::Select(at + 4, at + 2, at),
                ]);
            }
        });
        vec![partial, running.pruned(), last]
    }

    /// A problem that reduces each segment of `values`, and the operands that get the results.
    fn partial(&mut self, values: &[ValueId]) -> (Problem, Vec<usize>) {
        let partials: Vec<usize> = values.iter().map(|id| self.allocate(*id, self.count)).collect();
        let mut problem = self.segmented();
        if problem.family == Family::Scan {
            problem.family = Family::Reduce;
        }
        let index = self.partial_index(self.problem.axes.len());
        problem.stores = Store::each(values, &partials, &index);
        for id in values {
            if let Value::Scan(op, argument) = problem.values[*id] {
                problem.values[*id] = Value::Reduce(op, argument);
            }
        }
        (problem.pruned(), partials)
    }

    /// The problem with `values` running over their partial results instead.
    fn merge(&self, values: &[ValueId], partials: &[usize]) -> Problem {
        let mut problem = self.problem.rewritten(|id, value, rebuilt| {
            let Ok(which) = values.binary_search(&id) else { return rebuilt.push(value) };
            rebuilt.push(Value::Load(partials[which], self.partial_index(self.inner)));
            let loaded = rebuilt.len() - 1;
            rebuilt.push(match value {
                Value::Scan(op, _) => Value::Scan(op, loaded),
                Value::Reduce(op, _) => Value::Reduce(op, loaded),
                _ => Value::Reduce(ReduceOp::Add, loaded),
            });
        });
        problem.axes[self.inner] = Span::whole(self.count);
        if problem.family == Family::Gemm {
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
