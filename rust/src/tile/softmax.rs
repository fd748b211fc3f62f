//! Online softmax: each row keeps its largest logit so far, and scales its sums down when that grows.
//!
//! Where scaling an accumulator is slow it is done lazily. The weights are then relative to a base
//! that follows the row max only when that has left it far behind, which is rare.

use super::reduce::EXCHANGE_BYTES;
use super::{
    Accumulator, COLUMNS, Layout, Mma, ROWS, Reducer, Reduction, SharedTile, Tile, Workgroup,
};
use crate::access::scalar;
use crate::ir::{COLUMN, DType, Dim, Index, Op, ReduceOp, Softmax, Store, Term, Type, Value};
use crate::shader::{Place, Scalar, Val};

/// How far a logit may lie above its row's base. The weight stays far below float16's largest.
const SLACK: f32 = 8.0;
const SUM: Reducer = Reducer::Exact(ReduceOp::Add, Type::F32);

pub struct OnlineSoftmax<'a, 'g> {
    g: &'g Workgroup<'a>,
    output: &'g Accumulator<'a, 'g>,
    /// The logits' layout.
    layout: Layout,
    exponential: Exponential,
    row_max: Vec<Place<'a>>,
    /// What the weights so far are relative to, if that is not the row max.
    lazy_base: Option<Vec<Place<'a>>>,
    row_sum: Reduction<'a>,
}

impl<'a, 'g> OnlineSoftmax<'a, 'g> {
    /// For logits that come from `scores`, and weights that go into `output`.
    pub fn new(g: &'g Workgroup<'a>, scores: &Mma, output: &'g Accumulator<'a, 'g>) -> Self {
        let (layout, lowest) = (scores.layout(), Reducer::FastMax.identity(g.b));
        let per_row = |hint| layout.offsets[ROWS].iter().map(|_| g.b.var(hint, lowest)).collect();
        Self {
            g,
            output,
            exponential: Exponential { is_rounded: scores.is_on_tensor_cores() },
            row_max: per_row("row_max"),
            lazy_base: output.is_opaque().then(|| per_row("base")),
            row_sum: Reduction::new(g, SUM, &layout),
            layout,
        }
    }

    /// The most shared memory that it takes, with what `output` needs for its result.
    pub fn shared_bytes(scores: &Mma, output: &Mma) -> u32 {
        let exchange = (16 * scores.threads()).min(EXCHANGE_BYTES);
        let converted_rows = SharedTile::bytes([scores.shape[0], 1], ROWS, Scalar::F32);
        exchange.max(output.result_bytes()) + converted_rows
    }

    /// The logit of a key that does not count.
    pub fn masked(&self) -> Val<'a> {
        Reducer::FastMax.identity(self.g.b)
    }

    /// The weights for the next logits. It brings the output to the same scale.
    pub fn update(&self, logits: &Tile<'a>) -> Tile<'a> {
        let (g, b) = (self.g, self.g.b);
        let larger = self.exponential.larger();
        let (mut shifts, mut scales, mut any_moves) = (Vec::new(), Vec::new(), b.bool(false));
        for (row, step_max) in g.reduce(logits, larger).into_iter().enumerate() {
            let mut old = self.row_max[row].get();
            let mut new = larger.apply(old, step_max).bind("max");
            self.row_max[row].set(new);
            if let Some(bases) = &self.lazy_base {
                old = bases[row].get();
                let is_unset = b.prelude("bits_f32", &[old]).equals(f32::NEG_INFINITY.to_bits());
                let moves = (!is_unset & b.f32(SLACK).below(new - old)).bind("moves");
                (new, any_moves) =
                    ((is_unset | moves).select(new, old).bind("max"), any_moves | moves);
                bases[row].set(new);
            }
            shifts.push(Exponential::shift(new));
            scales.push(self.exponential.weight(old, shifts[row]));
        }
        let weights = logits.map(|logit, row| self.exponential.weight(logit, shifts[row]));
        for ((sum, row), scale) in self.row_sum.totals.iter().zip(weights.rows()).zip(&scales) {
            let added = SUM.tree(row);
            sum.update(|sum| sum * *scale + added);
        }
        let is_needed = if self.lazy_base.is_some() {
            g.any(any_moves, logits.block[1].start)
        } else {
            b.bool(true)
        };
        b.when_uniform(is_needed, || self.output.scale_rows(&scales));
        weights
    }

    /// Runs the epilogue on the row max, and on the row sum and the output relative to that.
    pub fn store(&self) {
        let g = self.g;
        let column = |values| g.column(g.tile, &self.layout, values);
        let row_max = column(self.row_max.iter().map(|max| max.get()).collect());
        let (mut row_sum, mut output) = (column(self.row_sum.finish(g)), self.output.finish());
        if let Some(bases) = &self.lazy_base {
            let to_max = row_max
                .map(|max, row| self.exponential.weight(bases[row].get(), Exponential::shift(max)));
            row_sum = row_sum.map(|sum, row| sum * to_max.values[row]);
            output = output.map(|sum, row| sum * to_max.values[row]);
        }
        let rows = output.layout.of_rows();
        let [row_max, row_sum] = [row_max, row_sum].map(|tile| g.convert(tile, &rows));
        g.store_softmax(row_max, row_sum, output);
    }
}

