//! Plans temporaries and scratch by liveness: those never alive together share a buffer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::pool::size_class;
use super::preprocessing;
use super::ranges::Domain;
use crate::ir::{Dim, Role};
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
    /// For each kernel, the place of each operand and of each scratch buffer.
    operands: Vec<Vec<Option<Place>>>,
    scratch: Vec<Vec<Option<Place>>>,
}

/// A temporary or a scratch buffer, with the first and the last kernel that need it.
struct Tenant<'a> {
    bytes: Dim,
    life: (usize, usize),
    place: &'a mut Option<Place>,
}

/// The bytes of each workspace buffer. Tenants go largest first, by their sizes at the top of the
/// range, each into the smallest buffer that is free for all its life.
fn assign(mut tenants: Vec<Tenant>) -> Vec<Dim> {
    tenants.sort_by_key(|tenant| (Reverse(size_class(tenant.bytes.value as u64)), tenant.life));
    // Each with its tenants' lives, by their first kernels.
    let mut buffers: Vec<(Dim, BTreeMap<usize, usize>)> = Vec::new();
    for Tenant { bytes, life: (first, last), place } in tenants {
        let free = buffers.iter().rposition(|(_, lives)| {
            lives.range(..=last).next_back().is_none_or(|(_, end)| *end < first)
        });
        let number = free.unwrap_or_else(|| {
            buffers.push((Dim::ZERO, BTreeMap::new()));
            buffers.len() - 1
        });
        let (most, lives) = &mut buffers[number];
        *most = (*most).max(bytes);
        lives.insert(first, last);
        *place = Some(Place::Workspace(number));
    }
    buffers.into_iter().map(|(bytes, _)| bytes).collect()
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
        let mut lives: Vec<Option<(usize, usize)>> = vec![None; buffers.len()];
        for number in 0..program.kernels.len() {
            for buffer in plan.operands(program, number) {
                lives[*buffer].get_or_insert((number, number)).1 = number;
            }
        }

        let mut scratch: Vec<_> =
            plan.kernels.iter().map(|kernel| vec![None; kernel.scratch_dims.len()]).collect();
        let mut tenants = Vec::new();
        for (id, (place, life)) in buffers.iter_mut().zip(lives).enumerate() {
            if let (true, Some(life)) = (place.is_none(), life) {
                tenants.push(Tenant { bytes: domain.bytes(id), life, place });
            }
        }
        for (number, (places, kernel)) in scratch.iter_mut().zip(&plan.kernels).enumerate() {
            for (place, bytes) in places.iter_mut().zip(&kernel.scratch_dims) {
                tenants.push(Tenant { bytes: *bytes, life: (number, number), place });
            }
        }
        let workspace_bytes = assign(tenants);
        let places = |kernel| plan.operands(program, kernel).map(|id| buffers[*id]).collect();
        let operands = (0..program.kernels.len()).map(places).collect();
        Self { workspace_bytes, preprocessed_bytes, operands, scratch }
    }

    pub fn place(&self, kernel: usize, slot: Slot) -> Place {
        let place = match slot {
            Slot::Scratch(number) => self.scratch[kernel][number],
            Slot::Operand(number) => self.operands[kernel][number],
        };
        place.expect("every buffer that a kernel uses is placed")
    }
}
