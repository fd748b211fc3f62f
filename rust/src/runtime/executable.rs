//! A program, with its recent plans and their instances.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::gpu::lock;
use super::head_start::History;
use super::pool::Pool;
use super::preprocessing::Preprocessing;
use super::ranges::{self, Domain, Range};
use super::ready::{Instance, Ready};
use super::recent::Recent;
use super::tuner::Decisions;
use super::{Call, Effort, Error, Runtime, STATS, effects};
use crate::ir::{FormulaScope, Program};
use crate::plan::Config;

/// How many sets of sizes a program keeps ready, or more as long as they hold few kernels.
const KEPT_SIZES: usize = 32;
const KEPT_KERNELS: usize = 1024;
/// Likewise for plans. These are enough for a KV cache that grows to 4,096 tokens.
const KEPT_PLANS: usize = 80;

pub struct Executable {
    pub program: Program,
    pub effort: Effort,
    /// Whether a call records the commands of the next one like it.
    pub replays: bool,
    /// Whether its calls use memory that no other program does. Pooled memory is not cleared, so a
    /// program that is not trusted could otherwise read what other tensors left there.
    pub is_isolated: bool,
    is_deterministic: AtomicBool,
    pub(super) skips_bad_writes: AtomicBool,
    pub(super) private_pool: Mutex<Option<Arc<Pool>>>,
    kept: Mutex<Kept>,
    decisions: Mutex<Decisions>,
    pub(super) preprocessing: Mutex<Preprocessing>,
    pub(super) history: Mutex<History>,
}

struct Kept {
    instances: Recent<Vec<i64>, Instance>,
    /// `None` for ranges that no one plan serves.
    plans: Recent<Vec<Range>, Option<Arc<Ready>>>,
    /// The latest call's, kept so that the next need not allocate.
    sizes: Vec<i64>,
    /// The id of the device that they are for, and whether they are deterministic.
    owner: Option<(u64, bool)>,
}

impl Kept {
    fn new(program: &Program, owner: Option<(u64, bool)>) -> Self {
        let affordable = KEPT_KERNELS / program.kernels.len().max(1);
        Self {
            instances: Recent::new(KEPT_SIZES.max(affordable)),
            plans: Recent::new(KEPT_PLANS.max(affordable)),
            sizes: Vec::new(),
            owner,
        }
    }
}

