//! Attention for a few queries, as in decoding: a workgroup takes one row, and its threads the keys.
//!
//! ```text
//!   logits     a thread a key, over the whole depth
//!   sums       a thread four columns, over every sixteenth key
//! ```
//!
//! Tiles of rows would leave such a kernel a few threads that wait for one slice after another.
//! Here all of a step's keys and values are in flight at once.

use super::attention::NO_LOGIT;
use super::factor::{COMPONENTS, coordinate};
use super::matmul::{TileStores, open_tile};
use super::reduce::share;
use super::rows::{Combiner, Rows};
use super::spelled_out::{Attend, Attention};
use crate::ir::{COLUMN, DEPTH, KEY, ROW, ReduceOp, Type, ValueId};
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;
use crate::plan::scalar;

/// Also the keys in a step.
pub const THREADS: u32 = 256;
const COLUMNS: u32 = 64;
/// The threads that share four columns, each with its own keys.
const SHARERS: u32 = THREADS * WIDTH / COLUMNS;
/// The loads of a key that a thread has in flight.
const STEPS: u32 = 16;

/// Whether it is a softmax over one dot.
pub fn suits(problem: &Problem) -> bool {
    let is_plain =
        |found: Attention| found.is_softmax() && found.dots.len() == 1 && found.value.is_some();
    Attention::of(&problem.values).is_some_and(is_plain)
}

pub fn emit(emitter: &mut Emitter) {
    let subgroup_size = emitter.target.subgroup_size;
    let attention = Attention::of(&emitter.problem.values).expect("validation found its sums");
    let mut point = open_tile(emitter, [1, COLUMNS], THREADS, subgroup_size.is_some());
    point.coordinates[ROW] = coordinate(emitter, ROW, "left_first".to_owned(), 1, 1).0;
    let workgroup = Rows { team: THREADS, rows: 1, across: false, steps: 1, resident: false };
    let combined = |emitter: &mut Emitter, combine, name: &str| {
        let combiner = Combiner { combine, of: Type::F32 };
        share(emitter, &workgroup, subgroup_size.unwrap_or(1), combiner, name);
    };
    let hidden = scalar::constant(Type::F32.dtype(), NO_LOGIT);
    emitter.global(format!("var<workgroup> weights: array<f32, {THREADS}>;"));
    emitter.global(format!("var<workgroup> parts: array<vec4<f32>, {THREADS}>;"));
    let code = &mut emitter.code;
    code.line("let seat = thread;");
    code.line(format!("let own = thread % {}u * 4u;", COLUMNS / WIDTH));
    code.line(format!("let sharer = thread / {}u;", COLUMNS / WIDTH));
    code.line(format!("var peak = {hidden}; var total = 0.0; var sums = vec4(0.0);"));

    code.open(format!("for (var keys = begin; keys < end; keys += {THREADS}u)"));
    let values = load_values(emitter, attention.value.expect("it suits"), &point);
    let logit = logit(emitter, &attention, &point, &hidden);
    emitter.code.line(format!("var larger = max_f32(peak, {logit});"));
    combined(emitter, ReduceOp::Max, "larger");
    let code = &mut emitter.code;
    code.line("let shift = softmax_shift(larger);");
    code.line("let scale = exp_f32(sub_f32(peak, shift));");
    code.line(format!("let weight = exp_f32(sub_f32({logit}, shift));"));
    code.line("peak = larger; total = total * scale + weight; sums *= scale;");
    code.line("weights[thread] = weight;");
    code.line("workgroupBarrier();");
    for (first, value) in (0..).step_by(SHARERS as usize).zip(values) {
        code.line(format!("sums = fma(vec4(weights[sharer + {first}u]), {value}, sums);"));
    }
    code.line("workgroupBarrier();");
    code.close();

    code.line("parts[thread] = sums;");
    code.line("workgroupBarrier();");
    combined(emitter, ReduceOp::Add, "total");
    store(emitter, &attention, &point);
}

