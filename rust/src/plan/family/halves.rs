//! A float16 factor in workgroup memory, from which the tensor cores load fragments.
//!
//! A slice lies there the way that it lies in its buffer, since a fragment loads either way. Its
//! lines are vectors of eight elements, as bits.

use super::factor::coordinate;
use super::slices::{Sliced, runs_along_inner, this_slice};
use crate::ir::{COLUMN, DType, Dim, Index, ROW, Value, ValueId};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::Lanes;
use crate::plan::problem::Problem;

/// The elements in a vector. One more vector in each line keeps lines out of each other's banks.
pub const PACKED: u32 = 8;

/// For each value, whether it is a float16 already, so that the tensor cores round nothing.
pub fn exact_values(problem: &Problem) -> Vec<bool> {
    let mut exact: Vec<bool> = Vec::new();
    for value in &problem.values {
        exact.push(match value {
            Value::Load(operand, _) => problem.operands[*operand].dtype == DType::F16,
            Value::Cast(DType::F16, _) | Value::Const(DType::F32, 0) => true,
            Value::Select(_, yes, no) => exact[*yes] && exact[*no],
            _ => false,
        });
    }
    exact
}

/// The most bytes that a slice with these sides takes.
pub fn slice_bytes([own, inner]: [u32; 2]) -> u32 {
    2 * (own * inner + own.max(inner) * PACKED)
}

/// Eight floats, rounded and packed into a vector.
pub fn pack(values: &[String]) -> String {
    let word = |pair: &[String]| format!("bitcast<u32>(vec2<f16>(vec2({})))", pair.join(", "));
    format!("vec4({})", values.chunks(2).map(word).collect::<Vec<_>>().join(", "))
}

/// Where a slice lies, and how.
#[derive(Clone, Copy)]
pub struct Layout {
    pub name: &'static str,
    /// 0 for a left factor, 1 for a right one.
    pub side: usize,
    /// Along the tile's side, and along the summed axis.
    pub extent: [u32; 2],
    pub along_inner: bool,
    pub doubled: bool,
}

impl Layout {
    /// The vectors in a line, without its padding.
    fn run(&self) -> u32 {
        self.extent[usize::from(self.along_inner)] / PACKED
    }

    fn lines(&self) -> u32 {
        self.extent[usize::from(!self.along_inner)]
    }

    fn len(&self) -> u32 {
        self.lines() * (self.run() + 1)
    }

    pub fn declare(&self, emitter: &mut Emitter) {
        // Mesa's software driver loads wrong fragments from an array of another type than theirs.
        let len = (2 * self.len()) << u32::from(self.doubled);
        emitter.global(format!("var<workgroup> {}: array<vec4<f16>, {len}>;", self.name));
    }

    /// Where in the array the vector at `place` in `line` begins.
    fn position(&self, line: &str, place: &str) -> String {
        let slice = this_slice(self.doubled, self.len());
        format!("2u * ({slice}({line}) * {}u + {place})", self.run() + 1)
    }

    pub fn write(&self, emitter: &mut Emitter, [line, place]: [&str; 2], vector: String) {
        let (name, code) = (self.name, &mut emitter.code);
        let (at, vector) = (code.bind("n", self.position(line, place)), code.bind("v", vector));
        code.line(format!("{name}[{at}] = bitcast<vec4<f16>>({vector}.xy);"));
        code.line(format!("{name}[{at} + 1u] = bitcast<vec4<f16>>({vector}.zw);"));
    }

    /// The fragment of this `size` that lies `own` into the tile, at depth `k`.
    pub fn load(&self, emitter: &mut Emitter, size: u32, own: &str, k: u32) -> String {
        let first = if self.along_inner {
            self.position(own, &format!("{}u", k / PACKED))
        } else {
            self.position(&format!("{k}u"), &format!("({own}) / {PACKED}u"))
        };
        // A left factor's rows and a right one's columns run along the summed axis.
        let function = if self.along_inner == (self.side == 0) { "coopLoadT" } else { "coopLoad" };
        let kind = format!("coop_mat{size}x{size}<f16, {}>", ["A", "B"][self.side]);
        let expression =
            format!("{function}<{kind}>(&{}[{first}], {}u)", self.name, 2 * (self.run() + 1));
        emitter.code.snapshot(self.name, &expression)
    }
}

pub struct Halves<'a> {
    pub layout: Layout,
    value: ValueId,
    /// The axis along the tile's side, and the one that the product sums over.
    axes: [usize; 2],
    threads: u32,
    lanes: Option<Lanes>,
    /// The operand and the index, if whole vectors can be copied from its buffer as they are.
    copied: Option<(usize, &'a Index<Dim>)>,
}

