//! The values of the attention family: two products in a row, whose middle is never stored.

use serde::Deserialize;

use super::{Body, Value, ValueId, dependents};

/// The axes of a matmul or an attention kernel begin with these.
pub const BATCH: usize = 0;
pub const ROW: usize = 1;
pub const COLUMN: usize = 2;
/// In an attention kernel the axis of its dots, which the inner axis of the keys follows.
pub const DEPTH: usize = 3;
pub const KEY: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attend {
    /// `Σ a · b` over the depth, for a row's `a` and a key's `b`.
    Dot,
    /// `Σ weight · value` over the keys.
    Weighted,
    /// The largest logit of a row.
    Peak,
    /// `Σ exp(logit − peak)` over the keys, or zero if the peak is −∞.
    Total,
    /// `Σ exp(logit − peak) · value` over the keys, or zero if the peak is −∞.
    Softened,
}

impl Attend {
    pub fn arity(self) -> usize {
        if matches!(self, Self::Peak | Self::Total) { 1 } else { 2 }
    }

    /// The axis that it sums over.
    pub fn axis(self) -> usize {
        if self == Self::Dot { DEPTH } else { KEY }
    }
}

/// What the attention values among some values come to.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    /// Each dot, with its two factors.
    pub dots: Vec<(ValueId, [ValueId; 2])>,
    /// The sums over the keys. All have the same first argument, and all the same second.
    pub sums: Vec<(ValueId, Attend)>,
    pub weight: ValueId,
    pub value: Option<ValueId>,
}

impl Attention {
    /// `None` if there is no sum over the keys, or two of them differ in an argument or in kind.
    pub fn of<S>(values: &[Value<S>]) -> Option<Self> {
        let mut found = Self::default();
        for (id, value) in values.iter().enumerate() {
            let Value::Attend(part, arguments) = value else { continue };
            if *part == Attend::Dot {
                found.dots.push((id, [arguments[0], arguments[1]]));
                continue;
            }
            if found.sums.is_empty() {
                found.weight = arguments[0];
            }
            let second = arguments.get(1).copied();
            found.value = found.value.or(second);
            found.sums.push((id, *part));
            if found.weight != arguments[0]
                || (second.is_some() && second != found.value)
                || found.is_softmax() == (*part == Attend::Weighted)
            {
                return None;
            }
        }
        (!found.sums.is_empty()).then_some(found)
    }

    pub fn is_softmax(&self) -> bool {
        self.sums[0].1 != Attend::Weighted
    }
}

/// Whether each value varies only along the axes where its kernel computes it.
pub(super) fn is_well_formed<S>(body: &Body<S>) -> bool {
    let Some(attention) = Attention::of(&body.values) else { return false };
    let varies: Vec<_> =
        (0..=KEY).map(|axis| dependents(&body.values, axis, axis == KEY)).collect();
    // 0 for a value that reads no product, 1 for one that reads a dot, 2 for one that reads a sum.
    let mut stages: Vec<usize> = Vec::new();
    for value in &body.values {
        let own = match value {
            Value::Attend(part, _) => 1 + usize::from(*part != Attend::Dot),
            _ => 0,
        };
        stages.push(value.arguments().iter().map(|id| stages[*id]).fold(own, usize::max));
    }
    let fits = |id: ValueId, stage: usize, fixed: [usize; 2]| {
        stages[id] <= stage && fixed.iter().all(|axis| !varies[*axis][id])
    };
    let mut stored: Vec<ValueId> = body.stores.iter().flat_map(|s| s.arguments()).collect();
    let (mut seen, mut stores_a_sum) = (vec![false; stages.len()], false);
    while let Some(id) = stored.pop() {
        match &body.values[id] {
            Value::Attend(Attend::Dot, _) => return false,
            Value::Attend(..) => stores_a_sum = true,
            value if !std::mem::replace(&mut seen[id], true) => stored.extend(value.arguments()),
            _ => {}
        }
    }
    stores_a_sum
        && attention
            .dots
            .iter()
            .all(|(_, [a, b])| fits(*a, 0, [COLUMN, KEY]) && fits(*b, 0, [ROW, COLUMN]))
        && fits(attention.weight, 1, [COLUMN, DEPTH])
        && attention.value.is_none_or(|value| fits(value, 0, [ROW, DEPTH]))
        && body.stores.iter().all(|s| [DEPTH, KEY].iter().all(|a| !s.depends_on(*a, &varies[*a])))
}
