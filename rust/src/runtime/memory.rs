//! Plans temporaries and scratch by liveness: those never alive together share a buffer.

use super::pool::size_class;
use super::preprocessing;
use super::ranges::Domain;
use crate::ir::{Dim, Program, Role};
use crate::plan::Plan;
use crate::problem::Slot;

/// Where a dispatch finds a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The call's argument with this number.
    Argument(usize),
    /// The workspace buffer with this number.
    Workspace(usize),
    /// The result of weight preprocessing with this number.
    Preprocessed(usize),
}

#[derive(Debug)]
pub struct MemoryPlan {
    /// Each is the most that its tenants need in a call.
    pub workspace_bytes: Vec<Dim>,
    pub preprocessed_bytes: Vec<u64>,
    buffers: Vec<Option<Place>>,
    /// For each kernel, the place of each scratch buffer.
    scratch: Vec<Vec<Place>>,
}

#[derive(Default)]
struct Workspace {
    /// Tenants are placed by their sizes at the top of the range.
    bytes: Vec<Dim>,
    free: Vec<usize>,
}

impl Workspace {
    /// The smallest free buffer that fits, else the largest free one grown to fit, else a new one.
    fn take(&mut self, bytes: Dim) -> Place {
        let wanted = size_class(bytes.value as u64);
        let best = (0..self.free.len()).min_by_key(|position| {
            let size = size_class(self.bytes[self.free[*position]].value as u64);
            (size < wanted, size.abs_diff(wanted))
        });
        let number = best.map_or(self.bytes.len(), |position| self.free.remove(position));
        self.bytes.resize(self.bytes.len().max(number + 1), Dim::ZERO);
        self.bytes[number] = self.bytes[number].max(bytes);
        Place::Workspace(number)
    }

    fn release(&mut self, place: Place) {
        if let Place::Workspace(number) = place {
            self.free.push(number);
        }
    }
}

impl MemoryPlan {
    pub fn new(domain: Domain, plan: &Plan) -> Self {
        let program = domain.program;
        let mut arguments = (0..).map(Place::Argument);
        let place = |role| if role == Role::Temporary { None } else { arguments.next() };
        let mut buffers: Vec<Option<Place>> =
            program.buffers.iter().map(|b| b.role).map(place).collect();
        let kept = preprocessing::results_of(program);
        kept.iter()
            .enumerate()
            .for_each(|(number, id)| buffers[*id] = Some(Place::Preprocessed(number)));
        let preprocessed_bytes = kept.iter().map(|id| plan.buffer_bytes[*id]).collect();
        let mut last_use = vec![0; buffers.len()];
        for (number, kernel) in program.kernels.iter().enumerate() {
            kernel.operands.iter().for_each(|buffer| last_use[*buffer] = number);
        }

        let (mut workspace, mut scratch) = (Workspace::default(), Vec::new());
        for (number, (kernel, planned)) in program.kernels.iter().zip(&plan.kernels).enumerate() {
            for &buffer in &kernel.operands {
                buffers[buffer].get_or_insert_with(|| workspace.take(domain.bytes(buffer)));
            }
            let own: Vec<Place> =
                planned.scratch_dims.iter().map(|bytes| workspace.take(*bytes)).collect();
            let finished = kernel.operands.iter().filter(|buffer| last_use[**buffer] == number);
            finished
                .filter_map(|buffer| buffers[*buffer])
                .chain(own.iter().copied())
                .for_each(|p| workspace.release(p));
            scratch.push(own);
        }
        Self { workspace_bytes: workspace.bytes, preprocessed_bytes, buffers, scratch }
    }

    pub fn place(&self, program: &Program, kernel: usize, slot: Slot) -> Place {
        match slot {
            Slot::Scratch(number) => self.scratch[kernel][number],
            Slot::Operand(number) => self.buffers[program.kernels[kernel].operands[number]]
                .expect("every operand is placed"),
        }
    }
}
