//! Folds over rows, in as many passes as they need, and then the stores.
//!
//! After each pass every thread of a team holds the row's totals, so later passes and stores
//! read them like any other value. Barriers stand outside loops, where control flow is uniform.

use super::rows::{Combiner, Row, Rows, inner_lanes};
use crate::ir::{BATCH, COLUMN, Dim, Family, ROW, Store, Type, Value, ValueId};
use crate::plan::Target;
use crate::plan::emitter::{Emitter, Point};
use crate::plan::lanes::{Lanes, WIDTH};
use crate::plan::problem::Problem;

/// The most partial results that a thread reads at once from workgroup memory.
const FAN_IN: u32 = 16;

pub fn emit(emitter: &mut Emitter, layout: &Rows) {
    let problem = emitter.problem;
    // Shuffles need a team's threads side by side in whole subgroups.
    let shuffles =
        emitter.target.subgroup_size.filter(|_| !layout.across && layout.threads() >= 128);
    let shuffled = shuffles.map_or(1, |size| size.min(layout.team));
    let row = Row::open(emitter, layout, shuffled > 1);
    let lanes = inner_lanes(problem).filter(|_| !layout.across);
    let staged = Staged::of(problem, layout, emitter.target);
    let mut passes = problem.passes();
    let mut walk = Walk { row, layout, seat: "seat", lanes: lanes.as_ref(), staged: None };
    if let Some(staged) = &staged {
        load_early(emitter, &walk);
        stage(emitter, &walk.row, staged, shuffles.filter(|_| shuffled > 1).unwrap_or(1), layout);
        passes.drain(..passes.len() - 1);
        walk.staged = Some(staged.value);
    }
    fold(emitter, &mut walk, passes, shuffled);
    store(emitter, &walk);
}

/// A factor that is the same for all of a workgroup's rows, and that takes folds of its own: the
/// norm before a matrix-vector product. The workgroup computes it once, into workgroup memory.
struct Staged {
    value: ValueId,
    len: i64,
}

impl Staged {
    fn of(problem: &Problem, layout: &Rows, target: &Target) -> Option<Self> {
        let (len, passes) = (problem.row_len(), problem.passes());
        let (last, earlier) = passes.split_last().filter(|_| problem.family == Family::Gemm)?;
        let (by_column, by_inner) =
            (problem.dependents(COLUMN), problem.dependents(problem.inner?));
        let Value::Reduce(_, product) = problem.values[last[0]] else { return None };
        let value = problem.values[product]
            .arguments()
            .into_iter()
            .find(|id| !by_column[*id] && by_inner[*id])?;
        let stored: Vec<ValueId> = problem.stores.iter().flat_map(Store::arguments).collect();
        let needed = problem.needed(&stored, |id| id == value);
        let is_one_row = [BATCH, ROW].iter().all(|axis| problem.axes[*axis].len.is(1));
        let is_sound = earlier.concat().iter().all(|id| !by_column[*id] && !needed[*id])
            && (is_one_row || problem.axes[COLUMN].len.has_factor(layout.rows))
            && problem.segments.is_none()
            && problem.types()[value] == Type::F32;
        // The exchange arrays need some room too.
        let fits = len.is_fixed()
            && (1..=i64::from(target.workgroup_bytes / 4) - 1024).contains(&len.value);
        (is_sound && fits && !earlier.is_empty()).then_some(Self { value, len: len.value })
    }
}

/// Starts the loads of the other factor, if its row fits in registers, so that the norm hides them.
fn load_early(emitter: &mut Emitter, walk: &Walk) {
    let problem = emitter.problem;
    let (by_column, by_inner) = (problem.dependents(COLUMN), problem.dependents(walk.row.inner));
    let is_plain =
        |id: &ValueId| matches!(&problem.values[*id], Value::Load(_, at) if at.values().is_empty());
    let loads = (0..problem.values.len()).filter(|id| by_column[*id] && by_inner[*id]);
    let loads: Vec<ValueId> = loads.filter(is_plain).collect();
    if walk.is_resident(problem) {
        walk.along(emitter, &loads, |emitter, points| {
            points.iter().for_each(|(point, _)| drop(emitter.values(&loads, point)));
        });
    }
}

