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
pub mod spelled_out;

use std::mem::discriminant;

use super::emitter::Emitter;
use super::problem::Problem;
use super::schedule::Schedule;
use super::{Binding, Dispatch, Target};

pub fn emit(problem: &Problem, schedule: Schedule, target: &Target) -> Dispatch {
    let laid_out = as_laid_out(problem, &schedule);
    let mut emitter = Emitter::new(&[&laid_out], target);
    lay_out(&mut emitter, &laid_out, &schedule);
    emitter.finish(schedule.to_string())
}

/// One dispatch for several independent problems, if their workgroups are alike and the bindings
/// suffice. A map takes on the others' number of threads.
pub fn emit_together(problems: &[(Problem, Schedule)], target: &Target) -> Option<Dispatch> {
    let others =
        problems.iter().map(|pair| pair.1).filter(|each| !matches!(each, Schedule::Map(_)));
    let lead = others.clone().next().unwrap_or(problems[0].1);
    let threads = lead.threads();
    if others
        .into_iter()
        .any(|each| (discriminant(&each), each.threads()) != (discriminant(&lead), threads))
    {
        return None;
    }
    let laid_out: Vec<_> =
        problems.iter().map(|(problem, each)| as_laid_out(problem, each)).collect();
    let mut emitter = Emitter::new(&laid_out.iter().collect::<Vec<_>>(), target);
    for (problem, (_, schedule)) in laid_out.iter().zip(problems) {
        let schedule = match *schedule {
            Schedule::Map(map) => Schedule::Map(map::Map { threads, ..map }),
            other => other,
        };
        lay_out(&mut emitter, problem, &schedule);
    }
    emitter.call_parts(threads)?;
    let dispatch = emitter.finish(format!("{lead}, in {} parts", problems.len()));
    let has_faults = dispatch.shader.bindings.contains(&Binding::Faults);
    let faults = usize::from(has_faults && !target.detects_overruns);
    (dispatch.pages.len() + faults <= target.bindings).then_some(dispatch)
}

fn as_laid_out(problem: &Problem, schedule: &Schedule) -> Problem {
    let problem = spelled_out::spelled_out(problem);
    match schedule {
        Schedule::FewRows(_) => few_rows::unrolled(&problem),
        _ => problem,
    }
}

fn lay_out<'a>(emitter: &mut Emitter<'a>, problem: &'a Problem, schedule: &Schedule) {
    emitter.begin(problem);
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
