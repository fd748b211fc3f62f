//! What must hold at a call's sizes for a plan over a range of them to be safe there.
//!
//! A buffer is only as long as the call needs, so a bounds proof at the top of the range would say
//! nothing. The proof is instead written as formulas, and checked at each new size.

use std::collections::HashSet;

use super::{Body, Dim, Index, Program, Term, Value};

/// Shaders index with 32 bits.
const MOST: Dim = Dim::fixed(i32::MAX as i64);

impl Program {
    /// Sizes that must not be negative. Then no axis that ranges is empty, and every access to a
    /// buffer whose length [is guarded](Dim::is_guarded) is in bounds. `None` if a size is undefined.
    pub fn guards(&self, symbols: &[Dim]) -> Option<HashSet<Dim>> {
        let lens = self.buffers.iter().map(|buffer| buffer.len.over(symbols));
        let lens: Vec<Dim> = lens.collect::<Option<_>>()?;
        let (mut guards, mut seen, mut is_defined) = (Guards::default(), HashSet::new(), true);
        lens.iter().for_each(|len| guards.fill(*len));
        for kernel in &self.kernels {
            let lens: Vec<Dim> = kernel.operands.iter().map(|id| lens[*id]).collect();
            for body in kernel.bodies.iter().filter(|body| seen.insert((*body, lens.clone()))) {
                let body = body.convert(&mut |size| {
                    let dim = size.over(symbols);
                    is_defined &= dim.is_some();
                    guards.narrow(dim.unwrap_or(Dim::ZERO))
                });
                guards.body(&body, &lens);
            }
        }
        is_defined.then_some(guards.0)
    }
}

#[derive(Default)]
struct Guards(HashSet<Dim>);

impl Guards {
    fn order(&mut self, low: Dim, high: Dim) {
        if low.value > high.bounds()[0] {
            self.0.insert(high - low);
        }
    }

    /// The planner treats empty work apart, and sees only the top of a range.
    fn fill(&mut self, len: Dim) {
        if len.formula().is_some() {
            self.order(Dim::ONE, len);
        }
    }

    /// Keeps a number so small that sums and products of it are exact.
    fn narrow(&mut self, dim: Dim) -> Dim {
        self.order(Dim::ZERO - MOST, dim);
        self.order(dim, MOST);
        dim
    }

    fn body(&mut self, body: &Body<Dim>, lens: &[Dim]) {
        body.axes.iter().for_each(|axis| self.fill(*axis));
        let loads = body.values.iter().filter_map(|value| match value {
            Value::Load(operand, index) => Some((*operand, index)),
            _ => None,
        });
        let accesses = loads.chain(body.stores.iter().map(|store| (store.operand, &store.index)));
        for (operand, index) in accesses.filter(|(operand, _)| lens[*operand].is_guarded()) {
            let [low, high] = self.extent(index, &body.axes);
            self.order(Dim::ZERO, low);
            self.order(high + Dim::ONE, lens[operand]);
        }
    }

    /// The least and the most that an index can be.
    fn extent(&mut self, index: &Index<Dim>, axes: &[Dim]) -> [Dim; 2] {
        let [mut low, mut high] = [index.offset; 2];
        for (stride, term) in &index.terms {
            let [first, last] = self.of_term(term, axes).map(|end| self.narrow(end * *stride));
            (low, high) = (low + first.min(last), high + first.max(last));
        }
        [low, high]
    }

    fn of_term(&mut self, term: &Term<Dim>, axes: &[Dim]) -> [Dim; 2] {
        let below = |len: Dim| [Dim::ZERO, len.max(Dim::ONE) - Dim::ONE];
        match term {
            Term::Axis(axis) => below(axes[*axis]),
            Term::Mod(_, len) | Term::Within(_, len) | Term::Value(_, len) => {
                self.fill(*len);
                below(*len)
            }
            Term::Div(index, by) => {
                let ends = self.extent(index, axes);
                self.fill(*by);
                self.order(Dim::ZERO, ends[0]);
                ends.map(|end| self.narrow(end).div_floor(by.max(Dim::ONE)).unwrap_or(end))
            }
        }
    }
}