impl<'a> Workgroup<'a> {
    /// Runs the epilogue on the results of the problem's softmax.
    pub(super) fn store_softmax(&self, row_max: Tile<'a>, row_sum: Tile<'a>, output: Tile<'a>) {
        let results =
            self.problem.values.iter().enumerate().filter_map(|(id, value)| match value {
                Value::Softmax(_, Softmax::RowMax) => Some((id, row_max.clone())),
                Value::Softmax(_, Softmax::RowSum) => Some((id, row_sum.clone())),
                Value::Softmax(_, Softmax::Contract { .. }) => Some((id, output.clone())),
                _ => None,
            });
        let results: Vec<_> = results.collect();
        let (once, everywhere): (Vec<_>, Vec<_>) =
            self.problem.stores.iter().partition(|store| self.is_for_the_first_column(store));
        self.store(&everywhere, self.tile, &output.layout, &results);
        // No thread has that column anywhere but at its origin.
        let mut layout = output.layout;
        layout.offsets[COLUMNS].truncate(1);
        self.store(&once, self.tile, &layout, &results);
    }

    /// Whether its mask says so, as that of a row's logsumexp does.
    fn is_for_the_first_column(&self, store: &Store<Dim>) -> bool {
        let values = &self.problem.values;
        let Some(Value::Apply(Op::Eq, sides)) = store.mask.map(|id| &values[id]) else {
            return false;
        };
        values[sides[0]] == Value::Index(Index::of(Term::Axis(COLUMN)))
            && values[sides[1]] == Value::Const(DType::I32, 0)
    }
}

/// How logits become weights.
#[derive(Clone, Copy)]
pub(super) struct Exponential {
    /// The weights may be rounded to 16 bits, so the built-in exponential is good enough. A NaN may
    /// then get past the row max, but not past the row sum.
    pub is_rounded: bool,
}

impl Exponential {
    pub fn larger(self) -> Reducer {
        if self.is_rounded { Reducer::FastMax } else { Reducer::Exact(ReduceOp::Max, Type::F32) }
    }

    /// What to subtract from a row's logits. It is opaque, so that no driver regroups the subtraction.
    pub fn shift(base: Val) -> Val {
        let b = base.builder;
        b.prelude("opaque_f32", &[b.prelude("softmax_shift", &[base])]).bind("shift")
    }

    pub fn weight<'a>(self, logit: Val<'a>, shift: Val<'a>) -> Val<'a> {
        let exact = |op, arguments: &[Val<'a>]| scalar::apply(op, Type::F32, arguments);
        let weight = match self.is_rounded {
            true => exact(Op::RoughExp, &[logit - shift]),
            false => exact(Op::Exp, &[exact(Op::Sub, &[logit, shift])]),
        };
        weight.bind("weight")
    }
}
