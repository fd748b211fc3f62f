//! Times kernels' candidates against their defaults, on scratch memory.
//!
//! Compiling takes most of the time and cannot be cut short. So kernels go in heats that fill the
//! cores, none enters after the deadline, and what was compiled is timed even if that has passed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::call::Storages;
use super::profile::Launch;
use super::progress::Progress;
use super::ranges::Domain;
use super::ready::{Instance, Ready};
use super::{Error, Runtime, STATS};
use crate::ir::Program;
use crate::plan::{Config, KernelPlan, Plan};

/// A candidate must beat the default by more than noise would.
const MARGIN: f64 = 0.97;
/// A GPU that has been idle, as it is while pipelines compile, runs slowly at first.
const WARM_UP: Duration = Duration::from_millis(30);
/// A config runs this often, or less if that would take longer than a trial should.
const REPEATS: usize = 5;
const TRIAL_SECONDS: f64 = 0.2;
/// A kernel above this [`Work::worst_cost`](crate::plan::Work::worst_cost) first runs one in so
/// many of its workgroups.
const LIGHT_WORK: u64 = 1 << 26;
const SAMPLE: u32 = 16;

pub(super) struct Entry {
    /// The program that is the kernel alone.
    pub alone: Program,
    pub default: Arc<KernelPlan>,
}

/// Each with the candidate that leads, unless the default does.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// No later process would find out more.
    Settled(Option<Config>),
    CutShort(Option<Config>),
    Unraced,
}

/// A kernel in a heat.
struct Race<'a> {
    /// That of its entry.
    number: usize,
    domain: Domain<'a>,
    candidates: Vec<(Config, Plan)>,
    /// About the seconds that its default takes.
    estimate: f64,
}

/// Lack of memory only puts a race off.
fn if_room<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::OutOfMemory { .. }) => Ok(None),
        result => result.map(Some),
    }
}

impl Runtime {
    /// Races `count` candidates for each entry in turn. Kernels enter for `time`, and their trials
    /// may take as long again. `whole` is the most time that any process would have.
    pub(super) fn race_all(
        &mut self,
        entries: &[Entry],
        domain: Domain,
        count: usize,
        [time, whole]: [Duration; 2],
    ) -> Result<Vec<Outcome>, Error> {
        let progress = Progress::new("tuning", entries.len(), self.waiting_since);
        let (deadline, mut trial_time) = (Instant::now() + time, time);
        let (mut outcomes, mut heat) = (vec![Outcome::Unraced; entries.len()], Vec::new());
        for (number, entry) in entries.iter().enumerate() {
            let domain = Domain { program: &entry.alone, ..domain };
            match if_room(self.estimate(domain, &entry.default))? {
                // A race runs it at least twice: as it is, and in another way.
                Some(estimate) if 2.0 * estimate <= whole.as_secs_f64() => {
                    let planned = entry.default.candidates.iter().filter_map(|config| {
                        Some((*config, domain.plan(self.target(), config).ok()??))
                    });
                    let candidates = planned.take(count).collect();
                    heat.push(Race { number, domain, candidates, estimate });
                }
                Some(_) => outcomes[number] = Outcome::Settled(None),
                None => {}
            }
            let candidates: usize = heat.iter().map(|race| race.candidates.len()).sum();
            let is_last = number + 1 == entries.len() || Instant::now() > deadline;
            if is_last || candidates >= rayon::current_num_threads() {
                self.run_heat(std::mem::take(&mut heat), &mut trial_time, &mut outcomes)?;
                if is_last || Instant::now() > deadline {
                    break;
                }
            }
            progress.advance();
        }
        // No process would get further with the first. So each settles one kernel at least.
        if let (Outcome::CutShort(leader), true) = (outcomes[0], time == whole) {
            outcomes[0] = Outcome::Settled(leader);
        }
        Ok(outcomes)
    }

    fn run_heat(
        &mut self,
        heat: Vec<Race>,
        trial_time: &mut Duration,
        outcomes: &mut [Outcome],
    ) -> Result<(), Error> {
        let plans = heat.iter().flat_map(|race| &race.candidates).map(|(_, plan)| plan);
        let shaders: Vec<_> = plans.flat_map(Plan::dispatches).map(|each| &each.shader).collect();
        // They are held so that none is dropped as idle. One that fails is left out of its race.
        let _pipelines = self.compile(&shaders);
        let deadline = Instant::now() + *trial_time;
        for race in heat {
            let number = race.number;
            if number == 0 || Instant::now() < deadline {
                outcomes[number] = if_room(self.race(race, deadline))?.unwrap_or(Outcome::Unraced);
            }
        }
        *trial_time = deadline.saturating_duration_since(Instant::now());
        Ok(())
    }

