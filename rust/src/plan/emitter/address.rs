//! Sizes, coordinates and addresses, all in wrapping `u32` arithmetic.

use super::{Emitter, Lane, Point};
use crate::ir::{Dim, Index, Term};
use crate::plan::Slot;
use crate::plan::lanes::Pattern;
use crate::plan::range::is_in_bounds;

impl Emitter<'_> {
    /// A literal for a fixed size, and a parameter for a dynamic one.
    pub fn size(&mut self, dim: Dim) -> String {
        if dim.is_fixed() {
            return format!("{}u", dim.value as u32);
        }
        let position = self.parameters.iter().position(|seen| *seen == dim).unwrap_or_else(|| {
            self.parameters.push(dim);
            self.parameters.len() - 1
        });
        format!("parameters.p{position}")
    }

    /// `base + offset`.
    pub fn shifted(&mut self, base: &str, offset: Dim) -> String {
        if offset.is(0) {
            return base.to_owned();
        }
        let offset = self.size(offset);
        self.code.bind("n", format!("{base} + {offset}"))
    }

    /// Sets the coordinates of `axes`, slowest first, to those of their point number `position`.
    pub fn unflatten(&mut self, position: &str, axes: &[usize], point: &mut Point) {
        let mut rest = position.to_owned();
        let varying: Vec<usize> =
            axes.iter().copied().filter(|a| !self.problem.axes[*a].len.is(1)).collect();
        for &axis in axes.iter().rev() {
            let span = self.problem.axes[axis];
            let local = if !varying.contains(&axis) {
                "0u".to_owned()
            } else if varying[0] == axis {
                rest.clone()
            } else {
                let len = self.size(span.len);
                let local = self.code.bind("n", format!("{rest} % {len}"));
                rest = self.code.bind("n", format!("{rest} / {len}"));
                local
            };
            point.coordinates[axis] = self.shifted(&local, span.start);
        }
    }

    /// The element that an access reaches: that of the first lane if the lanes go `together`.
    /// One that is not proven in bounds is clamped, since shaders run without wgpu's checks.
    pub(super) fn address(
        &mut self,
        operand: usize,
        index: &Index<Dim>,
        lane: &Lane,
        together: bool,
    ) -> String {
        let lane = Lane { number: if together { 0 } else { lane.number }, ..*lane };
        let at = self.index(index, &lane, together);
        let len = self.problem.operands[operand].len;
        let is_guarded =
            len.is_guarded() && matches!(self.problem.operands[operand].slot, Slot::Operand(_));
        if is_guarded || is_in_bounds(index, len, self.problem) {
            return at;
        }
        let last = self.size(len.max(Dim::ONE) - Dim::ONE);
        let vector_start =
            if together { format!(" & ~{}u", lane.point.width() - 1) } else { String::new() };
        self.code.bind("n", format!("within({at}, {last}){vector_start}"))
    }

    pub(super) fn index(&mut self, index: &Index<Dim>, lane: &Lane, together: bool) -> String {
        let mut parts = Vec::new();
        for (stride, term) in &index.terms {
            let term = self.term(term, lane, together);
            if term != "0u" {
                parts.push(if stride.is(1) {
                    term
                } else {
                    format!("{term} * {}", self.size(*stride))
                });
            }
        }
        if parts.is_empty() || !index.offset.is(0) {
            parts.push(self.size(index.offset));
        }
        self.code.bind("n", parts.join(" + "))
    }

    fn term(&mut self, term: &Term<Dim>, lane: &Lane, together: bool) -> String {
        let pattern = lane.point.lanes.map(|lanes| lanes.of_term(term));
        // Writing a shared term as the first lane does lets all lanes use one copy.
        let shared = matches!(pattern, Some(Pattern::Same { .. }));
        let lane = &Lane { number: if shared { 0 } else { lane.number }, ..*lane };
        let expression = match term {
            Term::Axis(axis) => {
                return self
                    .shifted(&lane.point.coordinates[*axis], Dim::fixed(lane.number.into()));
            }
            Term::Div(index, by) | Term::Mod(index, by) => {
                let operator = if matches!(term, Term::Div(..)) { '/' } else { '%' };
                format!(
                    "{} {operator} {}",
                    self.index(index, lane, together),
                    self.size(by.max(Dim::ONE))
                )
            }
            Term::Within(index, len) => {
                // A whole vector must stay inside, so its first lane stops that much earlier.
                let counts = pattern == Some(Pattern::Consecutive) && together;
                let width = Dim::fixed(if counts { lane.point.width().into() } else { 1 });
                let last = self.size(len.max(width) - width);
                format!("within({}, {last})", self.index(index, lane, together))
            }
            Term::Value(id, size) => {
                let span = self.problem.window(*id, *size);
                let (first, last) = (self.size(span.start), self.size(span.end() - Dim::ONE));
                format!("u32(clamp({}, i32({first}), i32({last})))", lane.names[*id])
            }
        };
        self.code.bind("n", expression)
    }

    /// Conditions that hold if the lane's data-dependent indices lie in the problem's windows.
    pub(super) fn in_windows(&mut self, lane: &Lane) -> Vec<String> {
        let conditions = self.problem.windows.iter().map(|window| {
            let last = self.size(window.size - Dim::ONE);
            let (start, len) = (self.size(window.span.start), self.size(window.span.len));
            format!("(within(u32({}), {last}) - {start} < {len})", lane.names[window.value])
        });
        conditions.collect()
    }
}
