//! A kernel with its sizes fixed: the form that is split, scheduled and emitted.

mod bounds;
mod conditions;
mod folding;
mod instructions;
mod packed;
mod rewrites;
mod vector;

pub use bounds::{is_in_bounds, pages, reached};
pub use conditions::PaddedLoad;
pub use instructions::weight;
pub use vector::{PACKED, Pattern, Vector, WIDTH, distance, step};

use crate::ir::{
    Body, DEPTH, DType, Dim, Family, Index, Mask, Signal, Store, Term, Type, Value, ValueId,
    dependents, value_types,
};

/// From this many points on, a problem's speed matters more than sharing its shader between sizes.
pub const LARGE: i64 = 1 << 20;

/// A buffer, as one kernel names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Operand(usize),
    Scratch(usize),
}

/// The coordinates `start..start + len`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: Dim,
    pub len: Dim,
}

impl Span {
    pub fn whole(len: Dim) -> Self {
        Self { start: Dim::ZERO, len }
    }

    pub fn end(self) -> Dim {
        self.start + self.len
    }

    pub fn has_factor(self, factor: u32) -> bool {
        self.start.has_factor(factor) && self.len.has_factor(factor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub slot: Slot,
    pub dtype: DType,
    pub len: Dim,
}

/// An outer axis whose coordinate `s` narrows the inner axis to `s · len..(s + 1) · len`.
#[derive(Clone, Copy, Debug)]
pub struct Segments {
    pub axis: usize,
    pub len: Dim,
}

/// Narrows a problem to the points whose data-dependent index `Term::Value(value, size)` is in `span`.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub value: ValueId,
    pub size: Dim,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub family: Family,
    pub axes: Vec<Span>,
    pub inner: Option<usize>,
    pub segments: Option<Segments>,
    pub windows: Vec<Window>,
    pub operands: Vec<Operand>,
    pub values: Vec<Value<Dim>>,
    pub stores: Vec<Store<Dim>>,
    pub mask: Mask,
    /// Its part of the points of its kernel, whose other bodies run beside it.
    pub share: f64,
}

impl Problem {
    pub fn new(body: Body<Dim>, operands: Vec<Operand>) -> Self {
        Self {
            family: body.family,
            inner: body.inner_axis(),
            axes: body.axes.into_iter().map(Span::whole).collect(),
            segments: None,
            windows: Vec::new(),
            operands,
            values: body.values,
            stores: body.stores,
            mask: body.mask,
            share: 1.0,
        }
        .pruned()
    }

    /// The axes other than the inner one, slowest first.
    pub fn outer_axes(&self) -> Vec<usize> {
        let segment = self.segments.map(|segments| segments.axis);
        let depth = (self.family == Family::Attention).then_some(DEPTH);
        let plain = (0..self.axes.len())
            .filter(|axis| ![self.inner, segment, depth].contains(&Some(*axis)));
        segment.into_iter().chain(plain).collect()
    }

    /// The number of points on the outer axes.
    pub fn rows(&self) -> Dim {
        self.outer_axes().iter().fold(Dim::ONE, |rows, axis| rows * self.axes[*axis].len)
    }

    /// The most points on the inner axis that one row covers.
    pub fn row_len(&self) -> Dim {
        let whole = self.inner.map_or(Dim::ONE, |axis| self.axes[axis].len);
        self.segments.map_or(whole, |segments| segments.len)
    }

    pub fn points(&self) -> Dim {
        self.rows() * self.row_len()
    }

    pub fn is_large(&self) -> bool {
        self.points().value >= LARGE
    }

    /// Whether its schedule should be the same at all sizes, so that a new one compiles no shader.
    pub fn ignores_sizes(&self) -> bool {
        !self.points().is_fixed() && !self.is_large()
    }

    pub fn inner_axis(&self) -> usize {
        self.inner.expect("only a map has no inner axis")
    }

    /// Whether its shader takes a binding to report a bad index or divisor.
    pub fn can_fault(&self) -> bool {
        self.values.iter().zip(self.types()).any(|(value, of)| value.can_fault(of))
    }

    /// How many neighbours along `axis` a thread should take at once.
    pub fn vector_width(&self, axis: usize) -> u32 {
        Vector::useful(axis, self, self.accesses().map(|(_, index)| index)).map_or(1, |it| it.width)
    }

    /// Whether an axis, or each segment of the inner one, is a whole number of `factor` points.
    pub fn splits_evenly(&self, axis: usize, factor: u32) -> bool {
        self.axes[axis].has_factor(factor)
            && (self.inner != Some(axis) || self.row_len().has_factor(factor))
    }

    /// The position of a point's row among all rows.
    pub fn row_index(&self) -> Index<Dim> {
        let (mut terms, mut stride) = (Vec::new(), Dim::ONE);
        for axis in self.outer_axes().into_iter().rev() {
            terms.push((stride, Term::Axis(axis)));
            stride = stride * self.axes[axis].len;
        }
        Index { offset: Dim::ZERO, terms }
    }

    pub fn types(&self) -> Vec<Type> {
        let dtypes: Vec<DType> = self.operands.iter().map(|operand| operand.dtype).collect();
        value_types(&self.values, &dtypes).expect("validation and every rewrite keep types right")
    }

    /// The narrowest dtype that is known to hold a value.
    pub fn exact_dtype(&self, id: ValueId) -> DType {
        match self.values[id] {
            Value::Cast(dtype, _) => dtype,
            Value::Load(operand, _) => self.operands[operand].dtype,
            _ => self.types()[id].dtype(),
        }
    }

