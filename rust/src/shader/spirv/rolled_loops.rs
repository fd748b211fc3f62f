//! Keeps the driver from unrolling a loop that has a barrier.
//!
//! Such a loop is a sweep, which fetches a step's operands during the step before. NVIDIA's compiler
//! would write it out eight times, and then move each fetch down to its use.

use spirv::{LoopControl, Op, Word};

use super::module::Module;

pub fn forbid_unrolling(module: &mut Module) {
    // The place and the merge block of each loop round the instruction at hand.
    let mut open: Vec<(usize, Word)> = Vec::new();
    let mut sweeps = Vec::new();
    for (place, instruction) in module.instructions.iter().enumerate() {
        match (instruction.op, &instruction.operands[..]) {
            (Op::LoopMerge, &[merge, ..]) => open.push((place, merge)),
            (Op::Label, &[label]) => open.retain(|(_, merge)| *merge != label),
            (Op::ControlBarrier, _) => sweeps.extend(open.drain(..).map(|(place, _)| place)),
            _ => {}
        }
    }
    for place in sweeps {
        module.instructions[place].operands[2] = LoopControl::DONT_UNROLL.bits();
    }
}
