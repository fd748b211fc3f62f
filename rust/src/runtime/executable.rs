//! A program, with a flat list of ready dispatches for each set of sizes that it recently ran at.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::gpu::lock;
use super::memory::{MemoryPlan, Place};
use super::pipelines::Pipeline;
use super::pool::Pool;
use super::queue::UNIFORM_ALIGNMENT;
use super::setup::Setup;
use super::tuner::Decisions;
use super::{Effort, Error, Runtime, effects};
use crate::ir::Program;
use crate::plan::{Binding, Overrides, Plan, Work};

/// How many sets of sizes a program keeps ready, or more as long as they hold few kernels.
const KEPT_SIZES: usize = 32;
const KEPT_KERNELS: usize = 1024;

pub struct Executable {
    pub program: Program,
    pub effort: Effort,
    /// Whether its calls use memory that no other program does. Pooled memory is not cleared, so a
    /// program that is not trusted could otherwise read what other tensors left there.
    pub is_isolated: bool,
    is_deterministic: AtomicBool,
    pub(super) skips_bad_writes: AtomicBool,
    pub(super) private_pool: Mutex<Option<Arc<Pool>>>,
    ready: Mutex<Kept>,
    decisions: Mutex<Decisions>,
    pub(super) setup: Mutex<Setup>,
}

/// What a plan depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Sizes {
    pub symbols: Vec<i64>,
    /// Where each argument starts, in elements. It is empty if all start at zero.
    pub offsets: Vec<i64>,
}

#[derive(Default)]
struct Kept {
    /// Each with the time of its last use.
    plans: HashMap<Sizes, (u64, Ready)>,
    clock: u64,
    /// The id of the device that they are for, and whether they are deterministic.
    owner: Option<(u64, bool)>,
}

/// A program at one set of sizes.
pub(super) struct Ready {
    pub plan: Plan,
    pub workspace_bytes: Vec<u64>,
    pub setup_bytes: Vec<u64>,
    pub can_fault: bool,
    /// Every dispatch's parameters.
    pub parameters: wgpu::Buffer,
    pub steps: Vec<Step>,
}

pub(super) struct Step {
    pub kernel: usize,
    /// Its position among the kernel's dispatches.
    pub dispatch: usize,
    pub pipeline: Arc<Pipeline>,
    pub grid: [u32; 2],
    pub work: Work,
    pub parameters: std::ops::Range<u64>,
    pub pages: Vec<(Place, usize)>,
    pub takes_scalars: bool,
    pub can_fault: bool,
    /// Recent bind groups, by the ids of the pages in them.
    pub groups: HashMap<Vec<u64>, wgpu::BindGroup>,
}

