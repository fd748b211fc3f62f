//! What a problem may cost at worst, in plain operations. It keeps submits clear of the watchdog.
//!
//! The weights are rough counts of instructions, and err on the high side.

use crate::ir::{
    COLUMN, DEPTH, DType, Dim, Family, Index, Op, ROW, ReduceOp, Softmax, Store, Term, Type, Value,
};
use crate::problem::{Problem, weight};

/// A GPU does about this many operations in the time that it moves a byte.
pub const BYTE: f64 = 10.0;
/// An operand of this size stays in a cache, and a load from there costs this much.
const CACHED_BYTES: f64 = (1 << 20) as f64;
const CACHED_LOAD: f64 = 4.0;
/// An access at an unforeseen place moves a whole cache line.
const LINE: f64 = 64.0 * BYTE;
/// Atomics on one word take turns, and a compare-and-swap loop also loses most of its tries.
const CONTENDED_ATOMIC: f64 = 2048.0;
const CONTENDED_LOOP: f64 = 131_072.0;
/// What each point costs in a Fourier transform in shared memory.
const TRANSFORMED: f64 = 128.0;
/// What each byte of a key costs in a sort in shared memory.
const SORTED_BYTE: f64 = 128.0;
/// The side of a tile, all of which shares an operand's value. No shorter axis than `THIN` is tiled.
const TILE: f64 = 64.0;
const THIN: f64 = 16.0;
/// The threads that each compute what is the same along a row.
const ROW_GROUP: f64 = 32.0;

pub fn at_worst(problem: &Problem, float_atomics: bool) -> f64 {
    let (axes, types) = (Axes::of(problem), problem.types());
    let mut total = 0.0;
    for (id, value) in problem.values.iter().enumerate() {
        let varies =
            |id: usize| (0..problem.axes.len()).map(|axis| axes.varies[axis][id]).collect();
        total += match value {
            Value::Load(operand, index) => {
                let times = axes.evaluations(varies(id));
                let bytes = problem.operands[*operand].dtype.bytes() as f64;
                if bytes * problem.operands[*operand].len.value as f64 <= CACHED_BYTES {
                    times * CACHED_LOAD
                } else {
                    times * bytes * BYTE + axes.jumps(index).min(times) * LINE
                }
            }
            // A reduction works at each point of its argument, and a softmax takes an exponential.
            Value::Reduce(op, of) | Value::Scan(op, of) => {
                axes.evaluations(varies(*of)) * weight(op.op(), types[id])
            }
            Value::Softmax(logit, Softmax::Contract { .. }) => {
                axes.evaluations(varies(*logit)) * weight(Op::Exp, Type::F32)
            }
            Value::Fourier(_) => axes.evaluations(varies(id)) * TRANSFORMED,
            Value::Sorted(key, _) => {
                axes.evaluations(varies(id))
                    * SORTED_BYTE
                    * problem.exact_dtype(*key).bytes() as f64
            }
            _ => axes.evaluations(varies(id)) * problem.instructions(id, &types),
        };
    }
    total + problem.stores.iter().map(|store| axes.store(store, float_atomics)).sum::<f64>()
}

struct Axes<'a> {
    problem: &'a Problem,
    /// For each axis and value, whether the value varies along it.
    varies: Vec<Vec<bool>>,
}

impl<'a> Axes<'a> {
    fn of(problem: &'a Problem) -> Self {
        Self {
            problem,
            varies: (0..problem.axes.len()).map(|axis| problem.dependents(axis)).collect(),
        }
    }

    fn len(&self, axis: usize) -> f64 {
        let is_inner = self.problem.inner == Some(axis);
        (if is_inner { self.problem.row_len() } else { self.problem.axes[axis].len }).value as f64
    }

    /// The points on the axes that `counts` picks. A segment's number goes with the inner axis.
    fn points(&self, counts: impl Fn(usize) -> bool) -> f64 {
        let segment = self.problem.segments.map(|segments| segments.axis);
        let is_counted = |axis: &usize| {
            counts(*axis) || (segment == Some(*axis) && self.problem.inner.is_some_and(&counts))
        };
        (0..self.problem.axes.len()).filter(is_counted).map(|axis| self.len(axis)).product()
    }

    /// How often a value that `varies` along these axes is computed.
    fn evaluations(&self, varies: Vec<bool>) -> f64 {
        let problem = self.problem;
        let depth = (problem.family == Family::Attention).then_some(DEPTH);
        let is_product = matches!(problem.family, Family::Gemm | Family::Attention);
        if !problem.inner.into_iter().chain(depth).any(|axis| varies[axis]) {
            let sharers =
                if is_product { 1.0 } else { ROW_GROUP.min(problem.row_len().value as f64) };
            return problem.rows().value as f64 * sharers.max(1.0);
        }
        let repeats = |axis: usize| {
            let is_tiled =
                is_product && ([ROW, COLUMN].contains(&axis) || problem.inner == Some(axis));
            match self.len(axis) {
                len if varies[axis] => len,
                _ if depth == Some(axis) => 1.0,
                len if is_tiled && len > THIN => (len / TILE).ceil(),
                len => len,
            }
        };
        (0..problem.axes.len()).map(repeats).product()
    }

    /// How many places that depend on data an access goes to.
    fn jumps(&self, index: &Index<Dim>) -> f64 {
        let values = index.values();
        let moves = |axis: usize| values.iter().any(|id| self.varies[axis][*id]);
        // It is in one piece along the axis that it runs through element by element.
        let runs = |axis: usize| index.terms.contains(&(Dim::ONE, Term::Axis(axis)));
        let jumps = |axis| moves(axis) || (index.names_axis(axis) && !runs(axis));
        if values.is_empty() { 0.0 } else { self.points(jumps) }
    }

    fn store(&self, store: &Store<Dim>, float_atomics: bool) -> f64 {
        let problem = self.problem;
        let is_at_points =
            problem.inner.is_some_and(|axis| store.depends_on(axis, &self.varies[axis]));
        let times = problem.rows().value as f64
            * problem.inner.filter(|_| is_at_points).map_or(1.0, |axis| self.len(axis));
        let dtype = problem.operands[store.operand].dtype;
        let contended = match (store.atomic, dtype) {
            (None, _) => 0.0,
            (Some(ReduceOp::Add), DType::I32 | DType::I64) => CONTENDED_ATOMIC,
            (Some(ReduceOp::Add), DType::F32) if float_atomics => CONTENDED_ATOMIC,
            _ => CONTENDED_LOOP,
        };
        // Only the points that the axes themselves keep apart are sure not to meet.
        let is_apart = |axis| store.index.terms.iter().any(|(_, term)| *term == Term::Axis(axis));
        let each = dtype.bytes() as f64 * BYTE + contended / self.points(is_apart).max(1.0);
        times * each + self.jumps(&store.index).min(times) * LINE
    }
}
