//! A plan, and the walk that takes each kernel through its steps.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use super::{Config, Dispatch, Error, dispatch, fourier, paging, routine, sorting, split_k};
use crate::ir::{
    Body, Dim, Family, Kernel, Precision, Program, Routine, Size, Type, Value, ValueId,
};
use crate::problem::{LARGE, Operand, PACKED, Problem, Slot, WIDTH};
use crate::shader::Binding;
use crate::target::Target;

/// The most elements in a buffer or points on an axis: shaders index with 32 bits.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64;

/// Cutting a problem into more parts than this for paging suggests cutting its inner axis instead.
const FEW_PARTS: usize = 256;
/// For all the problems of a kernel, so that planning ends within seconds whatever the sizes.
const MOST_PARTS: usize = 1 << 14;

/// Everything needed to run a program at one set of sizes.
#[derive(Debug)]
pub struct Plan {
    /// The size of each of the program's buffers.
    pub buffer_bytes: Vec<u64>,
    /// One for each of the program's kernels. Equal kernels share theirs.
    pub kernels: Vec<Arc<KernelPlan>>,
}

#[derive(Debug, Default)]
pub struct KernelPlan {
    /// The bytes of each scratch buffer.
    pub scratch_dims: Vec<Dim>,
    pub dispatches: Vec<Dispatch>,
    /// The configs besides the usual one, if the kernel is large enough for them to be worth timing.
    pub candidates: Vec<Config>,
    /// Whether it is the same at all sizes of its program.
    pub is_fixed: bool,
    /// Whether its work depends on a mask in memory, so that a timing on zeros would mislead.
    pub loads_its_mask: bool,
    /// Whether its last dispatch also does the work of the next kernel, which then has none.
    pub runs_next: bool,
    /// What its last dispatch runs, if that is a reduction and the kernel has one body.
    pub(super) last_reduction: Option<Problem>,
}

impl Plan {
    pub fn new(
        program: &Program,
        symbols: &[i64],
        target: &Target,
        config: &Config,
    ) -> Result<Self, Error> {
        let symbol = |(id, value): (usize, &i64)| Dim::symbol(id, *value);
        let symbols: Vec<Dim> = symbols.iter().enumerate().map(symbol).collect();
        Self::over(program, &symbols, target, config)
    }

    /// A plan for symbols that may be [`Dim::ranging`]. Its shaders are then right for all their
    /// values, given parameters and grids from each dispatch's dims, and fastest for the largest.
    pub fn over(
        program: &Program,
        symbols: &[Dim],
        target: &Target,
        config: &Config,
    ) -> Result<Self, Error> {
        Self::of_some(program, |_| true, symbols, target, config)
    }

    /// Likewise, but with no dispatches for the kernels that are not `wanted`.
    pub(crate) fn of_some(
        program: &Program,
        wanted: impl Fn(&Kernel) -> bool,
        symbols: &[Dim],
        target: &Target,
        config: &Config,
    ) -> Result<Self, Error> {
        let mut lens = Vec::with_capacity(program.buffers.len());
        for buffer in &program.buffers {
            lens.push(count(buffer.len.over(symbols), || format!("Tensor {}", buffer.name))?);
        }
        let planner = Planner { symbols, target, config: *config, parts_left: Cell::default() };
        let mut seen: HashMap<(_, Vec<Operand>), Arc<KernelPlan>> = HashMap::new();
        let mut kernels = Vec::with_capacity(program.kernels.len());
        for kernel in &program.kernels {
            let operand = |(position, &buffer): (usize, &usize)| Operand {
                slot: Slot::Operand(position),
                dtype: program.buffers[buffer].dtype,
                len: lens[buffer],
            };
            let key = (
                (&kernel.bodies, &kernel.routine),
                kernel.operands.iter().enumerate().map(operand).collect(),
            );
            let plan = match seen.get(&key) {
                Some(plan) => Arc::clone(plan),
                None if wanted(kernel) => Arc::new(planner.kernel(kernel, key.1.clone())?),
                None => Arc::default(),
            };
            kernels.push(Arc::clone(seen.entry(key).or_insert(plan)));
        }
        let sizes = program.buffers.iter().zip(lens);
        let buffer_bytes =
            sizes.map(|(buffer, len)| len.value as u64 * buffer.dtype.bytes()).collect();
        Ok(Self { buffer_bytes, kernels })
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.kernels.iter().flat_map(|kernel| &kernel.dispatches)
    }

