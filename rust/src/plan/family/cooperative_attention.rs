//! Attention over float16 on the adapter's tensor cores, in one pass over the keys.
//!
//! ```text
//!   Q · Kᵀ ─► scores ─► a thread a row: softmax ─► weights ─► sums += W · V
//! ```
//!
//! A fragment's elements cannot be named, so scores and weights pass through workgroup memory. Each
//! subgroup takes as many rows as it has threads, and a thread never needs another's row.
//!
//! Scaling the sums would take that way too. So a row's weights are relative to a shift that
//! follows its largest logit only when that has left it far behind, which is rare.

use serde::{Deserialize, Serialize};

use super::attention::NO_LOGIT;
use super::cooperative::{declare_sums, multiply, places};
use super::factor::{COMPONENTS, coordinate};
use super::halves::{Halves, Layout, PACKED, exact_values, pack, slice_bytes};
use super::matmul::TileStores;
use super::rows::bounds;
use super::slices::{Sliced, next_start};
use super::spelled_out::{Attend, Attention};
use crate::ir::{COLUMN, DEPTH, DType, Dim, KEY, Op, ROW, Term, Value, ValueId};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;
use crate::plan::{TensorCores, scalar};

/// The queries' fragments and the sums stay in registers, which bounds both.
const DEEPEST: i64 = 128;
const WIDEST: u32 = 64;
/// How far a logit may lie above its row's shift. The weight stays far below float16's largest.
const SLACK: f32 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bands {
    /// Subgroups in a workgroup, each with a band of rows.
    pub subgroups: u32,
    /// Fragments of keys in a step.
    pub keys: u32,
}

/// In elements, each a whole number of fragments.
#[derive(Clone, Copy)]
struct Sizes {
    rows: u32,
    columns: u32,
    depth: u32,
    keys: u32,
}

impl Bands {
    pub fn threads(&self, units: TensorCores) -> u32 {
        self.subgroups * units.subgroup
    }

    fn sizes(&self, problem: &Problem, units: TensorCores) -> Sizes {
        let padded =
            |axis: usize| (problem.axes[axis].len.value as u32).next_multiple_of(units.fragment);
        let columns = if problem.axes[COLUMN].len.is_fixed() { padded(COLUMN) } else { WIDEST };
        Sizes {
            rows: self.threads(units),
            columns: columns.min(WIDEST),
            depth: padded(DEPTH),
            keys: self.keys * units.fragment,
        }
    }

    pub fn fits(&self, problem: &Problem, units: TensorCores, workgroup_bytes: u32) -> bool {
        if ![self.subgroups, self.keys].iter().all(|size| size.is_power_of_two() && *size <= 8) {
            return false;
        }
        let Sizes { rows, columns, depth, keys } = self.sizes(problem, units);
        let scores_and_weights = rows * (4 * (keys + WIDTH) + 2 * (keys + PACKED));
        let slices = slice_bytes([keys, depth]) + slice_bytes([columns, keys]);
        rows <= 256 && scores_and_weights + slices + 32 <= workgroup_bytes
    }
}

/// Whether it is a softmax over one dot, all of whose factors are float16 already.
pub fn suits(problem: &Problem, units: TensorCores) -> bool {
    let (exact, depth) = (exact_values(problem), problem.axes[DEPTH].len);
    let Some(found) = Attention::of(&problem.values) else { return false };
    let (&[(_, [query, key])], Some(value)) = (&found.dots[..], found.value) else { return false };
    found.is_softmax()
        && [query, key, value].iter().all(|id| exact[*id])
        && depth.is_fixed()
        && (1..=DEEPEST).contains(&depth.value)
        && problem.row_len().value > 0
        && units.subgroup.is_multiple_of(units.fragment)
}

pub fn emit(emitter: &mut Emitter, bands: &Bands, units: TensorCores) {
    let attention = Attention::of(&emitter.problem.values).expect("validation found its sums");
    let sizes = bands.sizes(emitter.problem, units);
    emitter.uses_tensor_cores = true;
    let point = open(emitter, sizes, units);
    let mut kernel = Kernel { emitter, attention, point, sizes, units };
    kernel.walk_keys();
    kernel.finish();
}

