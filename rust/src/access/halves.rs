//! Rounds to float16 and bfloat16, two neighbours at a time where the hardware can.
//!
//! A fused kernel rounds after each op, so these conversions can outnumber its arithmetic.

use super::{Evaluator, scalar};
use crate::ir::{DType, Type, Value, ValueId};
use crate::shader::{Scalar, Ty, Val};

impl<'a> Evaluator<'a> {
    /// The half type and the float32, if this value rounds the one to the other.
    pub(super) fn rounding(&self, id: ValueId) -> Option<(DType, ValueId)> {
        let Value::Cast(to @ (DType::F16 | DType::Bf16), from) = self.problem.values[id] else {
            return None;
        };
        (self.types[from] == Type::F32).then_some((to, from))
    }

    /// Each of `floats`, rounded to a half type and widened again.
    pub(super) fn rounded(&self, to: DType, floats: &[Val<'a>]) -> Vec<Val<'a>> {
        let widened = |word: Val<'a>| match to {
            DType::F16 => self.b.prelude("unpack_f16_pair", &[word]).bind("v").parts(),
            _ => Vec::from([word << 16, word & 0xffff_0000].map(|bits| bits.bitcast(Ty::F32))),
        };
        match self.pairs(to, floats) {
            Some(words) => words.into_iter().flat_map(widened).take(floats.len()).collect(),
            None => floats.iter().map(|x| scalar::cast(Type::F32, to, *x)).collect(),
        }
    }

    /// The bits to store for value `id`, given each neighbour's values. What was just rounded to
    /// `dtype` is not rounded again.
    pub(super) fn encoded(
        &self,
        dtype: DType,
        id: ValueId,
        neighbours: &[Vec<Option<Val<'a>>>],
    ) -> Vec<Val<'a>> {
        let each = |id: ValueId| neighbours.iter().map(|all| all[id]).collect::<Option<Vec<_>>>();
        let unrounded = self.rounding(id).filter(|(to, _)| *to == dtype).and_then(|it| each(it.1));
        let values = unrounded.or_else(|| each(id)).expect("it was evaluated");
        match self.pairs(dtype, &values) {
            Some(words) => words.into_iter().flat_map(|word| [word & 0xffff, word >> 16]).collect(),
            None => values.into_iter().map(|value| scalar::encode(dtype, value)).collect(),
        }
    }

    /// The words that hold `values` as `dtype`, if the hardware makes those.
    fn pairs(&self, dtype: DType, values: &[Val<'a>]) -> Option<Vec<Val<'a>>> {
        let (b, target) = (self.b, &self.b.target);
        let word = |pair: &[Val<'a>]| {
            let pair = Val::vector(&[pair[0], pair[pair.len() - 1]]);
            match dtype {
                DType::F16 if target.packs_halves && target.unpacks_halves => {
                    Some(b.prelude("pack_f16_pair", &[pair]))
                }
                DType::Bf16 if b.rounds_bfloat16() => {
                    Some(pair.convert(Ty::Vector(Scalar::Bf16, 2)).bitcast(Ty::U32))
                }
                _ => None,
            }
        };
        values.chunks(2).map(|pair| Some(word(pair)?.bind("pair"))).collect()
    }
}