    /// Whether a shader can report a bad index or divisor.
    pub fn can_fault(&self) -> bool {
        self.dispatches().any(|dispatch| dispatch.shader.bindings.contains(&Binding::Faults))
    }
}

/// A number of elements or points that a shader can index.
fn count(dim: Option<Dim>, what: impl Fn() -> String) -> Result<Dim, Error> {
    match dim {
        Some(dim) if dim.value > MAX_ELEMENTS => {
            Err(Error::TooLarge { what: what(), elements: dim.value })
        }
        Some(dim) if dim.value >= 0 => Ok(dim),
        _ => Err(Error::BadSize(what())),
    }
}

struct Planner<'a> {
    symbols: &'a [Dim],
    target: &'a Target,
    config: Config,
    parts_left: Cell<usize>,
}

impl Planner<'_> {
    fn kernel(&self, kernel: &Kernel, operands: Vec<Operand>) -> Result<KernelPlan, Error> {
        let what = || format!("Kernel {}", kernel.name);
        let (mut scratch, mut stages) = (Vec::new(), Vec::<Vec<_>>::new());
        let (mut plan, mut most_points) = (KernelPlan::default(), 0);
        plan.is_fixed = operands.iter().all(|operand| operand.len.is_fixed());
        if let Some(Routine { name, attributes }) = &kernel.routine {
            let [batch, columns, rows, steps] =
                attributes.each_ref().map(|size| count(size.over(self.symbols), what));
            let sizes = [batch?, columns?, rows?, steps?];
            plan.is_fixed &= sizes.iter().all(|size| size.is_fixed());
            plan.dispatches.extend(routine::emit(
                *name,
                sizes,
                &operands,
                self.target,
                &kernel.name,
            )?);
        }
        self.parts_left.set(MOST_PARTS);
        let points_of = |body: &Body<Size>| {
            let lens = body.axes.iter().filter_map(|axis| axis.over(self.symbols));
            lens.map(|len| len.value as f64).product::<f64>().max(1.0)
        };
        let all_points: f64 = kernel.bodies.iter().map(points_of).sum();
        for body in &kernel.bodies {
            body.convert(&mut |size| {
                plan.is_fixed &= size.over(self.symbols).is_some_and(|dim| dim.is_fixed());
            });
            // Earlier scratch is listed too, so that no two bodies give a buffer the same number.
            let problem = Problem::new(self.sized(body, what)?, [&operands[..], &scratch].concat());
            let problem = Problem { share: points_of(body) / all_points, ..problem };
            if count(Some(problem.rows()), what)?.value == 0 || problem.stores.is_empty() {
                continue;
            }
            if !self.target.float64 && problem.types().contains(&Type::F64) {
                return Err(Error::NoFloat64(kernel.name.clone()));
            }
            let is_loaded = |id: &ValueId| !problem.loads_behind(*id).is_empty();
            plan.loads_its_mask |= problem.mask.values().iter().any(is_loaded);
            let points = problem.points().value;
            let has_passes = matches!(problem.family, Family::Sort | Family::Fourier);
            if problem.is_large() && points > most_points && !has_passes {
                plan.candidates = Config::candidates(&problem, self.target).split_off(1);
                most_points = points;
            }
            let problems = self.parts(problem, self.config, &mut scratch);
            let problems = problems.ok_or_else(|| Error::TooManyBindings(kernel.name.clone()))?;
            stages.resize(stages.len().max(problems.len()), Vec::new());
            for (stage, problem) in stages.iter_mut().zip(problems) {
                count(Some(problem.rows()), what)?;
                let schedule = self.config.schedule(&problem, self.target);
                stage.push((problem, schedule));
            }
        }
        for operand in scratch {
            count(Some(operand.len), what)?;
            plan.scratch_dims.push(operand.len * Dim::fixed(operand.dtype.bytes() as i64));
        }
        plan.dispatches.extend(stages.iter().flat_map(|it| dispatch::emit_all(it, self.target)));
        let last = stages.pop().filter(|_| kernel.bodies.len() == 1);
        let last = last.and_then(|mut parts| Some(parts.pop()?.0));
        plan.last_reduction = last.filter(|problem| problem.family == Family::Reduce);
        Ok(plan)
    }

    fn sized(
        &self,
        body: &Body<Size>,
        what: impl Fn() -> String + Copy,
    ) -> Result<Body<Dim>, Error> {
        let mut points = Dim::ONE;
        for axis in &body.axes {
            points = points * count(axis.over(self.symbols), what)?;
        }
        let is_half = |value: &Value<Size>| matches!(value, Value::Contract(it) if it.precision != Precision::Exact);
        let (widest, mut failure) =
            (if body.values.iter().any(is_half) { PACKED } else { WIDTH }, None);
        let body = body.convert(&mut |size| {
            let dim = size.over(self.symbols);
            let magnitude = dim.map(|dim| Dim::fixed(dim.value.saturating_abs()));
            failure = failure.take().or(count(magnitude, what).err());
            let dim = dim.unwrap_or(Dim::ZERO);
            // Vector accesses are worth a second shader only for a large kernel.
            if points.value >= LARGE { dim.assume_factor(WIDTH).assume_factor(widest) } else { dim }
        });
        failure.map_or(Ok(body), Err)
    }

    /// Problems of one dispatch each that, in order, do the work of `problem`.
    fn parts(
        &self,
        problem: Problem,
        config: Config,
        scratch: &mut Vec<Operand>,
    ) -> Option<Vec<Problem>> {
        if problem.family == Family::Sort {
            return self.sorted(&problem, config, scratch);
        }
        if problem.family == Family::Fourier {
            let passes = fourier::expand(&problem, self.target, scratch).into_iter();
            let parts: Option<Vec<_>> = passes.map(|it| self.fit(it, self.most_parts())).collect();
            return Some(parts?.concat());
        }
        let segment_len = config.segment_len(&problem, self.target);
        if let Some(len) = segment_len {
            if let Some(parts) = self.segmented(&problem, len, scratch) {
                return Some(parts);
            }
        } else if let Some(parts) = self.fit(problem.clone(), FEW_PARTS) {
            return Some(parts);
        }
        // One row reaches too many pages, so try ever shorter segments of it.
        let mut len = segment_len.unwrap_or(problem.row_len()).value;
        while problem.inner.is_some() && problem.segments.is_none() && len > 1 {
            len = (len as u64).next_power_of_two().div_ceil(8) as i64;
            if let Some(parts) = self.segmented(&problem, Dim::fixed(len), scratch) {
                return Some(parts);
            }
        }
        self.fit(problem, self.most_parts())
    }

    fn sorted(
        &self,
        sort: &Problem,
        config: Config,
        scratch: &mut Vec<Operand>,
    ) -> Option<Vec<Problem>> {
        let parts_left = self.parts_left.get();
        sorting::WAYS.into_iter().find_map(|way| {
            self.parts_left.set(parts_left);
            let (mut parts, mut grown) = (Vec::new(), scratch.clone());
            for pass in way(sort, self.target, &mut grown)? {
                parts.extend(match pass.family {
                    _ if pass.points().value == 0 => Vec::new(),
                    Family::Sort => self.fit(pass, self.most_parts())?,
                    _ => self.parts(pass, config, &mut grown)?,
                });
            }
            *scratch = grown;
            Some(parts)
        })
    }

    fn fit(&self, problem: Problem, most_parts: usize) -> Option<Vec<Problem>> {
        // A long body takes as much planning as several short ones.
        let (left, weight) = (self.parts_left.get(), problem.values.len().div_ceil(32).max(1));
        let parts = paging::fit(problem, self.target, most_parts.min(left / weight))?;
        self.parts_left.set(left.saturating_sub(weight * parts.len()));
        Some(parts)
    }

    /// A plan for a range of sizes goes into a file, where every part takes room.
    fn most_parts(&self) -> usize {
        if self.symbols.iter().any(|dim| dim.formula().is_some()) { FEW_PARTS } else { MOST_PARTS }
    }

    fn segmented(
        &self,
        problem: &Problem,
        len: Dim,
        scratch: &mut Vec<Operand>,
    ) -> Option<Vec<Problem>> {
        let (mut parts, mut grown) = (Vec::new(), scratch.clone());
        for step in split_k::split(problem, len, &mut grown) {
            // A merge is itself a shorter reduction, and may be split again.
            let is_merge = step.segments.is_none() && step.inner.is_some();
            parts.extend(if is_merge && step.row_len().value < problem.row_len().value {
                self.parts(step, self.config.for_merges(), &mut grown)?
            } else {
                self.fit(step, self.most_parts())?
            });
        }
        *scratch = grown;
        Some(parts)
    }
}