/// Opens the entry point. The last rows go first: under a causal mask they take longest.
fn open(emitter: &mut Emitter, sizes: Sizes, units: TensorCores) -> Point<'static> {
    let problem = emitter.problem;
    let mut batch_axes = problem.outer_axes();
    batch_axes.retain(|axis| ![ROW, COLUMN].contains(axis));
    let batches = batch_axes.iter().fold(Dim::ONE, |all, axis| all * problem.axes[*axis].len);
    let down = problem.axes[ROW].len.div_ceil(sizes.rows);
    let across = problem.axes[COLUMN].len.div_ceil(sizes.columns);
    emitter.open_main(batches * across * down, sizes.rows, true);

    let [last, level, across] =
        [down - Dim::ONE, batches * across, across].map(|d| emitter.size(d));
    let code = &mut emitter.code;
    code.line(format!("let left_first = ({last} - group / {level}) * {}u;", sizes.rows));
    code.line(format!("let right_first = group % {across} * {}u;", sizes.columns));
    code.line(format!("let band = thread / {0}u * {0}u;", units.subgroup));
    let batch = code.bind("n", format!("group % {level} / {across}"));
    let mut point = emitter.origin();
    emitter.unflatten(&batch, &batch_axes, &mut point);
    bounds(emitter, &point);
    point.coordinates[ROW] =
        coordinate(emitter, ROW, "left_first + thread".to_owned(), sizes.rows, 1).0;
    point
}

struct Kernel<'a, 'b> {
    emitter: &'a mut Emitter<'b>,
    attention: Attention,
    /// At the thread's own row.
    point: Point<'static>,
    sizes: Sizes,
    units: TensorCores,
}

