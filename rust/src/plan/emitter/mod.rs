//! Writes a problem's scalar program as WGSL, at whatever points a family asks for.
//!
//! A family lays out threads and loops, and calls [`Emitter::values`] and [`Emitter::stores`].
//! So every schedule serves every fusion.

mod address;
mod module;

use std::collections::{BTreeSet, HashMap};

use super::access::Usage;
use super::lanes::{Lanes, Pattern, WIDTH};
use super::problem::{Operand, Problem};
use super::shader::Code;
use super::{Target, Work, paging, scalar, uniforms};
use crate::ir::{DType, Dim, Index, Op, Store, Type, Value, ValueId};

/// A place in the iteration space. Every coordinate is in range: a thread past the end works on
/// a clamped one and discards the result, so that loads need no branch.
#[derive(Clone)]
pub struct Point<'a> {
    /// A WGSL name for each axis.
    pub coordinates: Vec<String>,
    /// If set, the point stands for several neighbours, and the coordinate is the first's.
    pub lanes: Option<&'a Lanes>,
    /// Values that the family computed, such as folds: one name, or one for each lane.
    pub given: HashMap<ValueId, Vec<String>>,
}

impl<'a> Point<'a> {
    pub fn width(&self) -> u32 {
        self.lanes.map_or(1, |lanes| lanes.width)
    }

    /// The same point with `axis` at `coordinate`, and with these lanes.
    pub fn moved<'b>(
        &self,
        axis: usize,
        coordinate: String,
        lanes: Option<&'b Lanes>,
    ) -> Point<'b> {
        let mut coordinates = self.coordinates.clone();
        coordinates[axis] = coordinate;
        Point { coordinates, lanes, given: self.given.clone() }
    }

    fn pattern(&self, index: &Index<Dim>) -> Pattern {
        self.lanes.map_or(Pattern::Scattered, |lanes| lanes.pattern(index))
    }
}

/// One lane of a point, with the names of the values computed so far.
struct Lane<'a> {
    point: &'a Point<'a>,
    number: u32,
    names: &'a [String],
}

/// A write whose operands are computed, but which has not happened yet.
pub struct Write {
    condition: Vec<String>,
    call: String,
}

pub struct Emitter<'a> {
    pub problem: &'a Problem,
    pub types: Vec<Type>,
    pub code: Code,
    pub target: &'a Target,
    /// Module-scope declarations of the family.
    globals: Vec<String>,
    parameters: Vec<Dim>,
    grid: [Dim; 2],
    work: Work,
    usage: Vec<Usage>,
    /// Each operand that a problem accesses, with the pages that it reaches.
    reached: Vec<Option<(Operand, BTreeSet<u32>)>>,
    has_float64: bool,
    /// No value comes from uniforms alone, since `opaque` takes its zero from the grid too.
    hides_uniforms: bool,
    pub uses_tensor_cores: bool,
    /// If the module holds several problems: those so far, each a function that `main` calls.
    parts: Option<Vec<module::Part>>,
}

impl<'a> Emitter<'a> {
    /// An emitter for `problems`, which [`Self::begin`] then takes one by one.
    pub fn new(problems: &[&'a Problem], target: &'a Target) -> Self {
        let operands = problems.iter().map(|problem| problem.operands.len()).max().unwrap_or(0);
        Self {
            problem: problems[0],
            types: Vec::new(),
            code: Code::default(),
            target,
            globals: Vec::new(),
            parameters: Vec::new(),
            grid: [Dim::ZERO; 2],
            work: Work::of(problems.iter().copied(), target),
            usage: vec![Usage::default(); operands],
            reached: vec![None; operands],
            has_float64: false,
            hides_uniforms: target.inlines_uniforms
                || target.walks_uniforms
                    && problems.iter().any(|problem| uniforms::has_long_expression(problem)),
            uses_tensor_cores: false,
            parts: (problems.len() > 1).then(Vec::new),
        }
    }

    pub fn begin(&mut self, problem: &'a Problem) {
        (self.problem, self.types) = (problem, problem.types());
        self.has_float64 |= self.types.contains(&Type::F64);
        for (id, pages) in paging::pages(problem, self.target).into_iter().enumerate() {
            if !pages.is_empty() {
                self.reached[id]
                    .get_or_insert((problem.operands[id], BTreeSet::new()))
                    .1
                    .extend(pages);
            }
        }
    }

    pub fn global(&mut self, declaration: String) {
        if !self.globals.contains(&declaration) {
            self.globals.push(declaration);
        }
    }

    /// A point at coordinate zero of every axis.
    pub fn origin(&self) -> Point<'static> {
        let coordinates = vec!["0u".to_owned(); self.problem.axes.len()];
        Point { coordinates, lanes: None, given: HashMap::new() }
    }

