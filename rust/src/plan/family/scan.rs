//! Running folds along rows.
//!
//! A team walks its row in rounds. In each, a thread scans its own neighbouring points, the team
//! scans the threads' totals through workgroup memory, and a carry links round to round. Every
//! thread runs the same number of rounds, so the barriers are uniform.

use super::rows::{Combiner, Row, Rows, inner_lanes};
use crate::ir::{Dim, Value};
use crate::plan::emitter::Emitter;
use crate::plan::lanes::WIDTH;

pub fn emit(emitter: &mut Emitter, layout: &Rows) {
    let problem = emitter.problem;
    let row = Row::open(emitter, layout, false);
    let lanes = inner_lanes(problem).filter(|_| !layout.across);
    let mut scans = Vec::new();
    for (id, value) in problem.values.iter().enumerate() {
        let &Value::Scan(combine, argument) = value else { continue };
        let (combiner, carry) =
            (Combiner { combine, of: emitter.types[id] }, emitter.code.fresh("carry"));
        emitter.code.line(format!("var {carry} = {};", combiner.identity()));
        scans.push((id, argument, combiner, carry));
    }

    let (len, round) = (emitter.size(problem.row_len()), layout.team * WIDTH);
    emitter.code.open(format!("for (var done = 0u; done < {len}; done += {round}u)"));
    let first = emitter.code.snapshot("n", &format!("begin + done + seat * {WIDTH}u"));
    let mut points: Vec<_> = (0..if lanes.is_some() { 1 } else { WIDTH })
        .map(|step| {
            let position = emitter.shifted(&first, Dim::fixed(step.into()));
            row.at(emitter, position, lanes.as_ref(), false)
        })
        .collect();
    for (id, argument, combiner, carry) in scans {
        let mut running: Vec<String> = Vec::new();
        for (point, real) in &points {
            for item in emitter.values(&[argument], point).concat() {
                let item = combiner.masked(emitter, &item, real.as_deref());
                let sum = running.last().map(|before| combiner.apply(before, &item));
                running.push(emitter.code.bind("v", sum.unwrap_or(item)));
            }
        }
        let before = total_before(emitter, layout, combiner, &running[WIDTH as usize - 1], &carry);
        let mut results =
            running.iter().map(|own| emitter.code.bind("v", combiner.apply(&before, own)));
        for (point, _) in &mut points {
            let own = results.by_ref().take(point.width() as usize).collect();
            point.given.insert(id, own);
        }
    }
    let (per_row, per_point) = problem.row_and_point_stores();
    for (point, real) in &points {
        let live = format!("live && {}", real.as_deref().unwrap_or("true"));
        let writes = emitter.stores(&per_point, point, Some(&live));
        emitter.commit(writes);
    }
    emitter.code.close();
    let writes = emitter.stores(&per_row, &row.point, Some("live && begin + seat == 0u"));
    emitter.commit(writes);
}

/// Returns the total of all that precedes this thread's points, and moves `carry` past the round.
fn total_before(
    emitter: &mut Emitter,
    layout: &Rows,
    combiner: Combiner,
    own: &str,
    carry: &str,
) -> String {
    if layout.team == 1 {
        let before = emitter.code.snapshot("v", carry);
        emitter.code.line(format!("{carry} = {};", combiner.apply(carry, own)));
        return before;
    }
    let exchange = combiner.exchange(emitter, layout.threads());
    let stride = layout.seat_stride();
    // Combines `total` with what the thread `distance` seats earlier holds, if there is one.
    let with_earlier = |emitter: &mut Emitter, total: &str, distance: u32, earlier_first: bool| {
        let slot = format!("{exchange}[thread - min(seat, {distance}u) * {stride}u]");
        let earlier = emitter.code.snapshot("v", &slot);
        let joined = if earlier_first {
            combiner.apply(&earlier, total)
        } else {
            combiner.apply(total, &earlier)
        };
        emitter.code.snapshot("v", &format!("select({total}, {joined}, seat >= {distance}u)"))
    };
    let mut total = own.to_owned();
    for distance in (0..layout.team.ilog2()).map(|level| 1 << level) {
        emitter.code.line(format!("{exchange}[thread] = {total};"));
        emitter.code.line("workgroupBarrier();");
        total = with_earlier(emitter, &total, distance, true);
        emitter.code.line("workgroupBarrier();");
    }
    emitter.code.line(format!("{exchange}[thread] = {total};"));
    emitter.code.line("workgroupBarrier();");
    let before = with_earlier(emitter, carry, 1, false);
    let whole = format!("{exchange}[thread + ({}u - seat) * {stride}u]", layout.team - 1);
    emitter.code.line(format!("{carry} = {};", combiner.apply(carry, &whole)));
    emitter.code.line("workgroupBarrier();");
    before
}
