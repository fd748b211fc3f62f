//! One factor of a tiled product, on its way from its load program to workgroup memory.

use super::matmul::Tiles;
use super::slices::{Sliced, limits, runs_along_inner, this_slice};
use crate::ir::{COLUMN, Dim, ROW, ValueId};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;

/// Keeps transposing writes to workgroup memory out of each other's banks.
pub const PADDING: u32 = 4;
/// The most depths that neighbouring threads fetch side by side. More would meet in those banks.
const LONGEST_RUN: u32 = 16;
pub const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

/// The coordinate `local` places into an axis, clamped, with the condition that it needed no clamp.
pub fn coordinate(
    emitter: &mut Emitter,
    axis: usize,
    local: String,
    tile: u32,
    width: u32,
) -> (String, Option<String>) {
    let span = emitter.problem.axes[axis];
    let (mut local, mut real) = (emitter.code.bind("n", local), None);
    let is_inner = emitter.problem.inner == Some(axis);
    if !(if is_inner {
        emitter.problem.splits_evenly(axis, tile)
    } else {
        span.len.has_factor(tile)
    }) {
        let last = if is_inner {
            format!("last_item(end, {width}u)")
        } else {
            emitter.size(span.len - Dim::fixed(width.into()))
        };
        real = Some(emitter.code.bind("real", format!("{local} <= {last}")));
        local = emitter.code.bind("n", format!("min({local}, {last})"));
    }
    (emitter.shifted(&local, span.start), real)
}

pub struct Factor<'a> {
    tiles: &'a Tiles,
    /// 0 for the left factor, 1 for the right.
    side: usize,
    name: &'static str,
    value: ValueId,
    /// The axis along the tile's side, and the one that the product sums over.
    own: usize,
    pub inner: usize,
    /// Neighbouring threads fetch along the inner axis, since memory runs that way.
    along_inner: bool,
    lanes: Option<Lanes>,
    /// Workgroup memory is an array of vectors, which reads faster than one of floats.
    vectors: bool,
}

impl<'a> Factor<'a> {
    pub fn new(
        problem: &Problem,
        tiles: &'a Tiles,
        side: usize,
        value: ValueId,
        [own, inner]: [usize; 2],
    ) -> Self {
        let indices = problem.loads_behind(value);
        let along_inner = runs_along_inner(problem, value, [own, inner]);
        let fills_threads = tiles.tile[side] * tiles.depth >= tiles.threads() * WIDTH;
        let axis = if along_inner { inner } else { own };
        let lanes =
            fills_threads.then(|| Lanes::useful(axis, problem, indices.into_iter())).flatten();
        let (name, vectors) = (["left", "right"][side], lanes.is_some() && !along_inner);
        Self { tiles, side, name, value, own, inner, along_inner, lanes, vectors }
    }

    /// Whether it writes whole vectors only.
    pub fn suits_vectors(&self) -> bool {
        self.vectors
    }

    /// Without `vectors` workgroup memory holds floats. With them a thread may write a component.
    pub fn held_as(self, vectors: bool) -> Self {
        Self { vectors, ..self }
    }

    fn width(&self) -> u32 {
        if self.lanes.is_some() { WIDTH } else { 1 }
    }

    fn pitch(&self) -> u32 {
        self.tiles.tile[self.side] + PADDING
    }

    /// How many of the array's floats or vectors a slice takes.
    fn items_in_slice(&self) -> u32 {
        self.tiles.depth * self.pitch() / if self.vectors { WIDTH } else { 1 }
    }

    fn this_slice(&self) -> String {
        this_slice(self.tiles.doubled, self.items_in_slice())
    }

    /// Each item that a thread fetches: its register, and its place and depth in the slice.
    fn items(&self) -> Vec<(String, String, String)> {
        let (side, depth, threads) =
            (self.tiles.tile[self.side], self.tiles.depth, self.tiles.threads());
        let width = self.width();
        let run = if self.along_inner { depth.min(LONGEST_RUN) } else { side } / width;
        let item = |number: u32| {
            let first = number * threads;
            let fast = format!("(thread % {run}u + {}u) * {width}u", first % run);
            let slow = format!("(thread / {run}u + {}u)", first / run);
            let (place, depth) = match self.along_inner {
                true if depth > LONGEST_RUN => (
                    format!("{slow} % {side}u"),
                    format!("({slow} / {side}u * {LONGEST_RUN}u + {fast})"),
                ),
                true => (slow, fast),
                false => (fast, slow),
            };
            (format!("{}_next{number}", self.name), place, depth)
        };
        (0..side * depth / width / threads).map(item).collect()
    }

