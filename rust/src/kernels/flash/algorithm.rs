//! Flash attention: one sweep over the keys, with the scores in registers only.
//!
//! ```text
//!                    keys                                      columns
//!             ┌─────────────────┐                       ┌──────────────────┐
//!     queries │ scores = Q · Kᵀ │ ─► online softmax ─►  │ output += P · V  │
//!             └─────────────────┘                       └──────────────────┘
//! ```

use crate::ir::{Attention, DEPTH, ValueId};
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
        let Self { g, qk, pv, .. } = self;
        let mask = Mask::new(g, qk.layout());
        let output = pv.zeros(g, g.tile);
        let softmax = OnlineSoftmax::new(g, qk, &output);

        self.sweep_keys(&mask, &[logit], |logits, values| {
            let logits = mask.apply(&logits[0], softmax.masked());
            // This also rescales the output to the new row max.
            let weights = softmax.update(&logits);
            if let Some(values) = values.first() {
                output.mma_tile(weights, values);
            }
        });
        softmax.store();
    }

    /// The weights come from the saved logsumexp, and so need no running softmax. For the gradients of
    /// keys and values, which are two outputs, queries and keys change places.
    fn backward(&self) {
        let Self { g, qk, pv, attention } = self;
        let mask = Mask::new(g, qk.layout());
        let (ids, weights): (Vec<_>, Vec<_>) =
            attention.outputs.iter().map(|(id, it)| (*id, it.a)).unzip();
        let outputs: Vec<_> = ids.iter().map(|_| pv.zeros(g, g.tile)).collect();

        self.sweep_keys(&mask, &weights, |weights, values| {
            for ((output, weights), values) in outputs.iter().zip(weights).zip(values) {
                output.mma_tile(mask.apply(weights, g.b.f32(0.0)), values);
            }
        });
        g.store_sums(ids.into_iter().zip(&outputs));
    }

    /// For each step of keys that the mask leaves: computes `Q · Kᵀ`, and gives `body` the values
    /// `wanted` that the scalar program makes of it, with each output's V.
    fn sweep_keys(
        &self,
        mask: &Mask<'a, '_>,
        wanted: &[ValueId],
        body: impl FnOnce(&[Tile<'a>], &[Operand<'a>]),
    ) {
        let Self { g, qk, pv, attention: Attention { scores, outputs, .. } } = self;
        let ([rows, columns], depth) = (g.tile, g.extent(DEPTH));
        let sweep = mask.sweep(qk.shape[1]);
        let queries: Vec<_> = scores.iter().map(|(_, it)| qk.hold(g, it.a, rows, depth)).collect();
        let keys = scores.iter().map(|(_, it)| qk.b_along_columns(it.b, depth));
        let values = outputs.iter().map(|(_, it)| pv.b_along_k(it.b, columns));

        sweep.run(&keys.chain(values).collect::<Vec<_>>(), |step, operands| {
            let (keys, values) = operands.split_at(scores.len());
            mask.unless_masked(step, || {
                let dots = queries.iter().zip(keys).map(|(q, k)| qk.dot(g, [rows, step], q, k));
                let mut known: Vec<_> = scores.iter().map(|(id, _)| *id).zip(dots).collect();
                known.extend(mask.biases([rows, step]));
                body(&g.map(wanted, [rows, step], &qk.layout(), &known), values);
            });
        });
    }
}