    /// The key of a sort that moves all its values by the same one, and ranks nothing.
    pub fn sort_key(&self) -> Option<ValueId> {
        let mut keys = self.values.iter().filter(|it| it.mixes_row()).map(|value| match value {
            Value::Sorted(key, _) => Some(*key),
            _ => None,
        });
        let first = keys.next()?;
        first.filter(|_| keys.all(|key| key == first))
    }

    /// Its Fourier transform, and what goes into that.
    pub fn transformed(&self) -> Option<(ValueId, Signal)> {
        self.values.iter().enumerate().find_map(|(id, value)| match value {
            Value::Fourier(signal) => Some((id, *signal)),
            _ => None,
        })
    }

    /// Each sorted value, and the one that it carries.
    pub fn sorted_values(&self) -> impl Iterator<Item = (ValueId, ValueId)> {
        self.values.iter().enumerate().filter_map(|(id, value)| match value {
            Value::Sorted(_, carried) => Some((id, *carried)),
            _ => None,
        })
    }

    /// For each value, whether it varies along `axis`.
    pub fn dependents(&self, axis: usize) -> Vec<bool> {
        dependents(&self.values, axis, self.inner == Some(axis))
    }

    /// The reductions, a GEMM's contractions among them, grouped into passes over the row. Each
    /// reads those of earlier passes only. Attention has none.
    pub fn passes(&self) -> Vec<Vec<ValueId>> {
        let mut passes: Vec<Vec<ValueId>> = Vec::new();
        let mut ready_after: Vec<usize> = Vec::new();
        for (id, value) in self.values.iter().enumerate() {
            let mut pass = value.arguments().iter().map(|id| ready_after[*id]).max().unwrap_or(0);
            if value.is_reduction() && self.family != Family::Attention {
                passes.resize(passes.len().max(pass + 1), Vec::new());
                passes[pass].push(id);
                pass += 1;
            }
            ready_after.push(pass);
        }
        passes
    }

    /// The stores that run once a row, and those that run at every point.
    pub fn row_and_point_stores(&self) -> (Vec<&Store<Dim>>, Vec<&Store<Dim>>) {
        let Some(inner) = self.inner else { return (self.stores.iter().collect(), Vec::new()) };
        let varies = self.dependents(inner);
        self.stores.iter().partition(|store| !store.depends_on(inner, &varies))
    }

    /// The operand and index of every load and store.
    pub fn accesses(&self) -> impl Iterator<Item = (usize, &Index<Dim>)> {
        let loads = self.values.iter().filter_map(|value| match value {
            Value::Load(operand, index) => Some((*operand, index)),
            _ => None,
        });
        loads.chain(self.stores.iter().map(|store| (store.operand, &store.index)))
    }

    /// Which values `roots` need, not looking behind those for which `given` holds.
    pub fn needed(&self, roots: &[ValueId], given: impl Fn(ValueId) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        let mut open = roots.to_vec();
        while let Some(id) = open.pop() {
            if !std::mem::replace(&mut needed[id], true) && !given(id) {
                open.extend(self.values[id].arguments());
            }
        }
        needed
    }

    /// What `roots` need and is constant along `axis`, not looking behind what is `known`.
    pub fn constants_along(
        &self,
        axis: usize,
        roots: &[ValueId],
        known: Option<ValueId>,
    ) -> Vec<ValueId> {
        let varies = self.dependents(axis);
        let needed = self.needed(roots, |id| !varies[id] || Some(id) == known);
        (0..needed.len()).filter(|id| needed[*id] && !varies[*id]).collect()
    }

    /// The index of each load that `value` needs, not looking behind the contractions of attention.
    pub fn loads_behind(&self, value: ValueId) -> Vec<&Index<Dim>> {
        let is_attention = self.family == Family::Attention;
        let needed = self.needed(&[value], |id| is_attention && self.values[id].is_reduction());
        let loads = self.values.iter().zip(needed).filter_map(|pair| match pair {
            (Value::Load(_, index), true) => Some(index),
            _ => None,
        });
        loads.collect()
    }

    /// The span that a data-dependent index is clamped to.
    pub fn window(&self, value: ValueId, size: Dim) -> Span {
        let found = self.windows.iter().find(|w| w.value == value && w.size == size);
        found.map_or(Span::whole(size.max(Dim::ONE)), |window| window.span)
    }

    /// Rebuilds the values. `replace` gets each with its old number, appends what stands for it
    /// (or nothing, if no one reads it), and the last value appended takes its place.
    pub fn rewritten(
        &self,
        mut replace: impl FnMut(ValueId, Value<Dim>, &mut Vec<Value<Dim>>),
    ) -> Self {
        let (mut values, mut moved) = (Vec::new(), Vec::<ValueId>::new());
        for (id, value) in self.values.iter().enumerate() {
            replace(id, value.convert(&mut |dim| *dim, &|id| moved[id]), &mut values);
            moved.push(values.len().saturating_sub(1));
        }
        let stores =
            self.stores.iter().map(|s| s.convert(&mut |dim| *dim, &|id| moved[id])).collect();
        Self { values, stores, mask: self.mask.convert(&|id| moved[id]), ..self.clone() }
    }

    /// Without the values that neither a store nor the mask needs.
    pub fn pruned(&self) -> Self {
        let stored = self.stores.iter().flat_map(Store::arguments);
        let roots: Vec<ValueId> = stored.chain(self.mask.values()).collect();
        let needed = self.needed(&roots, |_| false);
        self.rewritten(|id, value, values| values.extend(needed[id].then_some(value)))
    }
}