impl<'a> Halves<'a> {
    /// A slice of `value` that lies as its buffer does.
    pub fn new(
        problem: &'a Problem,
        (name, side, extent): (&'static str, usize, [u32; 2]),
        (value, axes): (ValueId, [usize; 2]),
        (threads, doubled): (u32, bool),
    ) -> Self {
        let along_inner = runs_along_inner(problem, value, axes);
        Self::laid_out(
            problem,
            Layout { name, side, extent, along_inner, doubled },
            (value, axes),
            threads,
        )
    }

    pub fn laid_out(
        problem: &'a Problem,
        layout: Layout,
        (value, axes): (ValueId, [usize; 2]),
        threads: u32,
    ) -> Self {
        let (axis, indices) = (axes[usize::from(layout.along_inner)], problem.loads_behind(value));
        let whole = Lanes::of_width(PACKED, axis, problem, indices.iter().copied());
        let (lanes, copied) = match &problem.values[value] {
            Value::Load(operand, index) if whole.is_some() && index.values().is_empty() => {
                (whole, Some((*operand, index)))
            }
            _ => (Lanes::useful(axis, problem, indices.into_iter()), None),
        };
        Self { layout, value, axes, threads, lanes, copied }
    }

    /// Each vector that a thread fetches: its register, its line, and its place in that. Threads
    /// that are left over take the last one again.
    fn items(&self) -> impl Iterator<Item = [String; 3]> {
        let (run, name, threads) = (self.layout.run(), self.layout.name, self.threads);
        let count = run * self.layout.lines();
        (0..count.div_ceil(threads)).map(move |number| {
            let (first, register) = (number * threads, format!("{name}_next{number}"));
            if first + threads > count || !threads.is_multiple_of(run) {
                let at = format!("min(thread + {first}u, {}u)", count - 1);
                return [register, format!("{at} / {run}u"), format!("{at} % {run}u")];
            }
            [register, format!("thread / {run}u + {}u", first / run), format!("thread % {run}u")]
        })
    }

    /// Runs the load program for the slice that has this corner. It is zero past the summed axis.
    pub fn fetch_at(&self, emitter: &mut Emitter, point: &Point, corner: [&str; 2]) {
        let (layout, width) = (&self.layout, self.lanes.as_ref().map_or(1, |lanes| lanes.width));
        let widths = if layout.along_inner { [1, width] } else { [width, 1] };
        for [register, line, place] in self.items() {
            let mut parts = Vec::new();
            for lane in (0..PACKED).step_by(width as usize) {
                let along = format!("{place} * {PACKED}u + {lane}u");
                let local = if layout.along_inner { [&line, &along] } else { [&along, &line] };
                let [(own, _), (inner, is_real)] = [0, 1].map(|n| {
                    let at = format!("{} + {}", corner[n], local[n]);
                    coordinate(emitter, self.axes[n], at, layout.extent[n], widths[n])
                });
                let point = point.moved(self.axes[0], own, None);
                let point = point.moved(self.axes[1], inner, self.lanes.as_ref());
                let (found, zero) = match self.copied {
                    Some((operand, index)) => {
                        (vec![emitter.packed(operand, index, &point)], "vec4(0u)")
                    }
                    None => (emitter.values(&[self.value], &point).concat(), "0.0"),
                };
                parts.extend(found.into_iter().map(|part| match &is_real {
                    Some(real) => format!("select({zero}, {part}, {real})"),
                    None => part,
                }));
            }
            let vector = if self.copied.is_some() { parts.concat() } else { pack(&parts) };
            emitter.code.line(format!("{register} = {vector};"));
        }
    }
}

impl Sliced for Halves<'_> {
    fn declare(&self, emitter: &mut Emitter) {
        self.layout.declare(emitter);
        for [register, ..] in self.items() {
            emitter.code.line(format!("var {register} = vec4(0u);"));
        }
    }

    fn fetch(&self, emitter: &mut Emitter, point: &Point, start: &str) {
        let first = match self.axes[0] {
            ROW => "left_first",
            COLUMN => "right_first",
            _ => unreachable!("a tile has no first key"),
        };
        self.fetch_at(emitter, point, [first, start]);
    }

    fn stash(&self, emitter: &mut Emitter, _: &str) {
        for [register, line, place] in self.items() {
            self.layout.write(emitter, [&line, &place], register);
        }
    }
}