    /// Times the default and one candidate, and then the others until the deadline.
    fn race(&mut self, race: Race, deadline: Instant) -> Result<Outcome, Error> {
        let Race { domain, candidates, estimate, .. } = race;
        STATS.kernels_tuned.add(1);
        let repeats = ((TRIAL_SECONDS / estimate) as usize).clamp(1, REPEATS);
        let warm_up = if estimate < TRIAL_SECONDS { WARM_UP } else { Duration::ZERO };
        let default = domain.plan(self.target(), &Config::default())?;
        let mut least = MARGIN * self.trial(domain, default, (warm_up, repeats))?;
        let (mut leader, mut outcome) = (None, Outcome::Settled as fn(_) -> _);
        for (number, (config, plan)) in candidates.into_iter().enumerate() {
            if number > 0 && Instant::now() > deadline {
                outcome = Outcome::CutShort;
                break;
            }
            match self.trial(domain, Some(plan), (Duration::ZERO, repeats)) {
                Ok(seconds) if seconds < least => (least, leader) = (seconds, Some(config)),
                Err(error @ (Error::OutOfMemory { .. } | Error::Interrupted | Error::Lost)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        // An idle GPU's clock takes seconds to rise, which favours whatever is timed later.
        if leader.is_some() && estimate < TRIAL_SECONDS {
            let default = domain.plan(self.target(), &Config::default())?;
            let again = self.trial(domain, default, (Duration::ZERO, repeats))?;
            leader = leader.filter(|_| least < MARGIN * again);
        }
        Ok(outcome(leader))
    }

    /// About the seconds that a default takes, from a small part of each of its dispatches.
    fn estimate(&mut self, domain: Domain, default: &KernelPlan) -> Result<f64, Error> {
        if default.dispatches.iter().all(|each| each.work.worst_cost() < LIGHT_WORK) {
            return Ok(0.0);
        }
        let plan = domain.plan(self.target(), &Config::default())?;
        let Some(instance) = self.instance_of(domain, plan)? else { return Ok(f64::INFINITY) };
        let (steps, launches) = (&instance.ready.steps, instance.launches(0));
        let sample = |bursts: &[Launch]| {
            let Launch { step, grid: [width, height] } = bursts[0];
            let part = width.div_ceil(SAMPLE);
            let scale = bursts.len() as f64 * f64::from(width) / f64::from(part.max(1));
            (Launch { step, grid: [part, height] }, scale)
        };
        let dispatches = launches.chunk_by(|a, b| steps[a.step].dispatch == steps[b.step].dispatch);
        let (samples, scales): (Vec<_>, Vec<_>) = dispatches.map(sample).unzip();
        let mut measure = || -> Result<f64, Error> {
            let seconds = self.on_zeros(domain, &instance, &samples, (Duration::ZERO, 1))?;
            Ok(seconds.iter().zip(&scales).map(|(seconds, scale)| seconds * scale).sum::<f64>())
        };
        let first = measure()?;
        // Some drivers compile a pipeline only when it first runs.
        if first * REPEATS as f64 > TRIAL_SECONDS { Ok(first.min(measure()?)) } else { Ok(first) }
    }

    /// The seconds that a plan takes, which are endless if it cannot run at these sizes.
    fn trial(
        &mut self,
        domain: Domain,
        plan: Option<Plan>,
        timing: (Duration, usize),
    ) -> Result<f64, Error> {
        let Some(instance) = self.instance_of(domain, plan)? else { return Ok(f64::INFINITY) };
        let seconds = self.on_zeros(domain, &instance, &instance.launches(0), timing)?;
        // Timing a dispatch adds about as much to it as the host pays to queue it.
        Ok(seconds.iter().sum())
    }

    fn instance_of(
        &mut self,
        domain: Domain,
        plan: Option<Plan>,
    ) -> Result<Option<Instance>, Error> {
        let Some(plan) = plan else { return Ok(None) };
        Ready::new(self, domain, plan)?.at(domain.sizes, &self.gpu)
    }

    /// The seconds of each launch, on memory that is freed after, not pooled.
    fn on_zeros(
        &mut self,
        domain: Domain,
        instance: &Instance,
        launches: &[Launch],
        timing: (Duration, usize),
    ) -> Result<Vec<f64>, Error> {
        let workspace = instance.workspace_bytes.iter().map(|bytes| self.pool.dedicated(*bytes));
        let workspace = workspace.collect::<Result<Vec<_>, _>>()?;
        let storages =
            Storages { arguments: Vec::new(), workspace: &workspace, preprocessing: &[] };
        self.replay((instance, launches), &storages, &vec![0; domain.program.scalars], timing)
    }
}
