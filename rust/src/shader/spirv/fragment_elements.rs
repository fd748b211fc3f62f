//! Lets a kernel name the elements of a fragment, which SPIR-V allows and WGSL does not.
//!
//! The WGSL calls stubs, which take a pointer to a fragment and the number of one of this lane's
//! elements. Each call becomes an access chain with a load or a store, and the stubs go. The
//! fragment must be a whole variable, since naga cannot pass a pointer into an array.

use std::collections::HashMap;

use spirv::{Op, StorageClass, Word};

use super::module::{Instruction, Module};

const STUBS: [&str; 3] = ["accumulator_element", "set_accumulator_element", "set_a_element"];

pub fn inline_stubs(module: &mut Module) -> Result<(), String> {
    let mut element_pointers = HashMap::new();
    for name in STUBS {
        let Some(&stub) = module.ids.get(name) else { continue };
        let element = element_type(module, stub).ok_or(format!("{name} has a wrong signature"))?;
        let (pointer, class) = (module.fresh_id(), StorageClass::Function as Word);
        module.declare(Instruction::new(Op::TypePointer, [pointer, class, element]));
        element_pointers.insert(stub, pointer);
    }
    let mut is_in_stub = false;
    for instruction in std::mem::take(&mut module.instructions) {
        match (instruction.op, &instruction.operands[..]) {
            (Op::Function, [_, id, ..]) if element_pointers.contains_key(id) => is_in_stub = true,
            (op, _) if is_in_stub => is_in_stub = op != Op::FunctionEnd,
            (Op::FunctionCall, &[ty, result, callee, fragment, number, ref value @ ..])
                if element_pointers.contains_key(&callee) =>
            {
                let element = module.fresh_id();
                let chain = [element_pointers[&callee], element, fragment, number];
                let access = match value {
                    [value] => Instruction::new(Op::Store, [element, *value]),
                    _ => Instruction::new(Op::Load, [ty, result, element]),
                };
                module.instructions.extend([Instruction::new(Op::AccessChain, chain), access]);
            }
            _ => module.instructions.push(instruction),
        }
    }
    Ok(())
}

/// That of the stub's fragment, if the stub either returns one such element or takes one.
fn element_type(module: &Module, stub: Word) -> Option<Word> {
    let declared = |op, id| module.declared(op, id);
    let signature = module.all(Op::Function).find(|operands| operands[1] == stub)?[3];
    let &[_, returned, pointer, number, ref value @ ..] = declared(Op::TypeFunction, signature)?
    else {
        return None;
    };
    declared(Op::TypeInt, number)?;
    let fragment = declared(Op::TypePointer, pointer)?[2];
    let element = declared(Op::TypeCooperativeMatrixKHR, fragment)?[1];
    let is_getter = value.is_empty() && returned == element;
    let is_setter = value == [element] && declared(Op::TypeVoid, returned).is_some();
    (is_getter || is_setter).then_some(element)
}
