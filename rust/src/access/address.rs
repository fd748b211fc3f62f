//! Coordinates and addresses, all in wrapping `u32` arithmetic.

use super::{Element, Evaluator, Point};
use crate::ir::{Dim, Index, Term};
use crate::problem::{Pattern, is_in_bounds};
use crate::shader::{Builtin, Ty, Val};

impl<'a> Evaluator<'a> {
    /// Moves `point` along `axes`, slowest first, to their point number `position`.
    pub fn unflatten(&self, position: Val<'a>, axes: &[usize], point: &mut Point<'a>) {
        let (b, spans) = (self.b, &self.problem.axes);
        let slowest = axes.iter().find(|axis| !spans[**axis].len.is(1));
        let mut rest = position;
        for axis in axes.iter().rev() {
            let len = || b.size(spans[*axis].len);
            let local = if slowest == Some(axis) { rest } else { rest % len() };
            point.coordinates[*axis] = (local + b.size(spans[*axis].start)).bind("n");
            if slowest.is_some_and(|slowest| slowest != axis) && !spans[*axis].len.is(1) {
                rest = (rest / len()).bind("n");
            }
        }
    }

    /// Where an access goes: where its first element does, if it `is_vector`. One that is not proven
    /// in bounds is clamped, since shaders run without wgpu's checks.
    pub(super) fn address(
        &self,
        operand: usize,
        index: &Index<Dim>,
        element: Element<'a, '_>,
        is_vector: bool,
    ) -> Val<'a> {
        let element = Element { number: if is_vector { 0 } else { element.number }, ..element };
        let (at, operand) = (self.index(index, element, is_vector), self.problem.operands[operand]);
        if is_in_bounds(index, operand, self.problem) {
            return at;
        }
        let at = self.within(at, operand.len.max(Dim::ONE) - Dim::ONE);
        (if is_vector { at & !(element.point.width() - 1) } else { at }).bind("n")
    }

    pub(super) fn index(
        &self,
        index: &Index<Dim>,
        element: Element<'a, '_>,
        is_vector: bool,
    ) -> Val<'a> {
        if element.point.run.is_some() {
            return self.index_in_run(index, element);
        }
        let terms = index.terms.iter();
        let terms =
            terms.map(|(stride, term)| self.term(term, element, is_vector) * self.b.size(*stride));
        (terms.fold(self.b.u32(0), |sum, term| sum + term) + self.b.size(index.offset)).bind("n")
    }

    pub(super) fn term(
        &self,
        term: &Term<Dim>,
        element: Element<'a, '_>,
        is_vector: bool,
    ) -> Val<'a> {
        let (b, point) = (self.b, element.point);
        let pattern = point.vector.as_ref().map(|vector| vector.of_term(term));
        // Writing a shared term as the first neighbour does lets all of them use one copy.
        let is_shared = matches!(pattern, Some(Pattern::Same { .. }));
        let element = Element { number: if is_shared { 0 } else { element.number }, ..element };
        let inner = |index| self.index(index, element, is_vector);
        let value = match term {
            Term::Axis(axis) => point.coordinates[*axis] + element.number,
            Term::Div(index, by) => inner(index) / b.size(by.max(Dim::ONE)),
            Term::Mod(index, by) => inner(index) % b.size(by.max(Dim::ONE)),
            Term::Within(index, len) => {
                // A whole vector must stay inside, so its first element stops that much earlier.
                let counts = pattern == Some(Pattern::Consecutive) && is_vector;
                let width = Dim::fixed(if counts { point.width().into() } else { 1 });
                self.within(inner(index), len.max(width) - width)
            }
            Term::Value(id, size) => {
                let span = self.problem.window(*id, *size);
                let ends =
                    [span.start, span.end() - Dim::ONE].map(|end| b.size(end).convert(Ty::I32));
                element.value(*id).apply(Builtin::Clamp, &ends).convert(Ty::U32)
            }
        };
        value.bind("n")
    }

    /// Whether the element's data-dependent indices lie in the problem's windows.
    pub(super) fn in_windows(&self, element: Element<'a, '_>) -> Val<'a> {
        self.problem.windows.iter().fold(self.b.bool(true), |all, window| {
            let at =
                self.within(element.value(window.value).convert(Ty::U32), window.size - Dim::ONE);
            all & (at - self.b.size(window.span.start)).below(self.b.size(window.span.len))
        })
    }

    pub(super) fn within(&self, index: Val<'a>, last: Dim) -> Val<'a> {
        self.b.prelude("within", &[index, self.b.size(last)])
    }
}
