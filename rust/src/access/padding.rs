//! Loads of a tensor that has zeros round it, as a convolution's images do.
//!
//! One load under a condition takes fewer instructions than clamps, a load and a select.

use super::{Access, Element, Evaluator, Point, scalar};
use crate::problem::{PaddedLoad, is_in_bounds};
use crate::shader::{Ty, Val};

impl<'a> Evaluator<'a> {
    /// The words that hold the two-byte elements of a point's eight neighbours.
    pub fn packed(&self, load: &PaddedLoad, point: &Point<'a>) -> Val<'a> {
        self.bits_or_zero(load, point, Access::LoadPacked)
    }

    /// Its value at each of a point's neighbours, which lie side by side and share the conditions.
    pub fn padded(&self, load: &PaddedLoad, point: &Point<'a>) -> Vec<Val<'a>> {
        let dtype = self.problem.operands[load.operand].dtype;
        let access = if point.width() > 1 { Access::LoadVector } else { Access::Load };
        let parts = self.bits_or_zero(load, point, access).parts().into_iter();
        parts.map(|bits| scalar::decode(dtype, bits).bind("v")).collect()
    }

    fn bits_or_zero(&self, load: &PaddedLoad, point: &Point<'a>, access: Access) -> Val<'a> {
        let PaddedLoad { operand, index, ref conditions } = *load;
        let (b, is_vector) = (self.b, point.width() > 1);
        let element = Element { point, number: 0, values: &[] };
        let at = if is_in_bounds(index, self.problem.operands[operand], self.problem) {
            self.index(&self.problem.unclamped(index, conditions), element, is_vector)
        } else {
            self.address(operand, index, element, is_vector)
        };
        let load = || self.access(operand, access, &[at]);
        let each = self.values(conditions, point).into_iter().map(|neighbours| neighbours[0]);
        let Some(holds) = each.reduce(|all, one| all & one) else { return load().bind("q") };
        let bits = b.var("q", b.zero(if is_vector { Ty::WORDS } else { Ty::U32 }));
        b.when(holds, || bits.set(load()));
        bits.get()
    }
}
