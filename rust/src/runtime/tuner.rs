//! Picks a kernel's schedule by timing its alternatives, and remembers the winner on disk.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::call::Storages;
use super::disk_cache::fingerprint;
use super::executable::{Ready, Step};
use super::progress::Progress;
use super::{Error, Runtime, STATS};
use crate::ir::Program;
use crate::plan::{KernelPlan, Overrides, Plan, Work};

/// A dispatch's cost besides its own time.
const DISPATCH_SECONDS: f64 = 2e-6;
/// An alternative must beat the usual schedule by more than noise would.
const MARGIN: f64 = 0.97;
/// A GPU that has been idle, as it is while pipelines compile, runs slowly at first.
const WARM_UP: Duration = Duration::from_millis(30);
/// A schedule runs this often, or less if that would take longer than a trial should.
const REPEATS: usize = 5;
const TRIAL: Duration = Duration::from_millis(200);
/// A kernel above this [`Work::worst_cost`] first runs one in so many of its workgroups.
const LIGHT_WORK: u64 = 1 << 26;
const SAMPLE: u32 = 16;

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
    /// `None` if the usual schedule won, or was not raced.
    choice: Option<Overrides>,
}

/// What one program's races may take.
#[derive(Clone, Copy)]
struct Budget {
    /// The alternatives for each kernel.
    count: usize,
    time: Duration,
    deadline: Instant,
    /// No race has had any of the time yet.
    is_whole: bool,
}

#[derive(Clone, Copy, Default)]
struct Race {
    /// The alternative that leads, if one does.
    choice: Option<Overrides>,
    /// Only then does it go to disk. A later process runs the others.
    is_finished: bool,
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
        subjects.sort_by_cached_key(|subject| {
            let copies = plan.kernels.iter().filter(|each| Arc::ptr_eq(each, &subject.usual));
            let works = copies.flat_map(|kernel| &kernel.dispatches).map(|each| each.work);
            std::cmp::Reverse(works.map(Work::cost).sum::<u64>())
        });
        let known = subjects.iter().map(|subject| {
            decisions.get(&subject.file).copied().or_else(|| {
                serde_json::from_slice::<Decision>(&self.disk_cache.read(&subject.file)?).ok()
            })
        });
        let known: Vec<_> = known.collect();
        let settled = |known: Option<Decision>| known.filter(|decision| decision.effort >= effort);
        // A usual schedule is needed whether or not it is raced, and all compile side by side.
        let open = subjects.iter().zip(&known).filter(|(_, known)| settled(**known).is_none());
        let dispatches = open.flat_map(|(subject, _)| &subject.usual.dispatches);
        let _usual = self.compile(&dispatches.map(|each| &each.shader).collect::<Vec<_>>())?;

