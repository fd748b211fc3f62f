//! Flash attention: one sweep over the keys, with the scores in registers only.
//!
//! ```text
//!                    keys                                      columns
//!             ┌─────────────────┐                       ┌──────────────────┐
//!     queries │ scores = Q · Kᵀ │ ─► online softmax ─►  │ output += P · V  │
//!             └─────────────────┘                       └──────────────────┘
//! ```

use super::feed::Feed;
use crate::ir::{Attention, DEPTH, ValueId};
use crate::shader::Val;
use crate::tile::{Mask, Mma, OnlineSoftmax, Operand, Tile, Workgroup};

/// A workgroup's block of queries, on its way along the keys.
pub struct QueryBlock<'a, 'g> {
    pub g: &'g Workgroup<'a>,
    pub attention: Attention,
    /// The product that gives a step's scores, and the one that adds its weighted values.
    pub qk: Mma,
    pub pv: Mma,
}

impl<'a> QueryBlock<'a, '_> {
    pub fn attend(&self) {
        match self.attention.logit {
            Some(logit) => self.forward(logit),
            None => self.backward(),
        }
    }

    fn forward(&self, logit: ValueId) {
        let Self { g, qk, pv, attention } = self;
        let output = pv.zeros(g, g.tile);
        let softmax = OnlineSoftmax::new(g, qk, &output);

        self.sweep_keys(&[logit], softmax.masked(), |logits, values| {
            // This also rescales the output to the new row max.
            let mut weights = softmax.update(&logits[0]);
            if let Some(factor) = attention.factor {
                weights = weights.times(&g.load(factor, weights.block, &weights.layout));
            }
            if let Some(values) = values.first() {
                output.mma_tile(weights, values);
            }
        });
        softmax.store();
    }

    /// The weights come from the saved logsumexp, and so need no running softmax. For the gradients of
    /// keys and values, which are two outputs, queries and keys change places.
    fn backward(&self) {
        let Self { g, pv, attention, .. } = self;
        let (ids, weights): (Vec<_>, Vec<_>) =
            attention.outputs.iter().map(|(id, it)| (*id, it.a)).unzip();
        let outputs: Vec<_> = ids.iter().map(|_| pv.zeros(g, g.tile)).collect();

        self.sweep_keys(&weights, g.b.f32(0.0), |weights, values| {
            for ((output, weights), values) in outputs.iter().zip(weights).zip(values) {
                output.mma_tile(weights, values);
            }
        });
        g.store_sums(ids.into_iter().zip(&outputs));
    }

    /// For each step of keys that the mask leaves: computes `Q · Kᵀ`, and gives `body` the values
    /// `wanted` that the scalar program makes of it, with each output's V. Those are `masked` at the
    /// keys that do not count.
    fn sweep_keys(
        &self,
        wanted: &[ValueId],
        masked: Val<'a>,
        body: impl FnOnce(Vec<Tile<'a>>, &[Operand<'a>]),
    ) {
        let Self { g, qk, pv, attention } = self;
        let Attention { scores, outputs, .. } = attention;
        let ([rows, columns], depth) = (g.tile, g.extent(DEPTH));
        let Feed { twins, lines, steady, alternates } = Feed::of(g.problem, attention, [qk, pv]);
        // NVIDIA's compiler moves the prefetch of a step that branches down to the step's end.
        let mask = Mask::new(g, qk.layout(), alternates || !qk.is_on_tensor_cores());
        let sweep = mask.sweep(qk.shape[1]);
        let queries: Vec<_> = scores.iter().map(|(_, it)| qk.hold(g, it.a, rows, depth)).collect();

        let alone = scores.iter().zip(&twins).filter(|(_, twin)| twin.is_none());
        let early: Vec<_> = alone.map(|((_, it), _)| qk.b_along_columns(it.b, depth)).collect();
        let values = outputs.iter().map(|(_, it)| pv.b_along_k(it.b, columns));
        let late: Vec<_> = values.chain(lines.iter().map(|id| qk.line(g, *id))).collect();

        let multiply = |step, keys: &[Operand<'a>]| -> Vec<_> {
            let dots = queries.iter().zip(keys).map(|(q, k)| qk.dot(g, [rows, step], q, k));
            scores.iter().map(|(id, _)| *id).zip(dots).collect()
        };
        let weigh = |step, mut known: Vec<_>, late: &[Operand<'a>]| {
            let (values, staged) = late.split_at(outputs.len());
            let spread = staged.iter().map(|line| line.spread(rows, qk.layout()));
            known.extend(lines.iter().copied().zip(spread).chain(mask.biases([rows, step])));
            let once = |id| g.load(id, [rows, step], &qk.layout().of_rows());
            known.extend(steady.iter().map(|id| (*id, once(*id))));
            let tiles = g.map(wanted, [rows, step], &qk.layout(), &known);
            body(mask.apply(&tiles, masked), values);
        };
        if alternates {
            return sweep.alternate([&early, &late], multiply, weigh);
        }
        sweep.run(&[&early[..], &late].concat(), |step, operands| {
            let (own, late) = operands.split_at(early.len());
            let mut own = own.iter().cloned();
            let key = |twin: &Option<usize>| {
                twin.map(|output| late[output].transposed()).or_else(|| own.next())
            };
            let keys: Vec<_> = twins.iter().filter_map(key).collect();
            mask.unless_masked(step, || weigh(step, multiply(step, &keys), late));
        });
    }
}
