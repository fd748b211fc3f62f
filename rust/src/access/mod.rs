//! Computes a problem's scalar program at whatever points a tile asks for.
//!
//! A schedule lays out threads and loops, and knows nothing of which ops were fused. So every
//! schedule serves every fusion.

mod address;
mod buffers;
mod halves;
mod padding;
mod run;
pub mod scalar;

use std::collections::HashMap;
use std::rc::Rc;

pub use buffers::Buffers;
pub use run::Run;

use crate::ir::{DType, Dim, Index, Op, Store, Type, Value, ValueId};
use crate::problem::{Pattern, Problem, Vector};
use crate::shader::{Builder, Builtin, Ty, Val};
use buffers::Access;

/// A place in the iteration space. Every coordinate is in range: a thread past the end works on
/// a clamped one and discards the result, so that loads need no branch.
#[derive(Clone)]
pub struct Point<'a> {
    pub coordinates: Vec<Val<'a>>,
    /// If set, the point stands for several neighbours, and the coordinate is the first's.
    pub vector: Option<Rc<Vector>>,
    pub run: Option<Run>,
    /// Values that the schedule computed, such as reductions: one, or one for each neighbour.
    pub given: HashMap<ValueId, Vec<Val<'a>>>,
}

impl Point<'_> {
    pub fn width(&self) -> u32 {
        self.vector.as_ref().map_or(1, |vector| vector.width)
    }

    fn pattern(&self, index: &Index<Dim>) -> Pattern {
        self.vector.as_ref().map_or(Pattern::Scattered, |vector| vector.pattern(index))
    }

    /// Whether all its neighbours lie side by side.
    fn is_consecutive(&self, index: &Index<Dim>) -> bool {
        self.pattern(index) == Pattern::Consecutive
    }

    fn shares(&self, id: ValueId) -> bool {
        self.vector.as_ref().is_some_and(|vector| vector.shared[id])
    }
}

/// One of the neighbours that a point stands for, with the values computed there so far.
#[derive(Clone, Copy)]
struct Element<'a, 'p> {
    point: &'p Point<'a>,
    number: u32,
    values: &'p [Option<Val<'a>>],
}

impl<'a> Element<'a, '_> {
    fn value(&self, id: ValueId) -> Val<'a> {
        self.values[id].expect("a value reads earlier ones only")
    }
}

/// A write whose operands are computed, but which has not happened yet.
pub struct Write<'a> {
    condition: Val<'a>,
    call: Val<'a>,
}

impl Write<'_> {
    pub fn commit(self) {
        let b = self.call.builder;
        b.when(self.condition, || b.evaluate(self.call));
    }
}

pub struct Evaluator<'a> {
    pub b: &'a Builder,
    pub problem: &'a Problem,
    pub types: Vec<Type>,
    buffers: &'a Buffers,
}

impl<'a> Evaluator<'a> {
    pub fn new(b: &'a Builder, problem: &'a Problem, buffers: &'a Buffers) -> Self {
        buffers.reach(problem, &b.target);
        Self { b, problem, types: problem.types(), buffers }
    }

