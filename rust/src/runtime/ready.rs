//! A plan as a flat list of compiled dispatches, and its instance at one call's sizes.
//!
//! An instance adds only uniforms, grids and memory sizes. Its uniforms are written once, to a
//! buffer of its own, so calls that are still in the queue keep theirs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::memory::{MemoryPlan, Place};
use super::pipelines::Pipeline;
use super::queue::UNIFORM_ALIGNMENT;
use super::ranges::{Domain, hold};
use super::replay::Recordings;
use super::{Error, Gpu, Runtime};
use crate::ir::{Cell, Tape};
use crate::plan::{Plan, Work};
use crate::shader::Binding;

/// Recent bind groups, by the ids of the pages in them.
pub(super) type BindGroups = Mutex<FxHashMap<Vec<u64>, wgpu::BindGroup>>;

pub(super) struct Ready {
    pub plan: Plan,
    pub steps: Vec<Step>,
    pub preprocessed_bytes: Vec<u64>,
    pub can_fault: bool,
    tape: Tape,
    guards: Vec<Cell>,
    argument_bytes: Vec<Cell>,
    workspace_bytes: Vec<Cell>,
    /// The parameters that are the same in the whole range, if there are any.
    constants: Option<wgpu::Buffer>,
    variables: Uniforms,
}

pub(super) struct Step {
    pub kernel: usize,
    /// Its position among the kernel's dispatches.
    pub dispatch: usize,
    pub pipeline: Arc<Pipeline>,
    /// At the top of the range.
    pub work: Work,
    pub pages: Vec<(Place, usize)>,
    pub takes_scalars: bool,
    pub can_fault: bool,
    pub parameters: std::ops::Range<u64>,
    grid: [Cell; 2],
    /// If its parameters are constants, all instances share its bind groups.
    groups: Option<BindGroups>,
}

/// The contents of a uniform buffer, in which equal lists of parameters appear once.
#[derive(Default)]
struct Uniforms {
    places: HashMap<Vec<Cell>, std::ops::Range<u64>>,
    len: u64,
}

impl Uniforms {
    fn add(&mut self, parameters: Vec<Cell>) -> std::ops::Range<u64> {
        let place = self.places.entry(parameters).or_insert_with_key(|parameters| {
            let start = self.len;
            self.len += (4 * parameters.len()).next_multiple_of(UNIFORM_ALIGNMENT) as u64;
            start..self.len
        });
        place.clone()
    }

    fn upload(&self, gpu: &Gpu, results: &[i64]) -> Result<Option<wgpu::Buffer>, Error> {
        if self.len == 0 {
            return Ok(None);
        }
        let mut words = vec![0; self.len as usize / 4];
        for (parameters, place) in &self.places {
            for (word, cell) in words[place.start as usize / 4..].iter_mut().zip(parameters) {
                *word = cell.read(results) as u32;
            }
        }
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let buffer = gpu.create_buffer(self.len, usage)?;
        gpu.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&words));
        Ok(Some(buffer))
    }
}

impl Ready {
    pub fn new(runtime: &mut Runtime, domain: Domain, plan: Plan) -> Result<Arc<Self>, Error> {
        let (program, memory) = (domain.program, MemoryPlan::new(domain, &plan));
        let shaders: Vec<_> = plan.dispatches().map(|dispatch| &dispatch.shader).collect();
        let mut pipelines = runtime.compile(&shaders)?.into_iter();

        let (mut steps, mut tape) = (Vec::new(), Tape::default());
        let [mut constants, mut variables] = <[Uniforms; 2]>::default();
        for (kernel, planned) in plan.kernels.iter().enumerate() {
            for ((number, dispatch), pipeline) in
                planned.dispatches.iter().enumerate().zip(&mut pipelines)
            {
                let place = |&(slot, page)| (memory.place(kernel, slot), page as usize);
                let (sizes, grid) = (&dispatch.parameter_dims, &dispatch.grid_dims);
                let mut grid = grid.map(|side| tape.add(side));
                if dispatch.first_row.is_some() {
                    // All the bursts of the largest size run. Those past the grid's end do nothing.
                    grid[1] = Cell::Const(1);
                }
                let is_constant = sizes.iter().all(|size| size.formula().is_none());
                for (words, _, work) in dispatch.bursts() {
                    let mut cells: Vec<_> =
                        words.iter().map(|word| Cell::Const((*word).into())).collect();
                    for (cell, size) in cells[1..].iter_mut().zip(sizes) {
                        *cell = size.formula().map_or(*cell, |_| tape.add(*size));
                    }
                    steps.push(Step {
                        kernel,
                        dispatch: number,
                        pipeline: Arc::clone(&pipeline),
                        work,
                        pages: dispatch.pages.iter().map(place).collect(),
                        takes_scalars: dispatch.shader.bindings.contains(&Binding::Scalars),
                        can_fault: dispatch.shader.bindings.contains(&Binding::Faults),
                        parameters: if is_constant { &mut constants } else { &mut variables }
                            .add(cells),
                        grid,
                        groups: is_constant.then(BindGroups::default),
                    });
                }
            }
        }
        Ok(Arc::new(Self {
            steps,
            can_fault: plan.can_fault(),
            guards: domain.guards(&mut tape).expect("it was planned"),
            argument_bytes: program.arguments().map(|(id, _)| tape.add(domain.bytes(id))).collect(),
            workspace_bytes: memory.workspace_bytes.iter().map(|bytes| tape.add(*bytes)).collect(),
            preprocessed_bytes: memory.preprocessed_bytes,
            constants: constants.upload(&runtime.gpu, &[])?,
            variables,
            tape,
            plan,
        }))
    }

    /// `None` if a guard fails at these sizes, which lie in its range.
    pub fn at(self: &Arc<Self>, sizes: &[i64], gpu: &Gpu) -> Result<Option<Instance>, Error> {
        let results = self.tape.evaluate(sizes).filter(|results| hold(&self.guards, results));
        let Some(results) = results else { return Ok(None) };
        let read = |cells: &[Cell]| cells.iter().map(|cell| cell.read(&results) as u64).collect();
        let grid = |step: &Step| step.grid.map(|side| side.read(&results) as u32);
        let variables = self.variables.upload(gpu, &results)?;
        let own_groups = self.steps.iter().filter(|_| variables.is_some());
        Ok(Some(Instance {
            ready: Arc::clone(self),
            grids: self.steps.iter().map(grid).collect(),
            argument_bytes: read(&self.argument_bytes),
            workspace_bytes: read(&self.workspace_bytes),
            groups: own_groups.map(|_| BindGroups::default()).collect(),
            variables,
            recordings: Recordings::default(),
        }))
    }
}

pub(super) struct Instance {
    pub ready: Arc<Ready>,
    /// One for each step.
    pub grids: Vec<[u32; 2]>,
    pub argument_bytes: Vec<u64>,
    pub workspace_bytes: Vec<u64>,
    variables: Option<wgpu::Buffer>,
    groups: Vec<BindGroups>,
    pub recordings: Recordings,
}

impl Instance {
    /// The buffer that holds a step's parameters, and the bind groups that use it.
    pub fn uniforms(&self, step: usize) -> (&wgpu::Buffer, &BindGroups) {
        let (buffer, groups) = match &self.ready.steps[step].groups {
            Some(shared) => (&self.ready.constants, shared),
            None => (&self.variables, &self.groups[step]),
        };
        (buffer.as_ref().expect("every step has parameters"), groups)
    }
}