    /// Computes `roots` at `point`. Returns the name of each root in each lane.
    pub fn values(&mut self, roots: &[ValueId], point: &Point) -> Vec<Vec<String>> {
        let lanes = self.evaluate(roots, point);
        roots.iter().map(|id| lanes.iter().map(|names| names[*id].clone()).collect()).collect()
    }

    /// Computes what `stores` write at `point`. The caller batches these for [`Self::commit`],
    /// so that the loads of several points are in flight together.
    pub fn stores(
        &mut self,
        stores: &[&Store<Dim>],
        point: &Point,
        live: Option<&str>,
    ) -> Vec<Write> {
        let (problem, target) = (self.problem, self.target);
        let windows = problem.windows.iter().map(|window| window.value);
        let roots: Vec<ValueId> =
            stores.iter().flat_map(|s| s.arguments()).chain(windows.clone()).collect();
        let names = self.evaluate(&roots, point);
        let lane = |number: u32| Lane { point, number, names: &names[number as usize] };
        let mut writes = Vec::new();
        for store in stores {
            let (operand, dtype) = (store.operand, problem.operands[store.operand].dtype);
            let bits = |number: u32| encode(dtype, &lane(number).names[store.value], target);
            let shared = |id: ValueId| point.lanes.is_some_and(|lanes| lanes.shared[id]);
            let together = point.pattern(&store.index) == Pattern::Consecutive
                && dtype.bytes() < 8
                && store.atomic.is_none()
                && windows.clone().chain(store.mask).all(shared);
            for number in 0..if together { 1 } else { point.width() } {
                let at = self.address(operand, &store.index, &lane(number), together);
                let usage = &mut self.usage[operand];
                let call = if together {
                    usage.store4 = true;
                    let bits: Vec<String> = (0..WIDTH).map(bits).collect();
                    format!("store4_b{operand}({at}, vec4({}));", bits.join(", "))
                } else if let Some(combine) = store.atomic {
                    if !usage.combines.contains(&combine) {
                        usage.combines.push(combine);
                    }
                    format!("{}_into_b{operand}({at}, {});", combine.op().name(), bits(number))
                } else {
                    usage.store = true;
                    format!("store_b{operand}({at}, {});", bits(number))
                };
                let mut condition = self.in_windows(&lane(number));
                condition.extend(live.map(str::to_owned));
                condition.extend(store.mask.map(|mask| lane(number).names[mask].clone()));
                writes.push(Write { condition, call });
            }
        }
        writes
    }

    pub fn commit(&mut self, writes: Vec<Write>) {
        for Write { condition, call } in writes {
            if condition.is_empty() {
                self.code.line(call);
            } else {
                self.code.line(format!("if {} {{ {call} }}", condition.join(" && ")));
            }
        }
    }

    /// For each lane, the names of the values that `roots` need.
    fn evaluate(&mut self, roots: &[ValueId], point: &Point) -> Vec<Vec<String>> {
        let problem = self.problem;
        let needed = problem.needed(roots, |id| point.given.contains_key(&id));
        let mut lanes = vec![vec![String::new(); needed.len()]; point.width() as usize];
        for id in (0..needed.len()).filter(|id| needed[*id]) {
            for number in 0..lanes.len() {
                lanes[number][id] = if let Some(given) = point.given.get(&id) {
                    given[number % given.len()].clone()
                } else if number > 0 && point.lanes.is_some_and(|lanes| lanes.shared[id]) {
                    lanes[0][id].clone()
                } else {
                    let lane = Lane { point, number: number as u32, names: &lanes[number] };
                    let expression = self.expression(id, &lane);
                    self.code.bind("v", expression)
                };
            }
        }
        lanes
    }