/// The thread's four columns at each of its keys in this step, which are zero past the end.
fn load_values(emitter: &mut Emitter, value: ValueId, point: &Point) -> Vec<String> {
    let problem = emitter.problem;
    let lanes = Lanes::useful(COLUMN, problem, problem.loads_behind(value).into_iter());
    let width = if lanes.is_some() { WIDTH } else { 1 };
    let mut vectors = Vec::new();
    for first in (0..THREADS).step_by(SHARERS as usize) {
        let (key, is_real) =
            coordinate(emitter, KEY, format!("keys + sharer + {first}u"), THREADS, 1);
        let mut parts = Vec::new();
        for lane in (0..WIDTH).step_by(width as usize) {
            let across = format!("right_first + own + {lane}u");
            let (column, _) = coordinate(emitter, COLUMN, across, COLUMNS, width);
            let point = point.moved(KEY, key.clone(), None).moved(COLUMN, column, lanes.as_ref());
            parts.extend(emitter.values(&[value], &point).concat());
        }
        let vector = format!("vec4({})", parts.join(", "));
        vectors.push(
            is_real.map_or(vector.clone(), |real| format!("select(vec4(0.0), {vector}, {real})")),
        );
    }
    vectors
}

/// The logit of the thread's key in this step.
fn logit(emitter: &mut Emitter, attention: &Attention, point: &Point, hidden: &str) -> String {
    let (problem, (dot, factors)) = (emitter.problem, attention.dots[0]);
    let (key, is_real) = coordinate(emitter, KEY, "keys + thread".to_owned(), THREADS, 1);
    let mut point = point.moved(KEY, key, None);
    let lanes = Lanes::useful(DEPTH, problem, problem.loads_behind(factors[1]).into_iter());
    let (width, depth) = (if lanes.is_some() { WIDTH } else { 1 }, problem.axes[DEPTH].len);
    let (stride, end) = (STEPS * width, emitter.size(depth));
    emitter.code.line("var score = 0.0;");
    emitter.code.open(format!("for (var start = 0u; start < {end}; start += {stride}u)"));
    for step in 0..STEPS {
        let (at, counts) =
            coordinate(emitter, DEPTH, format!("start + {}u", step * width), stride, width);
        let pair = emitter.values(&factors, &point.moved(DEPTH, at, lanes.as_ref()));
        let products =
            pair[0].iter().zip(&pair[1]).map(|(left, right)| format!("{left} * {right}"));
        let sum = products.collect::<Vec<_>>().join(" + ");
        let sum = counts.map_or(sum.clone(), |real| format!("select(0.0, {sum}, {real})"));
        emitter.code.line(format!("score += {sum};"));
    }
    emitter.code.close();
    point.given.insert(dot, vec![emitter.code.snapshot("v", "score")]);
    let logit = emitter.values(&[attention.weight], &point).concat().concat();
    let masked = |real| emitter.code.bind("v", format!("select({hidden}, {logit}, {real})"));
    is_real.map(masked).unwrap_or(logit)
}

/// The first of the threads that share four columns adds up their parts, and runs the stores.
fn store(emitter: &mut Emitter, attention: &Attention, point: &Point) {
    let stores = TileStores::new(emitter.problem, [1, COLUMNS]);
    emitter.code.open("if sharer == 0u");
    let parts = (0..SHARERS).map(|sharer| format!("parts[thread + {}u]", sharer * COLUMNS / WIDTH));
    let sums = emitter.code.snapshot("v", &parts.collect::<Vec<_>>().join(" + "));
    let mut writes = Vec::new();
    for (lane, names) in
        (0..).step_by(stores.width() as usize).zip(COMPONENTS.chunks(stores.width() as usize))
    {
        let given = attention.sums.iter().map(|&(id, part)| match part {
            Attend::Peak => (id, vec!["peak".to_owned()]),
            Attend::Total => (id, vec!["total".to_owned()]),
            _ => (id, names.iter().map(|name| format!("{sums}.{name}")).collect()),
        });
        let at = ["0u".to_owned(), format!("own + {lane}u")];
        writes.extend(stores.at(emitter, point, at, given.collect()));
    }
    emitter.commit(writes);
    emitter.code.close();
}
