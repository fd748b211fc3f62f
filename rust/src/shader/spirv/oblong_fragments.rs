//! Gives cooperative matrices sides of unequal length, which SPIR-V allows and WGSL does not.

use spirv::{CooperativeMatrixUse as Use, Op, Word};

use super::module::{Instruction, Module};
use crate::shader::Role;

/// Each matrix type gets the sides that its role has in a product of this M, N and K.
pub fn reshape(module: &mut Module, shape: [u32; 3]) -> Result<(), String> {
    let types: Vec<Word> = module.all(Op::TypeCooperativeMatrixKHR).map(|each| each[0]).collect();
    for id in types {
        let is_it =
            |it: &Instruction| it.op == Op::TypeCooperativeMatrixKHR && it.operands[0] == id;
        let at = module.instructions.iter().position(is_it).expect("it was just listed");
        let (integer, role) = role(module, module.instructions[at].operands[5])
            .ok_or("a cooperative matrix has no known use")?;
        let lens = role.sides(shape).map(|len| [integer, module.fresh_id(), len]);
        module.instructions[at].operands[3..5].copy_from_slice(&lens.map(|constant| constant[1]));
        module.instructions.splice(at..at, lens.map(|each| Instruction::new(Op::Constant, each)));
    }
    Ok(())
}

/// The type of the constant that gives a matrix's use, and that use.
fn role(module: &Module, constant: Word) -> Option<(Word, Role)> {
    let declared = module.all(Op::Constant).find(|operands| operands[1] == constant)?;
    let role = match Use::from_u32(declared[2])? {
        Use::MatrixAKHR => Role::A,
        Use::MatrixBKHR => Role::B,
        Use::MatrixAccumulatorKHR => Role::Accumulator,
    };
    Some((declared[0], role))
}
