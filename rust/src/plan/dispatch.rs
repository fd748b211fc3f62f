//! Makes one dispatch of one problem, or of several that are fused horizontally: each then gets a range
//! of the workgroups.

use std::mem::discriminant;

use super::{MAX_ELEMENTS, Work, uniforms};
use crate::access::{Buffers, Evaluator};
use crate::ir::Dim;
use crate::kernels::AnySchedule;
use crate::problem::{Problem, Slot};
use crate::shader::{Binding, Builder, Shader, Val};
use crate::target::Target;
use crate::tile::Workgroup;

/// The most workgroups along one dimension of a grid.
pub(super) const GRID_LIMIT: u32 = 65_535;

#[derive(Clone, Debug)]
pub struct Dispatch {
    /// The schedule, for people.
    pub schedule: String,
    pub shader: Shader,
    /// The slot and page behind each of the shader's [`Binding::Storage`] bindings.
    pub pages: Vec<(Slot, u32)>,
    /// The contents of [`Binding::Parameters`].
    pub parameters: Vec<u32>,
    pub grid: [u32; 2],
    /// The sizes behind each parameter but the first.
    pub parameter_dims: Vec<Dim>,
    /// The sizes behind the grid.
    pub grid_dims: [Dim; 2],
    pub work: Work,
    /// If it is long: the parameter that numbers the grid's first row, so that each can run alone.
    pub first_row: Option<usize>,
    /// Whether each row needs the results of those before it, and so must run alone.
    pub is_ordered: bool,
}

impl Dispatch {
    /// For a shader with the `sizes` that its parameters hold.
    pub(super) fn new(
        schedule: String,
        (shader, sizes): (Shader, Vec<Dim>),
        pages: Vec<(Slot, u32)>,
        grid: [Dim; 2],
        work: Work,
    ) -> Self {
        Self {
            schedule,
            shader,
            pages,
            parameters: [0].into_iter().chain(sizes.iter().map(|dim| dim.value as u32)).collect(),
            grid: grid.map(|side| side.value as u32),
            first_row: sizes.iter().position(|dim| *dim == first_row()).map(|at| at + 1),
            is_ordered: false,
            parameter_dims: sizes,
            grid_dims: grid,
            work,
        }
    }

    /// The parameters, grid and work of each part that may be submitted on its own.
    pub fn bursts(&self) -> Vec<(Vec<u32>, [u32; 2], Work)> {
        let Some(position) = self.first_row else {
            return vec![(self.parameters.clone(), self.grid, self.work)];
        };
        let [width, height] = self.grid;
        let burst = |row| {
            let mut parameters = self.parameters.clone();
            parameters[position] = row;
            (parameters, [width, 1], self.work.divided(height.into()))
        };
        (0..height).map(burst).collect()
    }
}

/// Dispatches for independent problems: one if it can hold them all, and else those of each half.
pub fn emit_all(parts: &[(Problem, AnySchedule)], target: &Target) -> Vec<Dispatch> {
    let whole = if parts.len() > 1 { emit_fused(parts, target) } else { Some(emit(parts, target)) };
    let halves = parts.chunks(parts.len().div_ceil(2));
    whole.map_or_else(|| halves.flat_map(|it| emit_all(it, target)).collect(), |one| vec![one])
}

