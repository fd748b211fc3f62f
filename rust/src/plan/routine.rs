//! Makes the dispatch of a routine. Each row of its grid is a burst, and they run in order.

use super::dispatch::{GRID_LIMIT, first_row};
use super::{Dispatch, Error, Work};
use crate::ir::{DType, Dim, RoutineName};
use crate::problem::Operand;
use crate::routines::{Launch, Shape};
use crate::shader::Builder;
use crate::target::Target;

/// Each takes a bind group and uniforms of its own. The player has the same limit.
const MOST_BURSTS: i64 = 1 << 17;

/// `None` if there is nothing to do. `kernel` is its name, for errors.
pub fn emit(
    name: RoutineName,
    [batch, columns, rows, steps]: [Dim; 4],
    operands: &[Operand],
    target: &Target,
    kernel: &str,
) -> Result<Option<Dispatch>, Error> {
    let dtype = operands[0].dtype;
    if dtype == DType::F64 && !target.float64 {
        return Err(Error::NoFloat64(kernel.to_owned()));
    }
    if [batch, columns, rows, steps].iter().any(|size| size.value == 0) {
        return Ok(None);
    }
    let refusal = |why: String| Error::MatrixTooLarge { kernel: kernel.to_owned(), why };
    let launch = Launch::choose(name, Shape { batch, columns, rows, steps, dtype }, target)
        .ok_or_else(|| refusal(format!("columns of {} elements", rows.value)))?;
    let lens: Vec<_> = operands.iter().map(|operand| operand.len).collect();
    let longest = lens.iter().chain(&launch.lens()).map(|len| len.value as u64).max().unwrap_or(0);
    if longest > target.page_bytes / dtype.bytes() {
        let most = target.page_bytes / dtype.bytes();
        return Err(refusal(format!("{longest} elements at once, where a binding holds {most}")));
    }

    // A round is cut into parts if it has too many workgroups for a grid, or for the watchdog.
    let widest = (target.longest_work as f64 / launch.cost()).clamp(1.0, GRID_LIMIT.into()) as u32;
    let workgroups = launch.workgroups();
    let (width, parts) = match workgroups.value <= widest.into() {
        true => (workgroups, Dim::ONE),
        false => (Dim::fixed(widest.into()), workgroups.div_ceil(widest).max(Dim::ONE)),
    };
    let height = launch.rounds() * parts;
    if height.value > MOST_BURSTS {
        return Err(refusal(format!(
            "{} dispatches, where the most is {MOST_BURSTS}",
            height.value
        )));
    }

    let b = &Builder::new(target, target.inlines_uniforms);
    let burst = if height.is(1) { b.u32(0) } else { b.size(first_row()) };
    let round = (burst / b.size(parts)).bind("turn_of");
    let workgroup = (burst % b.size(parts) * b.size(width) + b.workgroup().part(0)).bind("group");
    // A plan for a range of sizes runs the bursts of the largest.
    let is_spare = b.size(launch.rounds()).at_most(round) | b.size(workgroups).at_most(workgroup);
    b.when(is_spare, || b.leave(None));
    launch.emit(b, [round, workgroup], &lens);

    let schedule = launch.to_string();
    let shader = b.finish(&schedule, launch.threads());
    let cost = launch.cost() * (workgroups * launch.rounds()).value as f64;
    let pages = operands.iter().map(|operand| (operand.slot, 0)).collect();
    let work = Work::of_routine(2 * longest * dtype.bytes(), cost);
    Ok(Some(Dispatch {
        is_ordered: true,
        ..Dispatch::new(schedule, shader, pages, [width, height], work)
    }))
}