    pub fn declare_array(&self, emitter: &mut Emitter) {
        let len = self.items_in_slice() << u32::from(self.tiles.doubled);
        let item = if self.vectors { "vec4<f32>" } else { "f32" };
        emitter.global(format!("var<workgroup> {}: array<{item}, {len}>;", self.name));
    }

    /// Writes four neighbours along the tile's side, from a depth and a place on.
    pub fn write(&self, emitter: &mut Emitter, [depth, place]: [String; 2], values: &[&str]) {
        let (name, at) = (self.name, format!("{depth} * {}u + {place}", self.pitch()));
        if self.vectors {
            emitter.code.line(format!("{name}[({at}) / 4u] = vec4({});", values.join(", ")));
        } else {
            for (lane, value) in values.iter().enumerate() {
                emitter.code.line(format!("{name}[{at} + {lane}u] = {value};"));
            }
        }
    }

    /// The thread's vectors at depth `k`.
    pub fn read(&self, emitter: &mut Emitter, k: u32) -> Vec<String> {
        let (name, pitch, mut slice) = (self.name, self.pitch(), self.this_slice());
        if self.tiles.teams > 1 {
            slice += &format!("team * {}u + ", self.items_in_slice() / self.tiles.teams);
        }
        let vector = |block: u32| {
            let offset = k * pitch / 4 + block * self.tiles.thread_grid()[self.side];
            let expression = if self.vectors {
                format!("{name}[{slice}{name}_own + {offset}u]")
            } else {
                let parts = (0..4)
                    .map(|lane| format!("{name}[{slice}{name}_own * 4u + {}u]", offset * 4 + lane));
                format!("vec4({})", parts.collect::<Vec<_>>().join(", "))
            };
            emitter.code.snapshot(name, &expression)
        };
        (0..self.tiles.outputs[self.side] / WIDTH).map(vector).collect()
    }
}

impl Sliced for Factor<'_> {
    fn declare(&self, emitter: &mut Emitter) {
        self.declare_array(emitter);
        for (register, ..) in self.items() {
            let zero = if self.lanes.is_some() { "vec4(0.0)" } else { "0.0" };
            emitter.code.line(format!("var {register} = {zero};"));
        }
    }

    fn fetch(&self, emitter: &mut Emitter, point: &Point, start: &str) {
        let (axis, width) = (self.own, self.width());
        let first = match axis {
            ROW => "left_first",
            COLUMN => "right_first",
            _ => "keys",
        };
        let [_, end] = limits(emitter, self.inner);
        let (own_width, inner_width) = if self.along_inner { (1, width) } else { (width, 1) };
        for (register, place, depth) in self.items() {
            let local = format!("{first} + {place}");
            let (own, _) = coordinate(emitter, axis, local, self.tiles.tile[self.side], own_width);
            let mut inner = format!("{start} + {depth}");
            if !emitter.problem.splits_evenly(self.inner, self.tiles.depth) {
                inner = format!("min({inner}, last_item({end}, {inner_width}u))");
            }
            let inner = emitter.code.bind("n", inner);
            let point = point.moved(axis, own, None).moved(self.inner, inner, self.lanes.as_ref());
            let lanes = emitter.values(&[self.value], &point).concat().join(", ");
            emitter
                .code
                .line(format!("{register} = {}({lanes});", if width > 1 { "vec4" } else { "f32" }));
        }
    }

    fn stash(&self, emitter: &mut Emitter, start: &str) {
        let (name, pitch, slice) = (self.name, self.pitch(), self.this_slice());
        let [_, end] = limits(emitter, self.inner);
        for (mut value, place, depth) in self.items() {
            // Zeroing here, not in the fetch, keeps the arithmetic from waiting for the load.
            if !emitter.problem.splits_evenly(self.inner, self.tiles.depth) {
                let zero = if self.lanes.is_some() { "vec4(0.0)" } else { "0.0" };
                value = emitter
                    .code
                    .snapshot("v", &format!("select({zero}, {value}, {start} + {depth} < {end})"));
            }
            let at = format!("{depth} * {pitch}u + {place}");
            let at = emitter.code.snapshot("n", &at);
            if self.vectors && self.lanes.is_some() && !self.along_inner {
                emitter.code.line(format!("{name}[{slice}{at} / 4u] = {value};"));
                continue;
            }
            for lane in 0..self.width() {
                let part = if self.lanes.is_some() {
                    format!("{value}.{}", COMPONENTS[lane as usize])
                } else {
                    value.clone()
                };
                let offset = lane * if self.along_inner { pitch } else { 1 };
                emitter.code.line(if self.vectors {
                    format!("{name}[{slice}{at} / 4u + {}u][{at} % 4u] = {part};", offset / 4)
                } else {
                    format!("{name}[{slice}{at} + {offset}u] = {part};")
                });
            }
        }
    }
}
