//! Lets a kernel load fragments from an array of words, which SPIR-V allows and WGSL does not.
//!
//! Threads then write 16 bytes of a tile at once. The WGSL loads from a *view*, an array of halves
//! that nothing writes. Each access to it goes to the words instead, and the view goes.

use spirv::{Op, StorageClass, Word};

use super::module::{Instruction, Module};

pub fn redirect(module: &mut Module) -> Result<(), String> {
    let Some(&view) = module.ids.get("fragment_view") else { return Ok(()) };
    let (words, item) = words(module).ok_or("a view of fragments has no words behind it")?;
    let (pointer, class) = (module.fresh_id(), StorageClass::Workgroup as Word);
    module.declare(Instruction::new(Op::TypePointer, [pointer, class, item]));
    module.instructions.retain_mut(|Instruction { op, operands }| {
        match (*op, &mut operands[..]) {
            (Op::Variable, [_, id, ..]) | (Op::Store, [id, ..]) if *id == view => return false,
            (Op::AccessChain, [ty, _, base, _]) if *base == view => (*ty, *base) = (pointer, words),
            (Op::EntryPoint, _) => {
                // Its variables follow its model, its function and the two words of "main".
                let variables = operands.split_off(4);
                operands.extend(variables.into_iter().filter(|id| *id != view));
            }
            _ => {}
        }
        true
    });
    Ok(())
}

/// The array, and the type of its items.
fn words(module: &Module) -> Option<(Word, Word)> {
    let words = *module.ids.get("shared_u32x4")?;
    let pointer = module.all(Op::Variable).find(|operands| operands[1] == words)?[0];
    let array = module.declared(Op::TypePointer, pointer)?[2];
    Some((words, module.declared(Op::TypeArray, array)?[1]))
}