impl Executable {
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let program = Program::decode(bytes)?;
        let setup = Mutex::new(Setup::new(&program));
        Ok(Self {
            skips_bad_writes: AtomicBool::new(false),
            is_deterministic: AtomicBool::new(false),
            is_isolated: false,
            private_pool: Mutex::default(),
            program,
            effort: Effort::default(),
            ready: Mutex::default(),
            decisions: Mutex::default(),
            setup,
        })
    }

    pub fn can_fault(&self) -> bool {
        effects::can_fault(&self.program)
    }

    /// Says that it is a single op. In place, that skips the write at a bad index, and so leaves
    /// its target fit to read.
    pub fn set_single_op(&self) {
        self.skips_bad_writes.store(!effects::can_divide_by_zero(&self.program), Relaxed);
    }

    /// Keeps to the usual schedules. Tuned ones add in an order that depends on a timing.
    pub fn set_deterministic(&self, is_deterministic: bool) {
        self.is_deterministic.store(is_deterministic, Relaxed);
    }

    /// Plans, tunes unless schedules are `forced`, and compiles.
    pub(super) fn prepare(
        &self,
        runtime: &mut Runtime,
        sizes: &Sizes,
        forced: Option<&Overrides>,
    ) -> Result<Ready, Error> {
        runtime.waiting_since = Instant::now();
        let (program, symbols) = if sizes.offsets.is_empty() {
            (Cow::Borrowed(&self.program), sizes.symbols.clone())
        } else {
            let (program, symbols) = self.program.shifted(&sizes.symbols, &sizes.offsets);
            (Cow::Owned(program), symbols)
        };
        let overrides = forced.copied().unwrap_or_default();
        let mut plan = Plan::new(&program, &symbols, runtime.target(), &overrides)?;
        // Every offset would be tuned anew, since each is a parameter of its own.
        if forced.is_none() && sizes.offsets.is_empty() && !self.is_deterministic.load(Relaxed) {
            runtime.tune(
                &mut plan,
                (&program, &symbols),
                self.effort,
                &mut lock(&self.decisions),
            )?;
        }
        Ready::new(runtime, &program, plan)
    }

    /// Runs `work` on the program made ready for `sizes`.
    pub(super) fn with_ready<T>(
        &self,
        runtime: &mut Runtime,
        sizes: Sizes,
        work: impl FnOnce(&mut Runtime, &mut Ready) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Kept { plans, clock, owner } = &mut *lock(&self.ready);
        let wanted = (runtime.gpu.id, self.is_deterministic.load(Relaxed));
        if owner.replace(wanted) != Some(wanted) {
            *lock(&self.private_pool) = self.is_isolated.then(|| runtime.new_pool());
            plans.clear();
            *lock(&self.setup) = Setup::new(&self.program);
        }
        *clock += 1;
        if let Some((used, ready)) = plans.get_mut(&sizes) {
            *used = *clock;
            return work(runtime, ready);
        }
        let ready = self.prepare(runtime, &sizes, None)?;
        if plans.len() >= KEPT_SIZES.max(KEPT_KERNELS / self.program.kernels.len().max(1)) {
            let oldest = plans.values().map(|(used, _)| *used).min();
            plans.retain(|_, (used, _)| Some(*used) != oldest);
        }
        work(runtime, &mut plans.entry(sizes).or_insert((*clock, ready)).1)
    }
}

impl Ready {
    pub fn new(runtime: &mut Runtime, program: &Program, plan: Plan) -> Result<Self, Error> {
        let memory = MemoryPlan::new(program, &plan);
        let shaders: Vec<_> = plan.dispatches().map(|dispatch| &dispatch.shader).collect();
        let mut pipelines = runtime.compile(&shaders)?.into_iter();
        let gpu = &runtime.gpu;

        let (mut steps, mut words, mut offsets) = (Vec::new(), Vec::<u8>::new(), HashMap::new());
        for (kernel, planned) in plan.kernels.iter().enumerate() {
            for ((number, dispatch), pipeline) in
                planned.dispatches.iter().enumerate().zip(&mut pipelines)
            {
                let place = |&(slot, page)| (memory.place(program, kernel, slot), page as usize);
                for (values, grid, work) in dispatch.bursts() {
                    let parameters = offsets.entry(values).or_insert_with_key(|values| {
                        let start = words.len();
                        words.extend(values.iter().flat_map(|word| word.to_le_bytes()));
                        words.resize(words.len().next_multiple_of(UNIFORM_ALIGNMENT), 0);
                        start as u64..words.len() as u64
                    });
                    steps.push(Step {
                        kernel,
                        dispatch: number,
                        pipeline: Arc::clone(&pipeline),
                        grid,
                        work,
                        parameters: parameters.clone(),
                        pages: dispatch.pages.iter().map(place).collect(),
                        takes_scalars: dispatch.shader.bindings.contains(&Binding::Scalars),
                        can_fault: dispatch.shader.bindings.contains(&Binding::Faults),
                        groups: HashMap::new(),
                    });
                }
            }
        }
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let parameters = gpu.create_buffer(words.len().max(UNIFORM_ALIGNMENT) as u64, usage)?;
        gpu.queue.write_buffer(&parameters, 0, &words);
        Ok(Self {
            can_fault: plan.can_fault(),
            plan,
            workspace_bytes: memory.workspace_bytes,
            setup_bytes: memory.setup_bytes,
            parameters,
            steps,
        })
    }
}
