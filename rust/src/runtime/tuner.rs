//! Gives each large kernel its fastest config: one that is known, or the winner of a race if there
//! is time for one. A decision serves a range of sizes, and is kept in memory and on disk.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::disk_cache::fingerprint;
use super::race::{Entry, Outcome};
use super::ranges::{ALIGNMENTS, Domain, round_sizes};
use super::{Error, Runtime};
use crate::ir::{Body, Size};
use crate::plan::{Config, KernelPlan, Plan};

/// After each program's first races, tuning takes one part in so many of the time.
const SHARE: u32 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effort {
    Off,
    /// A few candidates for each large kernel, and at later sizes only as the [`Allowance`] permits.
    #[default]
    Quick,
    /// Many, in every range of sizes.
    Thorough,
}

impl Effort {
    /// The candidates for one kernel, and the time for one plan.
    fn budget(self) -> (usize, Duration) {
        match self {
            Self::Off => (0, Duration::ZERO),
            Self::Quick => (4, Duration::from_secs(2)),
            Self::Thorough => (24, Duration::from_secs(60)),
        }
    }
}

/// The time that all programs share for tuning single ops and new sizes, so that a model does not
/// stall at each op, nor a sequence in each range that it grows through. It holds one plan's time, and refills slowly.
pub(super) struct Allowance {
    full_at: Instant,
}

impl Allowance {
    pub fn new() -> Self {
        Self { full_at: Instant::now() }
    }

    /// What there is of `whole`, unless that is too little to be worth a stall.
    fn left(&self, whole: Duration) -> Option<Duration> {
        let owed = self.full_at.saturating_duration_since(Instant::now()) / SHARE;
        (owed <= whole / 2).then(|| whole - owed)
    }

    fn spend(&mut self, since: Instant) {
        self.full_at = self.full_at.max(since) + since.elapsed() * SHARE;
    }
}

/// A program's decisions. They spare each plan the disk, and the races where it takes no writes.
#[derive(Default)]
pub(super) struct Decisions {
    by_key: HashMap<u64, Decision>,
    is_rationed: bool,
}

