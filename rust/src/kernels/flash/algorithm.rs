//! Flash attention: one pass over the keys, with the scores in registers only.
//!
//! ```text
//!                 keys                                      columns
//!          ┌─────────────────┐                       ┌──────────────────┐
//!     rows │ scores = Q · Kᵀ │ ─► online softmax ─►  │ output += P · V  │
//!          └─────────────────┘                       └──────────────────┘
//! ```
//!
//! The backward pass has the same shape. It has two scores, weights that need no running softmax since
//! the logsumexp was saved, and for the gradients of keys and values two outputs.

use crate::ir::{Attention, DEPTH};
use crate::tile::{Mask, Mma, OnlineSoftmax, Workgroup};

/// `qk` computes a step's scores, and `pv` adds its weighted values to the outputs.
pub fn attend(g: &Workgroup, attention: &Attention, qk: &Mma, pv: &Mma) {
    let Attention { scores, outputs, logit } = attention;
    let ([rows, columns], depth) = (g.tile, g.extent(DEPTH));
    let mask = Mask::new(g, qk.layout());
    let sweep = mask.sweep(qk.shape[1]);
    let queries: Vec<_> =
        scores.iter().map(|(_, score)| qk.hold(g, score.a, rows, depth)).collect();
    let keys = scores.iter().map(|(_, score)| qk.along_columns(score.b, depth));
    let values = outputs.iter().map(|(_, output)| pv.along_k(1, output.b, columns));
    let sums: Vec<_> = (0..outputs.len().max(1)).map(|_| pv.zeros(g, g.tile)).collect();
    let softmax = logit.map(|_| OnlineSoftmax::new(g, qk, &sums[0]));
    let weights: Vec<_> =
        logit.map_or(outputs.iter().map(|(_, output)| output.a).collect(), |id| vec![id]);

    sweep.run(&keys.chain(values).collect::<Vec<_>>(), |step, operands| {
        let (block, (keys, values)) = ([rows, step], operands.split_at(scores.len()));
        mask.unless_hidden(step, || {
            let dots = queries.iter().zip(keys).map(|(q, k)| qk.dot(g, block, q, k));
            let dots: Vec<_> = scores.iter().map(|(id, _)| *id).zip(dots).collect();
            let weights = g.map(&weights, block, &qk.layout(), &dots);
            let weights = match &softmax {
                Some(softmax) => vec![softmax.update(&mask.apply(&weights[0], softmax.hidden()))],
                None => weights.iter().map(|tile| mask.apply(tile, g.b.f32(0.0))).collect(),
            };
            for ((sum, p), v) in sums.iter().zip(weights).zip(values) {
                sum.mma_tile(p, v);
            }
        });
    });

    match softmax {
        Some(softmax) => softmax.store(),
        None => g.store_sums(outputs.iter().map(|(id, _)| *id).zip(&sums)),
    }
}
