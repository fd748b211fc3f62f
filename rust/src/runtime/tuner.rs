//! Picks a kernel's schedule by timing its alternatives, and remembers the winner on disk.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::call::Storages;
use super::disk_cache::fingerprint;
use super::executable::Ready;
use super::progress::Progress;
use super::{Error, Runtime, STATS};
use crate::codegen::{KernelPlan, Overrides, Plan, Work};
use crate::ir::Program;

/// A dispatch's cost besides its own time.
const DISPATCH_SECONDS: f64 = 2e-6;
/// An alternative must beat the usual schedule by more than noise would.
const MARGIN: f64 = 0.97;
/// A GPU that has been idle, as it is while pipelines compile, runs slowly at first.
const WARM_UP: Duration = Duration::from_millis(30);
const REPEATS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effort {
    Off,
    /// A few alternatives for the large kernels whose sizes are fixed.
    #[default]
    Quick,
    /// Many, and at every size of a dynamic kernel.
    Thorough,
}

impl Effort {
    /// The alternatives for one kernel, and the time for one program.
    fn budget(self) -> (usize, Duration) {
        match self {
            Self::Off => (0, Duration::ZERO),
            Self::Quick => (4, Duration::from_secs(2)),
            Self::Thorough => (24, Duration::from_secs(60)),
        }
    }
}

/// A program's decisions for its fixed kernels, by file. They spare each new size the disk, and
/// the timing where the disk takes no writes.
pub(super) type Decisions = HashMap<String, Decision>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Decision {
    effort: Effort,
    /// `None` if the usual schedule won, or the time ran out.
    choice: Option<Overrides>,
}

/// Equal kernels of a program, and the program that is one of them alone.
struct Subject {
    usual: Arc<KernelPlan>,
    alone: Program,
    file: String,
}

impl Runtime {
    /// Replaces the schedules in `plan` by the best ones known or found.
    pub(super) fn tune(
        &mut self,
        plan: &mut Plan,
        (program, symbols): (&Program, &[i64]),
        effort: Effort,
        decisions: &mut Decisions,
    ) -> Result<(), Error> {
        let effort = self.effort(effort);
        let (count, time) = effort.budget();
        let mut subjects = subjects(plan, program, effort);
        let started = Instant::now();
        subjects.sort_by_cached_key(|subject| {
            let copies = plan.kernels.iter().filter(|each| Arc::ptr_eq(each, &subject.usual));
            let works = copies.flat_map(|kernel| &kernel.dispatches).map(|each| each.work);
            std::cmp::Reverse(works.map(Work::cost).sum::<u64>())
        });
        let progress = Progress::new("tuning", subjects.len(), self.waiting_since);
        for subject in subjects {
            let known = decisions.get(&subject.file).copied().or_else(|| {
                serde_json::from_slice::<Decision>(&self.disk_cache.read(&subject.file)?).ok()
            });
            let decision = match known {
                Some(decision) if decision.effort >= effort => decision,
                known => {
                    let choice = if started.elapsed() < time {
                        self.race(&subject, symbols, count)
                    } else {
                        Ok(known.and_then(|decision| decision.choice))
                    };
                    // A later process may have the room to time it.
                    let lacks_room = matches!(choice, Err(Error::OutOfMemory { .. }));
                    let decision =
                        Decision { effort, choice: if lacks_room { None } else { choice? } };
                    if !lacks_room {
                        let bytes = serde_json::to_vec(&decision).unwrap_or_default();
                        self.disk_cache.write(&subject.file, &bytes);
                    }
                    decision
                }
            };
            if subject.usual.is_fixed {
                decisions.insert(subject.file, decision);
            }
            let replan = |choice| Plan::new(&subject.alone, symbols, self.capabilities(), &choice);
            if let Some(Ok(best)) = decision.choice.map(replan) {
                let copies =
                    plan.kernels.iter_mut().filter(|each| Arc::ptr_eq(each, &subject.usual));
                copies.for_each(|kernel| *kernel = Arc::clone(&best.kernels[0]));
            }
            progress.advance();
        }
        Ok(())
    }

    /// A software adapter is slow to time, so it is tuned only on request.
    fn effort(&self, wanted: Effort) -> Effort {
        match self.settings.autotune {
            _ if !self.has_timestamps() => Effort::Off,
            Some(false) => Effort::Off,
            None if wanted == Effort::Quick && self.adapter().software => Effort::Off,
            _ => wanted,
        }
    }

    /// The alternative that wins, if one does.
    fn race(
        &mut self,
        subject: &Subject,
        symbols: &[i64],
        count: usize,
    ) -> Result<Option<Overrides>, Error> {
        let usual = Overrides::default();
        let plan = |choice| {
            Some((choice, Plan::new(&subject.alone, symbols, self.capabilities(), choice).ok()?))
        };
        let entries: Vec<_> = [&usual]
            .into_iter()
            .chain(&subject.usual.alternatives)
            .filter_map(plan)
            .take(1 + count)
            .collect();
        let dispatches = entries.iter().flat_map(|(_, plan)| plan.dispatches());
        // Compiling all at once is parallel. One that fails to is left out below.
        drop(self.compile(&dispatches.map(|dispatch| &dispatch.shader).collect::<Vec<_>>()));
        STATS.kernels_tuned.add(1);

        let mut best = (f64::INFINITY, None);
        for (number, (choice, plan)) in entries.into_iter().enumerate() {
            let warm_up = if number == 0 { WARM_UP } else { Duration::ZERO };
            match self.trial(&subject.alone, plan, warm_up) {
                Ok(seconds) if number == 0 => best.0 = seconds * MARGIN,
                Ok(seconds) if seconds < best.0 => best = (seconds, Some(*choice)),
                Err(error @ (Error::OutOfMemory { .. } | Error::Interrupted | Error::Lost)) => {
                    return Err(error);
                }
                Err(error) if number == 0 => return Err(error),
                _ => {}
            }
        }
        Ok(best.1)
    }

    /// The seconds that a plan takes on zeros. Its memory is freed after, not pooled.
    fn trial(&mut self, program: &Program, plan: Plan, warm_up: Duration) -> Result<f64, Error> {
        let mut ready = Ready::new(self, program, plan)?;
        let workspace = ready.workspace_bytes.iter().map(|bytes| self.pool.dedicated(*bytes));
        let workspace = workspace.collect::<Result<Vec<_>, _>>()?;
        let storages = Storages { arguments: Vec::new(), workspace: &workspace, setup: &[] };
        let seconds =
            self.replay(&mut ready, &storages, &vec![0; program.scalars], (warm_up, REPEATS))?;
        Ok(seconds.iter().map(|seconds| seconds + DISPATCH_SECONDS).sum())
    }
}

fn subjects(plan: &Plan, program: &Program, effort: Effort) -> Vec<Subject> {
    let mut seen: Vec<&Arc<KernelPlan>> = Vec::new();
    let mut subjects = Vec::new();
    for (number, usual) in plan.kernels.iter().enumerate() {
        let is_wanted = effort > Effort::Off && (usual.is_fixed || effort == Effort::Thorough);
        if !is_wanted || usual.alternatives.is_empty() || seen.iter().any(|s| Arc::ptr_eq(s, usual))
        {
            continue;
        }
        seen.push(usual);
        let parts: Vec<_> =
            usual.dispatches.iter().map(|d| (&d.shader, &d.parameters, d.grid)).collect();
        subjects.push(Subject {
            usual: Arc::clone(usual),
            alone: program.kernel_alone(number),
            file: format!("tuning-{:016x}", fingerprint(&parts)),
        });
    }
    subjects
}