    /// A point at coordinate zero of every axis.
    pub fn origin(&self) -> Point<'a> {
        let coordinates = vec![self.b.u32(0); self.problem.axes.len()];
        Point { coordinates, vector: None, run: None, given: HashMap::new() }
    }

    /// Each of `roots` at each of the neighbours that `point` stands for.
    pub fn values(&self, roots: &[ValueId], point: &Point<'a>) -> Vec<Vec<Val<'a>>> {
        let all = self.evaluate(roots, point);
        roots.iter().map(|id| all.iter().filter_map(|values| values[*id]).collect()).collect()
    }

    /// Computes what `stores` write at `point` if it is `live`. The caller commits several points'
    /// writes together, so that their loads are in flight together.
    pub fn stores(
        &self,
        stores: &[&Store<Dim>],
        point: &Point<'a>,
        live: Val<'a>,
    ) -> Vec<Write<'a>> {
        let windows = self.problem.windows.iter().map(|window| window.value);
        let roots: Vec<_> =
            stores.iter().flat_map(|s| s.arguments()).chain(windows.clone()).collect();
        let all = self.evaluate(&roots, point);
        let element = |number: u32| Element { point, number, values: &all[number as usize] };
        let mut writes = Vec::new();
        for store in stores {
            let dtype = self.problem.operands[store.operand].dtype;
            let is_whole = windows.clone().chain(store.mask).all(|id| point.shares(id));
            let vector = Access::storing(point.width(), dtype)
                .filter(|_| point.is_consecutive(&store.index));
            let (access, width) = match (store.atomic, vector) {
                (Some(op), _) => (Access::Atomic(op), 1),
                (None, Some(vector)) if is_whole => (vector, point.width()),
                _ => (Access::Store, 1),
            };
            let is_vector = width > 1;
            let encoded = self.encoded(dtype, store.value, &all);
            for first in (0..point.width()).step_by(width as usize).map(element) {
                let at = self.address(store.operand, &store.index, first, is_vector);
                let bits = Val::vector(&encoded[first.number as usize..][..width as usize]);
                let unmasked = store.mask.map_or(self.b.bool(true), |mask| first.value(mask));
                let condition = self.in_windows(first) & live & unmasked;
                writes.push(Write {
                    condition,
                    call: self.access(store.operand, access, &[at, bits]),
                });
            }
        }
        writes
    }

    /// For each neighbour, the values that `roots` need.
    fn evaluate(&self, roots: &[ValueId], point: &Point<'a>) -> Vec<Vec<Option<Val<'a>>>> {
        let needed = self.problem.needed(roots, |id| point.given.contains_key(&id));
        let mut all = vec![vec![None; needed.len()]; point.width() as usize];
        for id in (0..needed.len()).filter(|id| needed[*id]) {
            if let Some((to, from)) = self.rounding(id).filter(|_| !point.given.contains_key(&id)) {
                let floats: Vec<_> = all.iter().filter_map(|values| values[from]).collect();
                let rounded = all.iter_mut().zip(self.rounded(to, &floats));
                rounded.for_each(|(values, rounded)| values[id] = Some(rounded.bind("v")));
                continue;
            }
            for number in 0..all.len() {
                all[number][id] = if let Some(given) = point.given.get(&id) {
                    Some(given[number % given.len()])
                } else if number > 0 && point.shares(id) {
                    all[0][id]
                } else {
                    let element = Element { point, number: number as u32, values: &all[number] };
                    Some(self.expression(id, element).bind("v"))
                };
            }
        }
        all
    }

    fn expression(&self, id: ValueId, element: Element<'a, '_>) -> Val<'a> {
        let (b, of) = (self.b, self.types[id]);
        let value = |id: &ValueId| element.value(*id);
        let hidden = |word| if b.hides_uniforms { b.prelude("opaque", &[word]) } else { word };
        if let Some([at, end]) = self.problem.range_test(id) {
            // A negative number is a huge one without its sign, so one comparison tests both ends.
            let end = value(&end).apply(Builtin::Max, &[b.zero(Ty::I32)]);
            return value(&at).bitcast(Ty::U32).below(end.bitcast(Ty::U32));
        }
        match &self.problem.values[id] {
            Value::Const(dtype, bits) => scalar::constant(b, *dtype, *bits),
            Value::Scalar(dtype, slot) => {
                let words = (0..dtype.bytes().div_ceil(4) as usize).map(|word| 2 * slot + word);
                let words: Vec<_> = words.map(|word| hidden(b.scalar_word(word))).collect();
                scalar::decode(*dtype, Val::vector(&words))
            }
            Value::Index(index) => {
                b.prelude("signed_index", &[hidden(self.index(index, element, false))])
            }
            Value::Load(operand, index) => self.load(*operand, index, element),
            Value::Cast(dtype, from) => scalar::cast(self.types[*from], *dtype, value(from)),
            Value::Bitcast(from) => {
                scalar::decode(of.dtype(), scalar::encode(self.types[*from].dtype(), value(from)))
            }
            Value::Unpack(field, word, shift) => {
                let shift = match &self.problem.values[*shift] {
                    Value::Index(index) if index.values().is_empty() => {
                        self.index(index, element, false)
                    }
                    _ => value(shift).bitcast(Ty::U32),
                };
                scalar::unpack(*field, value(word).bitcast(Ty::U32), shift)
            }
            Value::Dequantize(code, scale, None) => value(code) * value(scale),
            Value::Dequantize(code, scale, Some(offset)) => {
                value(code).apply(Builtin::Fma, &[value(scale), value(offset)])
            }
            Value::Apply(op, ids) => {
                // A difference is hidden only from the sums that it could be regrouped with.
                let argument = |id: &ValueId| match (op, &self.problem.values[*id], of) {
                    (Op::Add | Op::Sub, Value::Apply(Op::Sub, _), Type::F32 | Type::F64) => {
                        b.prelude(&format!("opaque_{}", of.name()), &[value(id)])
                    }
                    _ => value(id),
                };
                let arguments: Vec<_> = ids.iter().map(argument).collect();
                let result = scalar::apply(*op, self.types[ids[0]], &arguments);
                match (op, of) {
                    // Drivers regroup visible sums and products, which moves roundings and overflows.
                    (Op::Add | Op::Mul, Type::F32) => b.prelude("unregrouped_f32", &[result]),
                    (Op::Add | Op::Mul, Type::F64) => b.prelude("opaque_f64", &[result]),
                    _ => result,
                }
            }
            Value::Select(test, yes, no) => value(test).select(value(yes), value(no)),
            Value::Checked(from, len) => {
                let check = format!("checked_{}", self.types[*from].name());
                b.prelude(&check, &[value(from), b.size(len.max(Dim::ZERO))])
            }
            Value::Reduce(..)
            | Value::Contract(_)
            | Value::Softmax(..)
            | Value::Scan(..)
            | Value::Sorted(..)
            | Value::Histogram(_)
            | Value::Fourier(_)
            | Value::Twiddled(..)
            | Value::Rank(_) => unreachable!("the schedule gives these"),
        }
    }

    fn load(&self, operand: usize, index: &Index<Dim>, element: Element<'a, '_>) -> Val<'a> {
        let dtype = self.problem.operands[operand].dtype;
        if let Some((words, place)) = self.group_load(operand, index, element) {
            let bits = 8 * dtype.bytes() as u32;
            let shifted = words.bind("q").part(place * bits / 32) >> (place * bits % 32);
            return scalar::decode(
                dtype,
                if bits < 32 { shifted & ((1 << bits) - 1) } else { shifted },
            );
        }
        let point = element.point;
        let vector = Access::loading(point.width(), dtype).filter(|_| point.is_consecutive(index));
        let at = self.address(operand, index, element, vector.is_some());
        let bits = if let Some(vector) = vector {
            self.access(operand, vector, &[at]).bind("q").part(element.number)
        } else {
            self.access(operand, Access::Load, &[at])
        };
        scalar::decode(dtype, bits)
    }

    fn access(&self, operand: usize, access: Access, arguments: &[Val<'a>]) -> Val<'a> {
        self.b.call(self.buffers.accessor(self.b, operand, access), arguments)
    }
}

/// The type of one element's bits.
fn bits_type(dtype: DType) -> Ty {
    if dtype.bytes() == 8 { Ty::PAIR } else { Ty::U32 }
}