impl Executable {
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let program = Program::decode(bytes)?;
        Ok(Self {
            skips_bad_writes: AtomicBool::new(false),
            is_deterministic: AtomicBool::new(false),
            is_isolated: false,
            private_pool: Mutex::default(),
            effort: Effort::default(),
            replays: false,
            kept: Mutex::new(Kept::new(&program, None)),
            decisions: Mutex::default(),
            history: Mutex::default(),
            preprocessing: Mutex::new(Preprocessing::new(&program)),
            program,
        })
    }

    pub fn can_fault(&self) -> bool {
        effects::can_fault(&self.program)
    }

    /// Says that it is a single op. In place, that skips the write at a bad index, and so leaves
    /// its target fit to read. A model has hundreds, so none gets time of its own for tuning.
    pub fn set_single_op(&self) {
        lock(&self.decisions).ration();
        self.skips_bad_writes.store(!effects::can_divide_by_zero(&self.program), Relaxed);
    }

    /// Keeps to exact plans and default configs. The order in which any other adds depends on
    /// earlier calls or on a timing.
    pub fn set_deterministic(&self, is_deterministic: bool) {
        self.is_deterministic.store(is_deterministic, Relaxed);
    }

    /// Runs `work` on the program made ready for the call's sizes.
    pub(super) fn with_instance<T>(
        &self,
        runtime: &mut Runtime,
        call: &Call,
        work: impl FnOnce(&mut Runtime, &Instance) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let kept = &mut *lock(&self.kept);
        let owner = Some((runtime.gpu.id, self.is_deterministic.load(Relaxed)));
        if kept.owner != owner {
            *lock(&self.private_pool) = self.is_isolated.then(|| runtime.new_pool());
            *kept = Kept::new(&self.program, owner);
            *lock(&self.preprocessing) = Preprocessing::new(&self.program);
        }
        call.write_sizes(&self.program, &mut kept.sizes)?;
        if let Some(instance) = kept.instances.get(&kept.sizes) {
            return work(runtime, instance);
        }
        let instance = self.instantiate(runtime, kept)?;
        work(runtime, kept.instances.insert(kept.sizes.clone(), instance))
    }

    /// An instance for sizes that have none, from a kept plan if one serves them.
    fn instantiate(&self, runtime: &mut Runtime, kept: &mut Kept) -> Result<Instance, Error> {
        let Kept { instances, plans, sizes, .. } = kept;
        let exact: Vec<Range> = sizes.iter().copied().map(Range::exact).collect();
        let covers = |ranges: &Vec<Range>| {
            ranges.len() == sizes.len()
                && ranges.iter().zip(&*sizes).all(|(range, size)| range.contains(*size))
        };
        let known = plans.get(&exact).cloned().or_else(|| plans.find(covers).cloned());
        let mut plan = |runtime: &mut Runtime, ranges: Vec<Range>| {
            let ready = self.prepare(runtime, (&ranges, sizes), None)?;
            Ok::<_, Error>(plans.insert(ranges, ready).clone())
        };
        let ready = match known {
            Some(ready) => ready,
            None if self.is_deterministic.load(Relaxed) => None,
            None => {
                plan(runtime, ranges::choose(sizes, self.program.symbols.len(), instances.keys()))?
            }
        };
        if let Some(ready) = ready
            && let Some(instance) = ready.at(sizes, &runtime.gpu)?
        {
            return Ok(instance);
        }
        Self::only_instance(plan(runtime, exact)?, sizes, runtime)
    }

    /// An instance of an exact plan that is not kept. It is tuned unless a config is `forced`.
    pub(super) fn instantiate_apart(
        &self,
        runtime: &mut Runtime,
        call: &Call,
        forced: Option<&Config>,
    ) -> Result<Instance, Error> {
        let mut sizes = Vec::new();
        call.write_sizes(&self.program, &mut sizes)?;
        let exact: Vec<Range> = sizes.iter().copied().map(Range::exact).collect();
        Self::only_instance(self.prepare(runtime, (&exact, &sizes), forced)?, &sizes, runtime)
    }

    fn only_instance(
        exact: Option<Arc<Ready>>,
        sizes: &[i64],
        runtime: &Runtime,
    ) -> Result<Instance, Error> {
        let instance = exact.map(|ready| ready.at(sizes, &runtime.gpu)).transpose()?;
        Ok(instance.flatten().expect("an exact plan is never refused, and has no guards"))
    }

    /// Plans for `ranges`, tunes at `sizes`, and compiles.
    fn prepare(
        &self,
        runtime: &mut Runtime,
        (ranges, sizes): (&[Range], &[i64]),
        forced: Option<&Config>,
    ) -> Result<Option<Arc<Ready>>, Error> {
        runtime.waiting_since = Instant::now();
        let _formulas = FormulaScope::open();
        let program = match &sizes[self.program.symbols.len()..] {
            [] => Cow::Borrowed(&self.program),
            offsets => Cow::Owned(self.program.shifted(offsets)),
        };
        let symbols: Vec<_> = (0..).zip(ranges).map(|(id, range)| range.as_symbol(id)).collect();
        let domain = Domain { program: &program, symbols: &symbols, sizes };
        let config = forced.copied().unwrap_or_default();
        let Some(mut plan) = domain.plan(runtime.target(), &config)? else { return Ok(None) };
        STATS.plans_made.add(1);
        if forced.is_none() && !self.is_deterministic.load(Relaxed) {
            runtime.tune(&mut plan, domain, self.effort, &mut lock(&self.decisions))?;
        }
        plan.fuse_merges(&program, runtime.target());
        Ready::new(runtime, domain, plan).map(Some)
    }
}
