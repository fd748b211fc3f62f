//! The attention family: contractions in a row, whose middle is never stored.

use serde::Deserialize;

use super::{
    Body, COLUMN, Contraction, DEPTH, KEY, Precision, ROW, Type, Value, ValueId, dependents,
};

/// Over the depth, and likewise over the keys. The operands of more might not fit in shared memory.
const MOST_CONTRACTIONS: usize = 4;

/// A result of the online softmax of a logit over the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Softmax {
    /// The largest logit of a row.
    RowMax,
    /// `Σ exp(logit − row max)`, or zero if the row max is −∞.
    RowSum,
    /// `Σ exp(logit − row max) · factor · b`, or zero if the row max is −∞. The row sum has no factor.
    Contract { b: ValueId, precision: Precision, factor: Option<ValueId> },
}

/// The keys that count for a row. Any other has the logit −∞, or weights of zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mask {
    /// The first key that counts, as an `i32` that varies with batch and row alone.
    pub first: Option<ValueId>,
    /// Likewise the last. A causal mask is this alone.
    pub last: Option<ValueId>,
    /// A `bool` that may vary with the key too.
    pub keep: Option<ValueId>,
}

impl Mask {
    /// The values that it reads.
    pub fn values(&self) -> Vec<ValueId> {
        [self.first, self.last, self.keep].into_iter().flatten().collect()
    }

    /// The same mask with other value numbers.
    pub fn convert(&self, value: &impl Fn(ValueId) -> ValueId) -> Self {
        let [first, last, keep] = [self.first, self.last, self.keep].map(|id| id.map(value));
        Self { first, last, keep }
    }
}

/// The contractions among some values, each with its number.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    /// Those over the depth.
    pub scores: Vec<(ValueId, Contraction)>,
    /// Those over the keys. Under a softmax it is its `Contract`, if any, whose `a` is the logit.
    pub outputs: Vec<(ValueId, Contraction)>,
    /// What the softmax is of, if there is one.
    pub logit: Option<ValueId>,
    /// What its weights are multiplied by on their way into the output, as under dropout.
    pub factor: Option<ValueId>,
}

impl Attention {
    /// `None` unless the sums over the keys are all contractions, or all of one softmax.
    pub fn of<S>(values: &[Value<S>]) -> Option<Self> {
        let (mut found, mut is_plain) = (Self::default(), false);
        for (id, value) in values.iter().enumerate() {
            match *value {
                Value::Contract(score) if score.axis == DEPTH => found.scores.push((id, score)),
                Value::Contract(output) if output.axis == KEY => {
                    found.outputs.push((id, output));
                    is_plain = true;
                }
                Value::Contract(_) => return None,
                Value::Softmax(logit, _) if *found.logit.get_or_insert(logit) != logit => {
                    return None;
                }
                Value::Softmax(a, Softmax::Contract { b, precision, factor }) => {
                    found.factor = factor;
                    found.outputs.push((id, Contraction { axis: KEY, a, b, precision }));
                }
                _ => {}
            }
        }
        let is_one_kind = match found.logit {
            Some(_) => !is_plain && found.outputs.len() <= 1,
            None => is_plain,
        };
        is_one_kind.then_some(found)
    }
}

/// The last step of the kernel that a value waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Loads,
    Scores,
    Outputs,
}

/// Whether each value varies only along the axes where its kernel computes it.
pub(super) fn is_attention<S>(body: &Body<S>, types: &[Type]) -> bool {
    let Some(Attention { scores, outputs, logit, factor }) = Attention::of(&body.values) else {
        return false;
    };
    let varies: Vec<_> =
        (0..=KEY).map(|axis| dependents(&body.values, axis, axis == KEY)).collect();
    let mut stages: Vec<Stage> = Vec::new();
    for value in &body.values {
        let own = match value {
            _ if value.is_over_keys() => Stage::Outputs,
            Value::Contract(_) => Stage::Scores,
            _ => Stage::Loads,
        };
        stages.push(value.arguments().iter().map(|id| stages[*id]).fold(own, Stage::max));
    }
    let fits = |id: ValueId, stage: Stage, fixed: &[usize]| {
        stages[id] <= stage && fixed.iter().all(|axis| !varies[*axis][id])
    };
    let is_loaded = |id, fixed: &[usize]| fits(id, Stage::Loads, fixed);
    let is_weight = |id| fits(id, Stage::Scores, &[COLUMN, DEPTH]);
    let is_loaded_as = |id: Option<ValueId>, of: Type, fixed: &[usize]| {
        id.is_none_or(|id| types.get(id) == Some(&of) && is_loaded(id, fixed))
    };
    let Mask { first, last, keep } = body.mask;

    scores.len().max(outputs.len()) <= MOST_CONTRACTIONS
        && scores
            .iter()
            .all(|(_, c)| is_loaded(c.a, &[COLUMN, KEY]) && is_loaded(c.b, &[ROW, COLUMN]))
        && outputs.iter().all(|(_, c)| is_weight(c.a) && is_loaded(c.b, &[ROW, DEPTH]))
        && logit.is_none_or(is_weight)
        && is_loaded_as(factor, Type::F32, &[COLUMN, DEPTH])
        && [first, last].into_iter().all(|id| is_loaded_as(id, Type::I32, &[COLUMN, DEPTH, KEY]))
        && is_loaded_as(keep, Type::Bool, &[COLUMN, DEPTH])
        && body.stores.iter().all(|s| [DEPTH, KEY].iter().all(|a| !s.depends_on(*a, &varies[*a])))
        && stores_outputs(body)
}

/// Whether its stores read a sum over the keys, and no score but through one.
fn stores_outputs<S>(body: &Body<S>) -> bool {
    let mut open: Vec<ValueId> = body.stores.iter().flat_map(|store| store.arguments()).collect();
    let (mut seen, mut found) = (vec![false; body.values.len()], false);
    while let Some(id) = open.pop() {
        match &body.values[id] {
            value if value.is_over_keys() => found = true,
            Value::Contract(_) => return false,
            value if !std::mem::replace(&mut seen[id], true) => open.extend(value.arguments()),
            _ => {}
        }
    }
    found
}
