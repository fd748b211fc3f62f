//! Contractions and masks as scalar programs, which is how the emitters here take them.

use crate::ir::{
    self, DType, Dim, Family, Index, KEY, Mask, Op, ReduceOp, Softmax, Term, Value, ValueId,
};
use crate::plan::problem::Problem;

pub fn spelled_out(problem: &Problem) -> Problem {
    if problem.family == Family::Gemm {
        return problem.rewritten(|_, value, values| match value {
            Value::Contract(found) => values.extend([
                Value::Apply(Op::Mul, vec![found.a, found.b]),
                Value::Reduce(ReduceOp::Add, values.len()),
            ]),
            _ => values.push(value),
        });
    }
    let mut all = Problem { mask: Mask::default(), ..problem.clone() };
    let Some(found) = Attention::of(&problem.values).filter(|_| problem.mask != all.mask) else {
        return all;
    };
    let mut add = |value| {
        all.values.push(value);
        all.values.len() - 1
    };
    let key =
        add(Value::Index(Index { offset: Dim::ZERO, terms: vec![(Dim::ONE, Term::Axis(KEY))] }));
    let Mask { first, last, keep } = problem.mask;
    let bounds = [first.map(|first| vec![first, key]), last.map(|last| vec![key, last])];
    let tests: Vec<_> =
        bounds.into_iter().flatten().map(|ids| add(Value::Apply(Op::Le, ids))).collect();
    let both = |one, other| add(Value::Apply(Op::And, vec![one, other]));
    let counts = tests.into_iter().chain(keep).reduce(both).expect("it has a mask");
    let nothing = if found.is_softmax() { f32::NEG_INFINITY } else { 0.0 };
    let nothing = add(Value::Const(DType::F32, nothing.to_bits().into()));
    let weight = add(Value::Select(counts, found.weight, nothing));

    let mut moved: Vec<ValueId> = Vec::new();
    for (id, old) in problem.values.iter().enumerate() {
        let mut value = old.convert(&mut |dim| *dim, &|id| moved[id]);
        if let Value::Softmax(a, _) | Value::Contract(ir::Contraction { a, axis: KEY, .. }) =
            &mut value
        {
            *a = weight;
        }
        moved.push(if value == *old { id } else { add(value) });
    }
    all.stores =
        problem.stores.iter().map(|s| s.convert(&mut |dim| *dim, &|id| moved[id])).collect();
    all.pruned()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attend {
    Contract,
    Peak,
    Total,
}

/// Attention with one weight and one value.
pub struct Attention {
    pub dots: Vec<(ValueId, [ValueId; 2])>,
    pub sums: Vec<(ValueId, Attend)>,
    pub weight: ValueId,
    pub value: Option<ValueId>,
    is_softmax: bool,
}

impl Attention {
    pub fn of(values: &[Value<Dim>]) -> Option<Self> {
        let ir::Attention { scores, outputs, logit } = ir::Attention::of(values)?;
        let part = |(id, value): (ValueId, &Value<Dim>)| match value {
            Value::Softmax(_, Softmax::RowMax) => Some((id, Attend::Peak)),
            Value::Softmax(_, Softmax::RowSum) => Some((id, Attend::Total)),
            _ => value.is_over_keys().then_some((id, Attend::Contract)),
        };
        let first = outputs.first().map(|pair| pair.1);
        outputs.iter().all(|pair| Some(pair.1) == first).then_some(Self {
            dots: scores.iter().map(|(id, score)| (*id, [score.a, score.b])).collect(),
            sums: values.iter().enumerate().filter_map(part).collect(),
            weight: logit.or(first.map(|output| output.a))?,
            value: first.map(|output| output.b),
            is_softmax: logit.is_some(),
        })
    }

    pub fn is_softmax(&self) -> bool {
        self.is_softmax
    }
}