/// Each schedule can launch its problem, and all with the same number of threads.
fn emit(parts: &[(Problem, AnySchedule)], target: &Target) -> Dispatch {
    let rewritten = parts.iter().map(|(problem, schedule)| {
        let (launch, problem) =
            (schedule.launch(problem, target).expect("it was chosen"), schedule.rewrite(problem));
        (launch.grid.workgroups(&problem), launch, problem, schedule)
    });
    let rewritten: Vec<_> = rewritten.collect();
    let could_hang =
        || rewritten.iter().any(|(.., problem, _)| uniforms::has_long_expression(problem));
    let b = &Builder::new(target, target.inlines_uniforms || target.walks_uniforms && could_hang());
    let (buffers, work) = (Buffers::default(), Work::of(parts.iter().map(|part| &part.0), target));

    let workgroups = rewritten.iter().fold(Dim::ZERO, |all, part| all + part.0);
    let (grid, group) = lay_out_grid(b, workgroups, work);
    let mut first = Dim::ZERO;
    for (count, launch, problem, schedule) in &rewritten {
        let number = (group - b.size(first)).bind("group");
        b.when(if parts.len() > 1 { number.below(b.size(*count)) } else { b.bool(true) }, || {
            let evaluator = Evaluator::new(b, problem, &buffers);
            b.reusing_shared(|| schedule.emit(&Workgroup::new(&evaluator, *launch, number)));
        });
        first = first + *count;
    }

    let lead = lead(parts);
    let schedule = if parts.len() > 1 {
        format!("{lead}, {} fused horizontally", parts.len())
    } else {
        lead.to_string()
    };
    let pages = buffers.define(b);
    let (shader, sizes) = b.finish(&schedule, rewritten[0].1.threads);
    debug_assert!(
        parts.len() > 1 || shader.workgroup_bytes <= target.workgroup_bytes,
        "{schedule}"
    );
    Dispatch::new(schedule, (shader, sizes), pages, grid, work)
}

/// One dispatch for several independent problems, if their workgroups are alike and the limits allow.
fn emit_fused(parts: &[(Problem, AnySchedule)], target: &Target) -> Option<Dispatch> {
    let lead = lead(parts);
    let threads = parts
        .iter()
        .find(|part| part.1 == lead)
        .and_then(|part| lead.launch(&part.0, target))?
        .threads;
    let (mut alike, mut workgroups) = (Vec::new(), 0);
    for (problem, schedule) in parts {
        let schedule = schedule
            .with_threads(threads)
            .or(Some(*schedule).filter(|it| discriminant(it) == discriminant(&lead)))?;
        let launch = schedule.launch(problem, target).filter(|launch| launch.threads == threads)?;
        workgroups += launch.grid.workgroups(&schedule.rewrite(problem)).value;
        alike.push((problem.clone(), schedule));
    }
    let dispatch = (workgroups <= MAX_ELEMENTS).then(|| emit(&alike, target))?;
    let Shader { bindings, features, workgroup_bytes, .. } = &dispatch.shader;
    let faults = usize::from(bindings.contains(&Binding::Faults) && !target.detects_overruns);
    let fits = dispatch.pages.len() + faults <= target.bindings
        && *workgroup_bytes <= target.workgroup_bytes
        && !(features.float16 && features.bfloat16);
    fits.then_some(dispatch)
}

/// The schedule that the others follow: the first that needs its own number of threads.
fn lead(parts: &[(Problem, AnySchedule)]) -> AnySchedule {
    parts
        .iter()
        .map(|part| part.1)
        .find(|each| each.with_threads(1).is_none())
        .unwrap_or(parts[0].1)
}

pub(super) fn first_row() -> Dim {
    Dim::dynamic(0, "first row", 1)
}

/// The grid for so many workgroups, and each one's number. Any left over return at once.
fn lay_out_grid(b: &Builder, workgroups: Dim, work: Work) -> ([Dim; 2], Val<'_>) {
    let bursts = work.worst_cost().div_ceil(b.target.longest_work) as i64;
    let bursts = bursts.min(workgroups.value).clamp(1, GRID_LIMIT.into());
    let height = workgroups.div_ceil(GRID_LIMIT).max(Dim::fixed(bursts));
    let width = (workgroups + height - Dim::ONE).div_floor(height).unwrap_or(Dim::ONE);
    let [column, row] = [0, 1].map(|side| b.workgroup().part(side));
    if height.is(1) {
        return ([width, height], column);
    }
    let row = if bursts > 1 { row + b.size(first_row()) } else { row };
    let group = (row * b.size(width) + column).bind("group");
    b.when(b.size(workgroups).at_most(group), || b.leave(None));
    ([width, height], group)
}
