//! Turns a module's float16 type into bfloat16, which has the same size and no arithmetic.

use std::collections::HashSet;

use spirv::{Capability, FPEncoding, Op, Word};

use super::module::{Instruction, Module};

pub fn retype(module: &mut Module) -> Result<(), String> {
    let is_half = |each: &Instruction| each.op == Op::TypeFloat && each.operands[1] == 16;
    let Some(at) = module.instructions.iter().position(is_half) else { return Ok(()) };
    module.instructions[at].operands.push(FPEncoding::BFloat16KHR as Word);
    // Some earlier instructions start with a literal, which could pass for the type's id.
    refuse_arithmetic(&module.instructions[at + 1..], module.instructions[at].operands[0])?;
    module.require(Capability::BFloat16TypeKHR);
    if module.has(Capability::CooperativeMatrixKHR) {
        module.require(Capability::BFloat16CooperativeMatrixKHR);
    }
    module.require_extension("SPV_KHR_bfloat16");
    Ok(())
}

/// A bfloat16 may only be moved or converted, and a constant's bits would mean another number.
fn refuse_arithmetic(instructions: &[Instruction], scalar: Word) -> Result<(), String> {
    let (mut types, mut values) = (HashSet::from([scalar]), HashSet::new());
    for Instruction { op, operands } in instructions {
        let is_allowed = match (op, &operands[..]) {
            (Op::TypeVector | Op::TypeCooperativeMatrixKHR, [id, component, ..]) => {
                types.extend(types.contains(component).then_some(*id));
                true
            }
            (_, [ty, id, rest @ ..]) if types.contains(ty) => {
                values.insert(*id);
                moves(*op) || (*op == Op::Constant && rest == [0])
            }
            (_, [_, _, argument, ..]) if computes_other_type(*op) => !values.contains(argument),
            _ => true,
        };
        if !is_allowed {
            return Err(format!("Op{op:?} is not defined for bfloat16"));
        }
    }
    Ok(())
}

fn moves(op: Op) -> bool {
    use Op::*;
    matches!(op, ConstantNull | ConstantComposite | Function | FunctionParameter | FunctionCall)
        || matches!(op, Load | CooperativeMatrixLoadKHR | Phi | Select | Bitcast | FConvert)
        || matches!(op, CompositeConstruct | CompositeExtract | VectorExtractDynamic)
        || matches!(op, VectorShuffle)
}

/// The comparisons of floats, and their conversions to integers.
fn computes_other_type(op: Op) -> bool {
    (Op::FOrdEqual..=Op::FUnordGreaterThanEqual).contains(&op)
        || matches!(op, Op::ConvertFToS | Op::ConvertFToU)
}