    fn expression(&mut self, id: ValueId, lane: &Lane) -> String {
        let name = |id: &ValueId| lane.names[*id].as_str();
        match &self.problem.values[id] {
            Value::Const(dtype, bits) => scalar::constant(*dtype, *bits),
            Value::Scalar(dtype, slot) => {
                let words = [["x", "y"], ["z", "w"]][slot % 2];
                let [low, high] =
                    words.map(|word| self.hidden(format!("scalars[{}].{word}", slot / 2)));
                let bits = if dtype.bytes() == 8 { format!("vec2({low}, {high})") } else { low };
                scalar::decode(*dtype, &bits)
            }
            Value::Index(index) => {
                let index = self.index(index, lane, false);
                format!("signed_index({})", self.hidden(index))
            }
            Value::Load(operand, index) => self.load(*operand, index, lane),
            Value::Cast(DType::F16, from) => {
                let wide = scalar::cast(self.types[*from], DType::F32, name(from));
                decode(DType::F16, &encode(DType::F16, &wide, self.target), self.target)
            }
            Value::Cast(dtype, from) => scalar::cast(self.types[*from], *dtype, name(from)),
            Value::Bitcast(from) => {
                let bits = scalar::encode(self.types[*from].dtype(), name(from));
                scalar::decode(self.types[id].dtype(), &bits)
            }
            // Reducing the angle in a statement of its own lets a sine and a cosine share it.
            Value::Apply(op @ (Op::Sin | Op::Cos), ids) if self.types[id] == Type::F32 => {
                let x = name(&ids[0]);
                let reduced = self.code.bind("v", format!("quarter_turns_f32(abs_f32({x}))"));
                scalar::apply(*op, Type::F32, &[x, &reduced])
            }
            // Drivers regroup visible sums and products, which moves roundings and overflows.
            Value::Apply(op @ (Op::Add | Op::Mul), ids)
                if matches!(self.types[id], Type::F32 | Type::F64) =>
            {
                let result = scalar::apply(*op, self.types[id], &[name(&ids[0]), name(&ids[1])]);
                format!("opaque_{}({result})", self.types[id].name())
            }
            Value::Apply(op, ids) => {
                scalar::apply(*op, self.types[ids[0]], &ids.iter().map(name).collect::<Vec<_>>())
            }
            Value::Select(test, yes, no) => {
                format!("select({}, {}, {})", name(no), name(yes), name(test))
            }
            Value::Checked(from, len) => {
                let len = self.size(len.max(Dim::ZERO));
                format!("checked_{}({}, {len})", self.types[*from].name(), name(from))
            }
            Value::Reduce(..)
            | Value::Scan(..)
            | Value::Rank(_)
            | Value::Contract(_)
            | Value::Softmax(..) => {
                unreachable!("the family gives these")
            }
        }
    }

    fn hidden(&self, word: String) -> String {
        if self.hides_uniforms { format!("opaque({word})") } else { word }
    }

    fn load(&mut self, operand: usize, index: &Index<Dim>, lane: &Lane) -> String {
        let dtype = self.problem.operands[operand].dtype;
        let together = lane.point.pattern(index) == Pattern::Consecutive && dtype.bytes() < 8;
        let at = self.address(operand, index, lane, together);
        let bits = if together {
            self.usage[operand].load4 = true;
            let vector = self.code.bind("q", format!("load4_b{operand}({at})"));
            format!("{vector}.{}", ["x", "y", "z", "w"][lane.number as usize])
        } else {
            self.usage[operand].load = true;
            format!("load_b{operand}({at})")
        };
        decode(dtype, &bits, self.target)
    }

    /// The words that hold the float16 elements of all of a point's eight lanes.
    pub fn packed(&mut self, operand: usize, index: &Index<Dim>, point: &Point) -> String {
        self.usage[operand].load8 = true;
        let at = self.address(operand, index, &Lane { point, number: 0, names: &[] }, true);
        format!("load8_b{operand}({at})")
    }
}

/// As [`scalar::decode`], but with the adapter's own conversion where that is exact.
fn decode(dtype: DType, bits: &str, target: &Target) -> String {
    match dtype {
        DType::F16 if target.unpacks_halves => format!("unpack_f16({bits})"),
        _ => scalar::decode(dtype, bits),
    }
}

/// Likewise for [`scalar::encode`].
fn encode(dtype: DType, value: &str, target: &Target) -> String {
    match dtype {
        DType::F16 if target.packs_halves => format!("pack_f16({value})"),
        _ => scalar::encode(dtype, value),
    }
}