impl Kernel<'_, '_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.emitter.code.line(line);
    }

    fn barrier(&mut self) {
        self.line("workgroupBarrier();");
    }

    /// The fragments of a subgroup's rows and of so many columns.
    fn block(&self, columns: u32) -> [u32; 2] {
        [self.units.subgroup, columns].map(|side| side / self.units.fragment)
    }

    fn weights(&self) -> Layout {
        let extent = [self.sizes.rows, self.sizes.keys];
        Layout { name: "weights", side: 0, extent, along_inner: true, doubled: false }
    }

    /// The fragments of a slice at depth `k`: the subgroup's own if it is a left factor.
    fn fragments(&mut self, layout: &Layout, k: u32) -> Vec<String> {
        let (size, first) = (self.units.fragment, ["band", "0u"][layout.side]);
        let count = self.block(layout.extent[0])[layout.side];
        let own = |number: u32| format!("{first} + {}u", number * size);
        (0..count).map(|number| layout.load(self.emitter, size, &own(number), k)).collect()
    }

    /// The vector of `scores` that holds this column of a row.
    fn score(&self, row: &str, column: u32) -> String {
        format!("scores[({row}) * {}u + {}u]", self.sizes.keys / WIDTH + 1, column / WIDTH)
    }

    /// Each fragment of `sums` from column `first` on that `scores` has room for, with the
    /// arguments that load or store it there.
    fn spilled(&self, sums: &str, first: u32, columns: u32) -> Vec<(String, String)> {
        let (size, pitch) = (self.units.fragment, self.sizes.keys / WIDTH + 1);
        let each = |(row, column): (u32, u32)| {
            let corner = self.score(&format!("band + {}u", row * size), column * size);
            (format!("{sums}_{row}_{}", first / size + column), format!("&{corner}, {pitch}u"))
        };
        places(self.block(self.sizes.keys.min(columns - first))).map(each).collect()
    }

    fn spill(&mut self, sums: &str, first: u32, columns: u32) {
        for (fragment, place) in self.spilled(sums, first, columns) {
            self.line(format!("coopStoreT({fragment}, {place});"));
        }
        self.barrier();
    }

    /// The subgroup's fragments of the queries, at each depth. They borrow the weights' memory.
    fn queries(&mut self, query: ValueId) -> Vec<Vec<String>> {
        let Sizes { rows, depth, keys, .. } = self.sizes;
        let layout = self.weights();
        let slice = Halves::laid_out(self.emitter.problem, layout, (query, [ROW, DEPTH]), rows);
        slice.declare(self.emitter);
        let mut found = Vec::new();
        for start in (0..depth).step_by(keys as usize) {
            slice.fetch(self.emitter, &self.point, &format!("{start}u"));
            slice.stash(self.emitter, "");
            self.barrier();
            for k in (0..keys.min(depth - start)).step_by(self.units.fragment as usize) {
                found.push(self.fragments(&layout, k));
            }
            self.barrier();
        }
        found
    }

    /// Declares `stop`. Under a causal mask no row of the workgroup sees a key from there on.
    fn find_stop(&mut self) {
        let Some(last) = last_visible_key(self.emitter.problem, self.attention.weight) else {
            return self.line("let stop = end;");
        };
        let last = self.emitter.values(&[last], &self.point).concat().concat();
        self.emitter.global("var<workgroup> last_key: atomic<i32>;".to_owned());
        self.line("if thread == 0u { atomicStore(&last_key, 0i); }");
        self.barrier();
        self.line(format!("atomicMax(&last_key, {last});"));
        self.line("let stop = min(end, u32(workgroupUniformLoad(&last_key)) + 1u);");
    }

    fn walk_keys(&mut self) {
        let (problem, size) = (self.emitter.problem, self.units.fragment);
        let Sizes { rows, columns, depth, keys: step } = self.sizes;
        let (_, [query, key]) = self.attention.dots[0];
        let value = self.attention.value.expect("it suits");
        let keys = Halves::new(
            problem,
            ("key_slice", 1, [step, depth]),
            (key, [KEY, DEPTH]),
            (rows, false),
        );
        let values = Halves::new(
            problem,
            ("value_slice", 1, [columns, step]),
            (value, [COLUMN, KEY]),
            (rows, false),
        );
        let len = rows * (step / WIDTH + 1);
        self.emitter.global(format!("var<workgroup> scores: array<vec4<f32>, {len}>;"));
        self.emitter.global("var<workgroup> has_moved: atomic<u32>;".to_owned());

        self.find_stop();
        self.line("if thread == 0u { atomicStore(&has_moved, 0u); }");
        for slice in [&keys, &values] {
            slice.declare(self.emitter);
        }
        keys.fetch_at(self.emitter, &self.point, ["begin", "0u"]);
        keys.stash(self.emitter, "");
        let queries = self.queries(query);
        let block = self.block(columns);
        declare_sums(self.emitter, "sum", block, size);
        let lowest = scalar::constant(DType::F32, NO_LOGIT);
        self.line(format!("var peak = {lowest}; var shift = 0.0; var total = 0.0;"));

        // Each of a step's two products hides the loads of a factor that is needed after it.
        self.emitter.code.open(format!("for (var keys = begin; keys < stop; keys += {step}u)"));
        self.line(format!("let next = {};", next_start("keys", step, "stop")));
        values.fetch(self.emitter, &self.point, "keys");
        keys.fetch_at(self.emitter, &self.point, ["next", "0u"]);
        let block = self.block(step);
        declare_sums(self.emitter, "dot", block, size);
        for (k, left) in (0..).step_by(size as usize).zip(&queries) {
            let right = self.fragments(&keys.layout, k);
            multiply(self.emitter, "dot", left, &right);
        }
        self.spill("dot", 0, step);
        let logits = self.logits();
        self.soften(&logits);
        for slice in [&keys, &values] {
            slice.stash(self.emitter, "");
        }
        self.rescale();
        for k in (0..step).step_by(size as usize) {
            let [left, right] =
                [self.weights(), values.layout].map(|each| self.fragments(&each, k));
            multiply(self.emitter, "sum", &left, &right);
        }
        self.emitter.code.close();
    }

    /// The thread's logits in this step.
    fn logits(&mut self) -> Vec<String> {
        let (problem, step, weight) =
            (self.emitter.problem, self.sizes.keys, self.attention.weight);
        let lanes = Lanes::useful(KEY, problem, problem.loads_behind(weight).into_iter());
        let width = if lanes.is_some() { WIDTH } else { 1 };
        let mut logits = Vec::new();
        for first in (0..step).step_by(WIDTH as usize) {
            let scores = self.emitter.code.snapshot("score", &self.score("thread", first));
            for lane in (0..WIDTH).step_by(width as usize) {
                let at = format!("keys + {}u", first + lane);
                let (key, is_real) = coordinate(self.emitter, KEY, at, step, width);
                let mut point = self.point.moved(KEY, key, lanes.as_ref());
                let parts = &COMPONENTS[lane as usize..(lane + width) as usize];
                let dots = parts.iter().map(|part| format!("{scores}.{part}"));
                point.given.insert(self.attention.dots[0].0, dots.collect());
                for logit in self.emitter.values(&[weight], &point).concat() {
                    let hidden = scalar::constant(DType::F32, NO_LOGIT);
                    logits.push(match &is_real {
                        Some(real) => self
                            .emitter
                            .code
                            .bind("v", format!("select({hidden}, {logit}, {real})")),
                        None => logit,
                    });
                }
            }
        }
        logits
    }

    /// Writes the row's weights, and declares the `scale` that its sums so far need.
    ///
    /// A weight is rounded to float16, so the built-in exponential is good enough. A NaN may get
    /// past `max`, but not past the total.
    fn soften(&mut self, logits: &[String]) {
        self.line(format!("let had_none = bits_f32(peak) == {NO_LOGIT:#x}u;"));
        for logit in logits {
            self.line(format!("peak = max(peak, {logit});"));
        }
        self.line(format!("let moves = !had_none & (peak - shift > {SLACK:?});"));
        self.line("let scale = select(1.0, exp(shift - peak), moves);");
        self.line("shift = opaque_f32(select(shift, softmax_shift(peak), had_none | moves));");
        self.line("if moves { atomicStore(&has_moved, 1u); }");
        self.line("total *= scale;");
        for (place, logits) in logits.chunks(PACKED as usize).enumerate() {
            let code = &mut self.emitter.code;
            let weight = |logit: &String| code.snapshot("weight", &format!("exp({logit} - shift)"));
            let weights: Vec<String> = logits.iter().map(weight).collect();
            self.line(format!("total += {};", weights.join(" + ")));
            self.weights().write(self.emitter, ["thread", &format!("{place}u")], pack(&weights));
        }
    }

    /// Waits for the workgroup, and scales the sums if any of its rows has moved its shift.
    fn rescale(&mut self) {
        let (size, Sizes { columns, keys, .. }) = (self.units.fragment, self.sizes);
        self.emitter.code.open("if workgroupUniformLoad(&has_moved) != 0u");
        self.line("if thread == 0u { atomicStore(&has_moved, 0u); }");
        for first in (0..columns).step_by(keys as usize) {
            self.spill("sum", first, columns);
            for column in (0..keys.min(columns - first)).step_by(WIDTH as usize) {
                self.line(format!("{} *= scale;", self.score("thread", column)));
            }
            self.barrier();
            for (fragment, place) in self.spilled("sum", first, columns) {
                self.line(format!(
                    "{fragment} = coopLoadT<coop_mat{size}x{size}<f32, C>>({place});"
                ));
            }
            self.barrier();
        }
        self.emitter.code.close();
    }

    fn finish(mut self) {
        let Sizes { rows, columns, keys, .. } = self.sizes;
        let stores = TileStores::new(self.emitter.problem, [rows, columns]);
        self.line("let to_peak = exp_f32(shift - softmax_shift(peak));");
        self.line("let whole = total * to_peak;");
        for first in (0..columns).step_by(keys as usize) {
            self.spill("sum", first, columns);
            let mut writes = Vec::new();
            for column in (0..keys.min(columns - first)).step_by(WIDTH as usize) {
                let sums = format!("{} * to_peak", self.score("thread", column));
                let sums = self.emitter.code.snapshot("v", &sums);
                for lane in (0..WIDTH).step_by(stores.width() as usize) {
                    let parts = &COMPONENTS[lane as usize..(lane + stores.width()) as usize];
                    let given = self.attention.sums.iter().map(|&(id, part)| match part {
                        Attend::Peak => (id, vec!["peak".to_owned()]),
                        Attend::Total => (id, vec!["whole".to_owned()]),
                        _ => (id, parts.iter().map(|part| format!("{sums}.{part}")).collect()),
                    });
                    let at = ["thread".to_owned(), format!("{}u", first + column + lane)];
                    writes.extend(stores.at(self.emitter, &self.point, at, given.collect()));
                }
            }
            self.emitter.commit(writes);
            self.barrier();
        }
    }
}

/// The value that is a row's last visible key, if `weight` hides all that come after one.
fn last_visible_key(problem: &Problem, weight: ValueId) -> Option<ValueId> {
    let Value::Select(is_visible, _, otherwise) = problem.values[weight] else { return None };
    let Value::Apply(Op::Le, sides) = &problem.values[is_visible] else { return None };
    let Value::Index(key) = &problem.values[sides[0]] else { return None };
    let is_the_key = key.offset.is(0) && key.terms == [(Dim::ONE, Term::Axis(KEY))];
    let is_a_place = matches!(problem.values[sides[1]], Value::Index(_));
    let hides = problem.values[otherwise] == Value::Const(DType::F32, NO_LOGIT);
    (is_the_key && is_a_place && hides && !problem.dependents(KEY)[sides[1]]).then_some(sides[1])
}
