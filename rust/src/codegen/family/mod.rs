//! How each kernel family lays its work out over threads. A schedule is data that one reads.

pub mod attention;
pub mod cooperative;
pub mod cooperative_attention;
pub mod decoding;
mod factor;
pub mod few_rows;
mod halves;
pub mod map;
pub mod matmul;
pub mod reduce;
pub mod rows;
pub mod scan;
pub mod slices;

use std::borrow::Cow;
use std::mem::discriminant;

use super::emitter::Emitter;
use super::schedule::Schedule;
use super::task::Task;
use super::{Binding, Capabilities, Dispatch};

pub fn emit(task: &Task, schedule: Schedule, capabilities: &Capabilities) -> Dispatch {
    let laid_out = as_laid_out(task, &schedule);
    let mut emitter = Emitter::new(&[&laid_out], capabilities);
    lay_out(&mut emitter, &laid_out, &schedule);
    emitter.finish(schedule.to_string())
}

/// One dispatch for several independent tasks, if their workgroups are alike and the bindings
/// suffice. A map takes on the others' number of threads.
pub fn emit_together(tasks: &[(Task, Schedule)], capabilities: &Capabilities) -> Option<Dispatch> {
    let others = tasks.iter().map(|pair| pair.1).filter(|each| !matches!(each, Schedule::Map(_)));
    let lead = others.clone().next().unwrap_or(tasks[0].1);
    let threads = lead.threads();
    if others
        .into_iter()
        .any(|each| (discriminant(&each), each.threads()) != (discriminant(&lead), threads))
    {
        return None;
    }
    let laid_out: Vec<_> = tasks.iter().map(|(task, each)| as_laid_out(task, each)).collect();
    let mut emitter =
        Emitter::new(&laid_out.iter().map(Cow::as_ref).collect::<Vec<_>>(), capabilities);
    for (task, (_, schedule)) in laid_out.iter().zip(tasks) {
        let schedule = match *schedule {
            Schedule::Map(map) => Schedule::Map(map::Map { threads, ..map }),
            other => other,
        };
        lay_out(&mut emitter, task, &schedule);
    }
    emitter.call_parts(threads)?;
    let dispatch = emitter.finish(format!("{lead}, in {} parts", tasks.len()));
    let has_faults = dispatch.shader.bindings.contains(&Binding::Faults);
    let faults = usize::from(has_faults && !capabilities.detects_overruns);
    (dispatch.pages.len() + faults <= capabilities.bindings).then_some(dispatch)
}

fn as_laid_out<'a>(task: &'a Task, schedule: &Schedule) -> Cow<'a, Task> {
    match schedule {
        Schedule::FewRows(_) => Cow::Owned(few_rows::unrolled(task)),
        _ => Cow::Borrowed(task),
    }
}

fn lay_out<'a>(emitter: &mut Emitter<'a>, task: &'a Task, schedule: &Schedule) {
    emitter.begin(task);
    match schedule {
        Schedule::Map(map) => map::emit(emitter, map),
        Schedule::Reduce(rows) | Schedule::FewRows(rows) | Schedule::Depthwise(rows) => {
            reduce::emit(emitter, rows);
        }
        Schedule::Scan(rows) => scan::emit(emitter, rows),
        Schedule::Matmul(tiles) => matmul::emit(emitter, tiles),
        Schedule::Cooperative(fragments, units) => cooperative::emit(emitter, fragments, *units),
        Schedule::CooperativeAttention(bands, units) => {
            cooperative_attention::emit(emitter, bands, *units);
        }
        Schedule::Decoding => decoding::emit(emitter),
        Schedule::Attention(tiles) => attention::emit(emitter, tiles),
    }
    emitter.code.close();
}
