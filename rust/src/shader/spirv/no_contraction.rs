//! Keeps the driver from regrouping a sum or a product, at no cost.
//!
//! WGSL must hide such a result behind an integer instruction. SPIR-V has a decoration for it.

use spirv::{Decoration, Op, Word};

use super::module::{Instruction, Module};

pub fn decorate(module: &mut Module) {
    let Some(&hider) = module.ids.get("unregrouped_f32") else { return };
    let mut decorations = Vec::new();
    for instruction in &mut module.instructions {
        if let (Op::FunctionCall, &[ty, result, callee, hidden]) =
            (instruction.op, &instruction.operands[..])
            && callee == hider
        {
            *instruction = Instruction::new(Op::CopyObject, [ty, result, hidden]);
            decorations.push([hidden, Decoration::NoContraction as Word]);
        }
    }
    let first = module.instructions.iter().position(|each| each.op == Op::Decorate);
    let at = first.expect("each binding has a decoration");
    let added = decorations.into_iter().map(|operands| Instruction::new(Op::Decorate, operands));
    module.instructions.splice(at..at, added);
}