/// Runs all passes but the last with the workgroup as one team, and fills `staged`.
fn stage(emitter: &mut Emitter, row: &Row, staged: &Staged, shuffled: u32, layout: &Rows) {
    let whole = Rows { team: layout.threads(), rows: 1, across: false, steps: 1, resident: false };
    let mut walk =
        Walk { row: row.clone(), layout: &whole, seat: "thread", lanes: None, staged: None };
    let mut passes = emitter.problem.passes();
    passes.pop();
    emitter.global(format!("var<workgroup> staged: array<f32, {}>;", staged.len));
    emitter.code.open("");
    emitter.code.line("let seat = thread;");
    fold(emitter, &mut walk, passes, shuffled.min(whole.team));
    walk.along(emitter, &[staged.value], |emitter, points| {
        for (point, _) in points {
            let value = emitter.values(&[staged.value], point).concat().concat();
            emitter.code.line(format!("staged[{}] = {value};", point.coordinates[walk.row.inner]));
        }
    });
    emitter.code.close();
    emitter.code.line("workgroupBarrier();");
}

fn fold(emitter: &mut Emitter, walk: &mut Walk, passes: Vec<Vec<ValueId>>, shuffled: u32) {
    let (problem, layout) = (emitter.problem, walk.layout);
    for folds in passes {
        let mut totals = Vec::new();
        let mut arguments = Vec::new();
        for &id in &folds {
            let Value::Reduce(combine, argument) = problem.values[id] else { continue };
            let (combiner, total) =
                (Combiner { combine, of: emitter.types[id] }, emitter.code.fresh("total"));
            emitter.code.line(format!("var {total} = {};", combiner.identity()));
            totals.push((combiner, total));
            arguments.push(argument);
        }
        walk.along(emitter, &arguments, |emitter, points| {
            let items: Vec<_> =
                points.iter().map(|(point, _)| emitter.values(&arguments, point)).collect();
            for ((_, real), items) in points.iter().zip(items) {
                for ((combiner, total), lanes) in totals.iter().zip(items) {
                    let item = tree(emitter, *combiner, lanes);
                    let item = combiner.masked(emitter, &item, real.as_deref());
                    emitter.code.line(format!("{total} = {};", combiner.apply(total, &item)));
                }
            }
        });
        for (id, (combiner, total)) in folds.into_iter().zip(totals) {
            share(emitter, layout, shuffled, combiner, &total);
            walk.row.point.given.insert(id, vec![emitter.code.snapshot("fold", &total)]);
        }
    }
}

fn store(emitter: &mut Emitter, walk: &Walk) {
    let (per_row, per_point) = emitter.problem.row_and_point_stores();
    let row_writes = emitter.stores(&per_row, &walk.row.point, Some("live && seat == 0u"));
    if !per_point.is_empty() {
        let roots: Vec<ValueId> = per_point.iter().flat_map(|store| store.arguments()).collect();
        walk.along(emitter, &roots, |emitter, points| {
            let mut writes = Vec::new();
            for (point, real) in points {
                let live =
                    real.as_ref().map_or("live".to_owned(), |real| format!("live && {real}"));
                writes.extend(emitter.stores(&per_point, point, Some(&live)));
            }
            emitter.commit(writes);
        });
    }
    emitter.commit(row_writes);
}

struct Walk<'a> {
    row: Row,
    layout: &'a Rows,
    /// The name of the thread's place in its team.
    seat: &'static str,
    lanes: Option<&'a Lanes>,
    /// The value that is read from workgroup memory.
    staged: Option<ValueId>,
}

