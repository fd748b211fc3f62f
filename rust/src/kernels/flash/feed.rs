//! What each step of flash attention stages in shared memory, and when.

use crate::ir::{Attention, COLUMN, DEPTH, Dim, Index, KEY, ROW, Term, Type, Value, ValueId};
use crate::problem::Problem;
use crate::tile::{Arithmetic, Mma, reads_a_sum};

/// Any further ones are loaded where they are used.
const MOST_LINES: usize = 4;

pub struct Feed {
    /// For each score: the output whose V is the same matrix as its K, so that one tile serves both.
    /// The backward pass has such twins.
    pub twins: Vec<Option<usize>>,
    /// The loaded floats that vary with the key alone, such as a mask of padding. Each thread needs
    /// many, and would otherwise wait for them in the middle of a step.
    pub lines: Vec<ValueId>,
    /// The values that vary with the key but not within a step, such as the bits of a block mask.
    pub steady: Vec<ValueId>,
    /// Whether V is staged while the scores are computed, and the next K while the outputs are.
    pub alternates: bool,
}

impl Feed {
    pub fn of(problem: &Problem, attention: &Attention, [qk, pv]: [&Mma; 2]) -> Self {
        let Attention { scores, outputs, logit, .. } = attention;
        let holds_queries =
            qk.is_on_tensor_cores() && qk.whole_k(problem.axes[DEPTH].len).is_some();
        // A tile with padding would need zeros along another side in each product.
        let fills_a_tile = [DEPTH, COLUMN]
            .map(|axis| problem.axes[axis])
            .iter()
            .all(|span| span.start.is(0) && span.len.is(pv.shape[1].into()));
        let twin = |key| {
            let found = outputs.iter().position(|(_, it)| are_twins(problem, key, it.b));
            found.filter(|_| holds_queries && fills_a_tile)
        };
        let twins: Vec<_> = scores.iter().map(|(_, it)| twin(it.b)).collect();
        let keys = problem.row_len();
        // A subgroup with more queries gains less from it, and has no registers to spare.
        let is_short = matches!(qk.arithmetic, Arithmetic::TensorCores(it)
            if qk.shape[0] == it.subgroups[0] * it.cores.fragment);
        Self {
            lines: if holds_queries { lines(problem, attention) } else { Vec::new() },
            steady: steady(problem, attention, qk.shape[1]),
            alternates: holds_queries
                && is_short
                && logit.is_some()
                && (keys.value > qk.shape[1].into() || !keys.is_fixed() && keys.value > 0)
                && problem.mask.keep.is_none()
                && twins.iter().all(Option::is_none),
            twins,
        }
    }
}

/// Whether `value` loads along the columns what `key` loads along the depth.
fn are_twins(problem: &Problem, key: ValueId, value: ValueId) -> bool {
    let [Value::Load(own, key), Value::Load(other, value)] =
        [key, value].map(|id| &problem.values[id])
    else {
        return false;
    };
    let mut key = key.clone();
    key.replace_axis(DEPTH, &Term::Axis(COLUMN));
    let count = |index: &Index<Dim>, term: &_| index.terms.iter().filter(|it| *it == term).count();
    own == other
        && key.offset == value.offset
        && key.terms.iter().chain(&value.terms).all(|it| count(&key, it) == count(value, it))
}

fn lines(problem: &Problem, attention: &Attention) -> Vec<ValueId> {
    let ([by_row, by_key], types) = ([ROW, KEY].map(|it| problem.dependents(it)), problem.types());
    let is_line = |id: ValueId| {
        by_key[id] && !by_row[id] && types[id] == Type::F32 && !reads_a_sum(problem, id)
    };
    let is_loaded = |id: &ValueId| !problem.loads_behind(*id).is_empty();
    outermost(problem, attention, is_line).filter(is_loaded).take(MOST_LINES).collect()
}

fn steady(problem: &Problem, attention: &Attention, step: u32) -> Vec<ValueId> {
    let are_steps_aligned = problem.axes[KEY].start.has_factor(step)
        && problem.segments.is_none_or(|each| each.len.has_factor(step));
    let mut moves: Vec<bool> = Vec::new();
    for value in &problem.values {
        moves.push(
            value.is_reduction()
                || value.index().is_some_and(|index| moves_within(index, step))
                || value.arguments().iter().any(|id| moves[*id]),
        );
    }
    let by_key = problem.dependents(KEY);
    outermost(problem, attention, |id| are_steps_aligned && by_key[id] && !moves[id]).collect()
}

/// Whether it may differ between the keys of one step, leaving aside the values that it reads.
fn moves_within(index: &Index<Dim>, step: u32) -> bool {
    index.terms.iter().any(|(_, term)| match term {
        Term::Div(of, by) if *of == Index::of(Term::Axis(KEY)) => {
            !(by.is_fixed() && by.value > 0 && by.has_factor(step))
        }
        Term::Div(of, _) | Term::Mod(of, _) | Term::Within(of, _) => moves_within(of, step),
        Term::Axis(axis) => *axis == KEY,
        Term::Value(..) => false,
    })
}

/// The values of some `kind` that the weights read, other than through one of that kind.
fn outermost(
    problem: &Problem,
    attention: &Attention,
    kind: impl Fn(ValueId) -> bool,
) -> impl Iterator<Item = ValueId> {
    let weights: Vec<_> =
        attention.outputs.iter().map(|(_, it)| it.a).chain(attention.logit).collect();
    let needed = problem.needed(&weights, |id| problem.values[id].is_reduction() || kind(id));
    (0..needed.len()).filter(move |id| needed[*id] && kind(*id))
}
