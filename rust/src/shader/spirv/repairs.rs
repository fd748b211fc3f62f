//! Mends the two places where naga's SPIR-V breaks Vulkan's rules.

use std::collections::{HashMap, HashSet};

use spirv::{Capability, Decoration, MemoryAccess, MemorySemantics, Op, StorageClass, Word};

use super::module::{Instruction, Module};

/// Gives each workgroup variable a type of its own, so that no buffer needs a stride on it.
pub fn separate_workgroup_types(module: &mut naga::Module) {
    for (_, variable) in module.global_variables.iter_mut() {
        let inner = module.types[variable.ty].inner.clone();
        let is_array = matches!(inner, naga::TypeInner::Array { .. });
        if is_array && variable.space == naga::AddressSpace::WorkGroup {
            let own = naga::Type { name: Some("workgroup array".to_owned()), inner };
            variable.ty = module.types.insert(own, naga::Span::UNDEFINED);
        }
    }
}

/// Only the types in buffers may have an explicit layout (VUID-StandaloneSpirv-None-10684).
pub fn remove_private_strides(module: &mut Module) {
    let classes = [StorageClass::Uniform, StorageClass::StorageBuffer, StorageClass::PushConstant]
        .map(|class| class as Word);
    let mut in_buffers = HashSet::new();
    // A type is declared after its parts.
    for Instruction { op, operands } in module.instructions.iter().rev() {
        match (op, &operands[..]) {
            (Op::TypePointer, [_, class, ty]) if classes.contains(class) => {
                in_buffers.extend([*ty])
            }
            (Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray, [id, parts @ ..])
                if in_buffers.contains(id) =>
            {
                in_buffers.extend(parts);
            }
            _ => {}
        }
    }
    module.instructions.retain(|each| match (each.op, &each.operands[..]) {
        (Op::Decorate, [ty, kind, _]) if *kind == Decoration::ArrayStride as Word => {
            in_buffers.contains(ty)
        }
        (Op::MemberDecorate, [ty, ..]) => in_buffers.contains(ty),
        _ => true,
    });
}

/// Cooperative matrices bring Vulkan's memory model. There a barrier orders only the accesses that
/// are marked as shared, and only if it says that it makes them available and visible.
pub fn make_barriers_publish(module: &mut Module) {
    if !module.has(Capability::VulkanMemoryModel) {
        return;
    }
    // That is the scope of naga's atomics on buffers.
    module.require(Capability::VulkanMemoryModelDeviceScope);
    let ordered = publish_at_barriers(module);
    let classes = [
        (StorageClass::Workgroup, MemorySemantics::WORKGROUP_MEMORY),
        (StorageClass::StorageBuffer, MemorySemantics::UNIFORM_MEMORY),
    ];
    for (class, _) in classes.into_iter().filter(|(_, memory)| ordered.contains(*memory)) {
        mark_as_shared(module, class);
    }
}

/// Returns the kinds of memory that some barrier orders.
fn publish_at_barriers(module: &mut Module) -> MemorySemantics {
    let wanted: HashSet<Word> = module.all(Op::ControlBarrier).map(|each| each[2]).collect();
    let constants = module.all(Op::Constant).filter(|constant| wanted.contains(&constant[1]));
    let constants: Vec<_> = constants.map(|each| (each[0], each[1], each[2])).collect();
    let (mut replacements, mut ordered) = (HashMap::new(), MemorySemantics::empty());
    for (ty, id, bits) in constants {
        let mut semantics = MemorySemantics::from_bits_retain(bits);
        // Vulkan has no subgroup memory. A subgroup's lanes share data through the workgroup's.
        if semantics.contains(MemorySemantics::SUBGROUP_MEMORY) {
            semantics.remove(MemorySemantics::SUBGROUP_MEMORY);
            semantics.insert(MemorySemantics::WORKGROUP_MEMORY);
        }
        semantics.insert(MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE);
        ordered.insert(semantics);
        let replacement = module.fresh_id();
        module.declare(Instruction::new(Op::Constant, [ty, replacement, semantics.bits()]));
        replacements.insert(id, replacement);
    }
    for barrier in module.instructions.iter_mut().filter(|each| each.op == Op::ControlBarrier) {
        barrier.operands[2] = replacements[&barrier.operands[2]];
    }
    ordered
}

fn mark_as_shared(module: &mut Module, class: StorageClass) {
    let types = module.all(Op::TypePointer).filter(|operands| operands[1] == class as Word);
    let types: HashSet<Word> = types.map(|operands| operands[0]).collect();
    let mut pointers = HashSet::new();
    for Instruction { op, operands } in &mut module.instructions {
        // The places of its pointer and of its optional memory operand.
        let (pointer, access) = match op {
            Op::Variable | Op::AccessChain | Op::FunctionParameter => {
                pointers.extend(types.contains(&operands[0]).then_some(operands[1]));
                continue;
            }
            Op::Load => (2, 3),
            Op::Store => (0, 2),
            Op::CooperativeMatrixLoadKHR => (2, 5),
            Op::CooperativeMatrixStoreKHR => (0, 4),
            _ => continue,
        };
        if pointers.contains(&operands[pointer]) {
            operands.resize(operands.len().max(access + 1), 0);
            operands[access] |= MemoryAccess::NON_PRIVATE_POINTER.bits();
        }
    }
}