impl Walk<'_> {
    fn width(&self) -> u32 {
        if self.lanes.is_some() { WIDTH } else { 1 }
    }

    /// Whether one round covers the row.
    fn is_resident(&self, problem: &Problem) -> bool {
        let round = self.layout.team * self.width() * self.layout.steps;
        self.layout.resident && (1..=i64::from(round)).contains(&problem.row_len().value)
    }

    /// Runs `visit` on a thread's points of the row, a round of them at a time.
    fn along(
        &self,
        emitter: &mut Emitter,
        roots: &[ValueId],
        visit: impl FnOnce(&mut Emitter, &[(Point, Option<String>)]),
    ) {
        let (problem, width) = (emitter.problem, self.width());
        let (stride, steps) = (self.layout.team * width, self.layout.steps);
        // What is the same all along the row is computed before the loop.
        let varies = problem.dependents(self.row.inner);
        let needed = problem.needed(roots, |id| !varies[id] || Some(id) == self.staged);
        let fixed: Vec<ValueId> =
            (0..needed.len()).filter(|id| needed[*id] && !varies[*id]).collect();
        let mut row = self.row.clone();
        let names = emitter.values(&fixed, &row.point);
        row.point.given.extend(fixed.into_iter().zip(names));

        let mut first = emitter.code.bind("n", format!("begin + {} * {width}u", self.seat));
        let len = problem.row_len();
        let resident = self.is_resident(problem);
        if !resident {
            emitter
                .code
                .open(format!("for (var next = {first}; next < end; next += {}u)", stride * steps));
            first = emitter.code.snapshot("n", "next");
        }
        let points: Vec<_> = (0..steps)
            .map(|step| {
                let is_certain = if resident {
                    problem.segments.is_none()
                        && len.is_fixed()
                        && i64::from((step + 1) * stride) <= len.value
                } else {
                    step == 0 || problem.splits_evenly(row.inner, stride * steps)
                };
                let position = emitter.shifted(&first, Dim::fixed((step * stride).into()));
                let (mut point, real) = row.at(emitter, position, self.lanes, is_certain);
                if let Some(value) = self.staged {
                    let at = &point.coordinates[row.inner];
                    let read = |lane| emitter.code.bind("v", format!("staged[{at} + {lane}u]"));
                    point.given.insert(value, (0..width).map(read).collect());
                }
                (point, real)
            })
            .collect();
        visit(emitter, &points);
        if !resident {
            emitter.code.close();
        }
    }
}

/// Combines `items` pairwise, which rounds less and waits less than a chain.
fn tree(emitter: &mut Emitter, combiner: Combiner, mut items: Vec<String>) -> String {
    while items.len() > 1 {
        let join = |pair: &[String]| match pair {
            [left, right] => emitter.code.bind("v", combiner.apply(left, right)),
            _ => pair[0].clone(),
        };
        items = items.chunks(2).map(join).collect();
    }
    items.remove(0)
}

/// Leaves the whole team's result in each thread's `total`.
pub fn share(emitter: &mut Emitter, layout: &Rows, shuffled: u32, combiner: Combiner, total: &str) {
    // Neighbouring seats, in blocks of this many, hold the same result.
    let mut agreed = 1;
    while agreed < shuffled && combiner.of != Type::F64 {
        let other = emitter.code.snapshot("v", &format!("subgroupShuffleXor({total}, {agreed}u)"));
        emitter.code.line(format!("{total} = {};", combiner.apply(total, &other)));
        agreed *= 2;
    }
    while agreed < layout.team {
        let exchange = combiner.exchange(emitter, layout.threads());
        let (fan_in, stride) = (FAN_IN.min(layout.team / agreed), layout.seat_stride());
        emitter.code.line(format!("{exchange}[thread] = {total};"));
        emitter.code.line("workgroupBarrier();");
        let leader =
            emitter.code.bind("n", format!("thread - (seat % {}u) * {stride}u", agreed * fan_in));
        let read = |block| {
            emitter
                .code
                .snapshot("v", &format!("{exchange}[{leader} + {}u]", block * agreed * stride))
        };
        let items = (0..fan_in).map(read).collect();
        let result = tree(emitter, combiner, items);
        emitter.code.line(format!("{total} = {result};"));
        emitter.code.line("workgroupBarrier();");
        agreed *= fan_in;
    }
}