        let time = self.settings.tuning_time.unwrap_or(time);
        let mut budget = Budget { count, time, deadline: Instant::now() + time, is_whole: true };
        let progress = Progress::new("tuning", subjects.len(), self.waiting_since);
        for (subject, known) in subjects.into_iter().zip(known) {
            let decision = match settled(known) {
                Some(decision) => decision,
                None => {
                    let race = self.race_within(&mut budget, &subject, symbols)?;
                    let earlier = known.filter(|_| !race.is_finished).and_then(|it| it.choice);
                    let decision = Decision { effort, choice: earlier.or(race.choice) };
                    if race.is_finished {
                        let bytes = serde_json::to_vec(&decision).unwrap_or_default();
                        self.disk_cache.write(&subject.file, &bytes);
                    }
                    decision
                }
            };
            if subject.usual.is_fixed {
                decisions.insert(subject.file, decision);
            }
            let replan = |choice| Plan::new(&subject.alone, symbols, self.target(), &choice);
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

    /// Races a kernel if there is time and room. A later process may have more of both.
    fn race_within(
        &mut self,
        budget: &mut Budget,
        subject: &Subject,
        symbols: &[i64],
    ) -> Result<Race, Error> {
        let is_first = take(&mut budget.is_whole);
        if !is_first && Instant::now() > budget.deadline {
            return Ok(Race::default());
        }
        match self.race(subject, symbols, *budget) {
            Err(Error::OutOfMemory { .. }) => Ok(Race::default()),
            // No process would get further with the first. So each settles one kernel at least.
            race => race.map(|race| Race { is_finished: race.is_finished || is_first, ..race }),
        }
    }

    /// Times a kernel's schedules until all have run or the deadline has passed.
    fn race(
        &mut self,
        subject: &Subject,
        symbols: &[i64],
        Budget { count, time, deadline, .. }: Budget,
    ) -> Result<Race, Error> {
        let target = self.target().clone();
        let plan = |choice: &Overrides| Plan::new(&subject.alone, symbols, &target, choice);
        let usual = || plan(&Overrides::default());
        let is_light = subject.usual.dispatches.iter().all(|it| it.work.worst_cost() < LIGHT_WORK);
        let mut once = if is_light { 0.0 } else { self.estimate(&subject.alone, usual()?)? };
        if once * REPEATS as f64 > TRIAL.as_secs_f64() {
            // Some drivers compile a pipeline only when it first runs.
            once = once.min(self.estimate(&subject.alone, usual()?)?);
        }
        // A race runs it at least twice: as it is, and in another way.
        if 2.0 * once > time.as_secs_f64() {
            return Ok(Race { choice: None, is_finished: true });
        }
        STATS.kernels_tuned.add(1);
        let repeats = ((TRIAL.as_secs_f64() / once) as usize).clamp(1, REPEATS);
        let alternatives = subject.usual.alternatives.iter();
        let mut waiting =
            alternatives.filter_map(|each| Some((*each, plan(each).ok()?))).take(count).peekable();
        let (mut race, mut to_beat) = (Race::default(), None);
        while waiting.peek().is_some() {
            if Instant::now() > deadline {
                return Ok(race);
            }
            // As many as compile side by side, since that cannot be cut short.
            let heat: Vec<_> = waiting.by_ref().take(rayon::current_num_threads()).collect();
            let dispatches = heat.iter().flat_map(|(_, plan)| plan.dispatches());
            // One that fails to compile is left out below.
            drop(self.compile(&dispatches.map(|dispatch| &dispatch.shader).collect::<Vec<_>>()));
            let mut warm_up = if once < TRIAL.as_secs_f64() { WARM_UP } else { Duration::ZERO };
            let mut least = match to_beat {
                Some(seconds) => seconds,
                None => {
                    MARGIN * self.trial(&subject.alone, usual()?, (take(&mut warm_up), repeats))?
                }
            };
            // Slow compilers would otherwise tune nothing: of what was compiled, one schedule is
            // tried at least, and all are if that is quick.
            let is_quick = least * (repeats * heat.len()) as f64 <= TRIAL.as_secs_f64();
            for (number, (choice, plan)) in heat.into_iter().enumerate() {
                if number > 0 && !is_quick && Instant::now() > deadline {
                    return Ok(race);
                }
                match self.trial(&subject.alone, plan, (take(&mut warm_up), repeats)) {
                    Ok(seconds) if seconds < least => {
                        (least, race.choice) = (seconds, Some(choice))
                    }
                    Err(error @ (Error::OutOfMemory { .. } | Error::Interrupted | Error::Lost)) => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            to_beat = Some(least);
        }
        Ok(Race { is_finished: true, ..race })
    }

    /// About the seconds that a plan takes, from a small part of each of its dispatches.
    fn estimate(&mut self, program: &Program, plan: Plan) -> Result<f64, Error> {
        let mut ready = Ready::new(self, program, plan)?;
        let bursts = |ready: &Ready, step: &Step| {
            ready.steps.iter().filter(|other| other.dispatch == step.dispatch).count() as f64
        };
        let counts: Vec<f64> = ready.steps.iter().map(|step| bursts(&ready, step)).collect();
        let mut parts: Vec<_> = take(&mut ready.steps).into_iter().zip(counts).collect();
        parts.dedup_by_key(|(step, _)| step.dispatch);
        for (step, scale) in &mut parts {
            let width = step.grid[0].div_ceil(SAMPLE);
            *scale *= f64::from(step.grid[0]) / f64::from(width);
            step.grid[0] = width;
        }
        let scales: Vec<f64>;
        (ready.steps, scales) = parts.into_iter().unzip();
        let seconds = self.on_zeros(program, &mut ready, (Duration::ZERO, 1))?;
        Ok(seconds.iter().zip(scales).map(|(seconds, scale)| seconds * scale).sum())
    }

    /// The seconds that a plan takes.
    fn trial(
        &mut self,
        program: &Program,
        plan: Plan,
        timing: (Duration, usize),
    ) -> Result<f64, Error> {
        let mut ready = Ready::new(self, program, plan)?;
        let seconds = self.on_zeros(program, &mut ready, timing)?;
        Ok(seconds.iter().map(|seconds| seconds + DISPATCH_SECONDS).sum())
    }

    /// The seconds of each step, on memory that is freed after, not pooled.
    fn on_zeros(
        &mut self,
        program: &Program,
        ready: &mut Ready,
        timing: (Duration, usize),
    ) -> Result<Vec<f64>, Error> {
        let workspace = ready.workspace_bytes.iter().map(|bytes| self.pool.dedicated(*bytes));
        let workspace = workspace.collect::<Result<Vec<_>, _>>()?;
        let storages = Storages { arguments: Vec::new(), workspace: &workspace, setup: &[] };
        self.replay(ready, &storages, &vec![0; program.scalars], timing)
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