impl Decisions {
    /// Takes even its first races from the [`Allowance`].
    pub fn ration(&mut self) {
        self.is_rationed = true;
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Decision {
    effort: Effort,
    /// `None` if the default won, or was not raced.
    choice: Option<Config>,
}

/// The kernels of a program that one decision serves.
struct Subject {
    key: u64,
    kernels: Vec<usize>,
    decision: Option<Decision>,
}

impl Subject {
    fn file(&self) -> String {
        format!("tuning-{:016x}", self.key)
    }
}

impl Runtime {
    /// Replaces the default configs in `plan` by the best ones known or found.
    pub(super) fn tune(
        &mut self,
        plan: &mut Plan,
        domain: Domain,
        effort: Effort,
        decisions: &mut Decisions,
    ) -> Result<(), Error> {
        let effort = self.effort(effort);
        if effort == Effort::Off {
            return Ok(());
        }
        let mut subjects = subjects(plan, domain);
        for subject in &mut subjects {
            let saved = || serde_json::from_slice(&self.disk_cache.read(&subject.file())?).ok();
            subject.decision = decisions.by_key.get(&subject.key).copied().or_else(saved);
        }
        let is_open = |it: &&mut Subject| it.decision.is_none_or(|known| known.effort < effort);
        let open: Vec<_> = subjects.iter_mut().filter(is_open).collect();
        if !open.is_empty() {
            let is_first = !std::mem::replace(&mut decisions.is_rationed, true);
            self.decide(open, (plan, domain), effort, is_first)?;
        }
        for Subject { key, kernels, decision } in subjects {
            decisions.by_key.extend(decision.map(|decision| (key, decision)));
            if let Some(config) = decision.and_then(|decision| decision.choice) {
                self.configure(plan, domain, &kernels, &config);
            }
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

    /// Races as many subjects as there is time for. A later process takes up the others.
    fn decide(
        &mut self,
        open: Vec<&mut Subject>,
        (plan, domain): (&Plan, Domain),
        effort: Effort,
        is_first: bool,
    ) -> Result<(), Error> {
        let (count, whole) = effort.budget();
        let whole = self.settings.tuning_time.unwrap_or(whole);
        let is_rationed = !is_first && effort == Effort::Quick;
        let time = if is_rationed { self.tuning_allowance.left(whole) } else { Some(whole) };
        let Some(time) = time else { return Ok(()) };

        let entry = |subject: &&mut Subject| Entry {
            alone: domain.program.kernel_alone(subject.kernels[0]),
            default: Arc::clone(&plan.kernels[subject.kernels[0]]),
        };
        let entries: Vec<Entry> = open.iter().map(entry).collect();
        // The defaults are needed whether or not they are raced, so they take none of the time.
        let defaults = entries.iter().flat_map(|entry| &entry.default.dispatches);
        let _defaults = self.compile(&defaults.map(|each| &each.shader).collect::<Vec<_>>())?;
        let started = Instant::now();
        let outcomes = self.race_all(&entries, domain, count, [time, whole])?;
        if is_rationed {
            self.tuning_allowance.spend(started);
        }

        for ((subject, entry), outcome) in open.into_iter().zip(entries).zip(outcomes) {
            let earlier = subject.decision.and_then(|decision| decision.choice);
            let choice = match outcome {
                Outcome::Settled(choice) => {
                    let bytes = serde_json::to_vec(&Decision { effort, choice });
                    self.disk_cache.write(&subject.file(), &bytes.unwrap_or_default());
                    choice
                }
                Outcome::CutShort(leader) => earlier.or(leader),
                // A fixed kernel is in every plan, and must run alike in all.
                Outcome::Unraced if entry.default.is_fixed => earlier,
                Outcome::Unraced => continue,
            };
            subject.decision = Some(Decision { effort, choice });
        }
        Ok(())
    }

    /// Plans `kernels` again with `config`, where it fits.
    fn configure(&self, plan: &mut Plan, domain: Domain, kernels: &[usize], config: &Config) {
        let defaults = plan.kernels.clone();
        let mut replanned = HashMap::new();
        for &number in kernels {
            let best = replanned.entry(Arc::as_ptr(&defaults[number])).or_insert_with(|| {
                let program = &domain.program.kernel_alone(number);
                Domain { program, ..domain }.plan(self.target(), config)
            });
            if let Ok(Some(best)) = best {
                plan.kernels[number] = Arc::clone(&best.kernels[0]);
            }
        }
    }
}

/// The kernels that have candidates and can be timed, the heaviest first.
fn subjects(plan: &Plan, domain: Domain) -> Vec<Subject> {
    let (mut keys, mut kernels) = (HashMap::new(), HashMap::<u64, Vec<usize>>::new());
    for (number, default) in plan.kernels.iter().enumerate() {
        if !(default.candidates.is_empty() || default.loads_its_mask) {
            let key =
                keys.entry(Arc::as_ptr(default)).or_insert_with(|| key(domain, number, default));
            kernels.entry(*key).or_default().push(number);
        }
    }
    let subject = |(key, kernels)| Subject { key, kernels, decision: None };
    let mut subjects: Vec<Subject> = kernels.into_iter().map(subject).collect();
    subjects.sort_by_cached_key(|Subject { kernels, .. }| {
        let dispatches = kernels.iter().flat_map(|number| &plan.kernels[*number].dispatches);
        (Reverse(dispatches.map(|each| each.work.cost()).sum::<u64>()), kernels[0])
    });
    subjects
}

/// What a decision depends on: the kernel, the range of each dynamic axis, the alignment of each
/// dynamic size or offset, and the default schedules that the winner beat.
fn key(domain: Domain, number: usize, default: &KernelPlan) -> u64 {
    let (kernel, over) = (&domain.program.kernels[number], |size: &Size| size.over(domain.symbols));
    let dtypes: Vec<_> =
        kernel.operands.iter().map(|id| domain.program.buffers[*id].dtype).collect();
    let has_halves = dtypes.iter().any(|dtype| dtype.bytes() == 2);
    let class = |size: &Size| {
        let dim = over(size)?;
        let mut factors = ALIGNMENTS[usize::from(!has_halves)..].iter().copied();
        let alignment = factors.find(|factor| dim.assume_factor(*factor).has_factor(*factor));
        Some((dim.is_fixed().then_some(dim.value), alignment))
    };
    let describe = |body: &Body<Size>| {
        let ends = body.axes.iter().map(|axis| over(axis).map(|dim| round_sizes(dim.value)));
        (body.convert(&mut &class), ends.collect::<Vec<_>>())
    };
    let bodies: Vec<_> = kernel.bodies.iter().map(describe).collect();
    let schedules: BTreeSet<_> = default.dispatches.iter().map(|each| &each.schedule).collect();
    fingerprint(&(bodies, dtypes, schedules))
}
