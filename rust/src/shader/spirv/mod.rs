//! Compiles WGSL to SPIR-V with naga, mends that, and rewrites it to do what WGSL cannot say.
//!
//! The driver gets the result unchecked, so a pass refuses a module that it would leave invalid.

mod bfloat16;
mod fragment_elements;
mod fragment_view;
mod module;
mod no_contraction;
mod oblong_fragments;
mod repairs;
mod rolled_loops;

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::Shader;
use module::Module;

/// The major and minor version of SPIR-V.
pub type Version = (u8, u8);
/// What Vulkan 1.3 reads.
pub const NEWEST: Version = (1, 6);

/// With `checked`, it clamps indices, bounds loops and zeroes workgroup memory, as wgpu would.
pub fn compile(
    Shader { wgsl, features, .. }: &Shader,
    version: Version,
    checked: bool,
) -> Result<Vec<u32>, String> {
    if features.float16 && features.bfloat16 {
        return Err("a shader cannot use both float16 and bfloat16".to_owned());
    }
    let mut module = Module::parse(&translate(wgsl, version, checked)?)?;
    if features.fragment_elements {
        fragment_elements::inline_stubs(&mut module)?;
    }
    if let Some(shape) = features.oblong_fragments {
        oblong_fragments::reshape(&mut module, shape)?;
    }
    fragment_view::redirect(&mut module)?;
    // Other shaders keep the guard of their WGSL, which rests on no driver's heeding a decoration.
    if features.tensor_cores {
        no_contraction::decorate(&mut module);
        rolled_loops::forbid_unrolling(&mut module);
    }
    if features.bfloat16 {
        bfloat16::retype(&mut module)?;
    }
    repairs::remove_private_strides(&mut module);
    repairs::make_barriers_publish(&mut module);
    Ok(module.assemble())
}

fn translate(wgsl: &str, version: Version, checked: bool) -> Result<Vec<u32>, String> {
    let mut module =
        naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    repairs::separate_workgroup_types(&mut module);
    // naga takes every variable, a loop's counter too, to differ between threads.
    let flags = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(flags, Capabilities::all())
        .validate(&module)
        .map_err(|error| error.emit_to_string(wgsl))?;
    let (policy, zeroing) = if checked {
        (BoundsCheckPolicy::Restrict, spv::ZeroInitializeWorkgroupMemoryMode::Polyfill)
    } else {
        (BoundsCheckPolicy::Unchecked, spv::ZeroInitializeWorkgroupMemoryMode::None)
    };
    let options = spv::Options {
        lang_version: version,
        // The stubs are found by their names.
        flags: spv::WriterFlags::DEBUG,
        capabilities: Some(capabilities(version).collect()),
        bounds_check_policies: BoundsCheckPolicies {
            index: policy,
            buffer: policy,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: zeroing,
        force_loop_bounding: checked,
        emit_int_div_checks: checked,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())
}

/// naga needs most of these only for what a target has. Given the others, it would also use them
/// unasked, so only those that every driver of the version has are here.
fn capabilities(version: Version) -> impl Iterator<Item = spv::Capability> {
    use spv::Capability::{self, *};
    let numbers = [Capability::Shader, Int16, Int64, Float16, Float64, AtomicFloat32AddEXT];
    let subgroups = [
        GroupNonUniform,
        GroupNonUniformVote,
        GroupNonUniformArithmetic,
        GroupNonUniformBallot,
        GroupNonUniformShuffle,
        GroupNonUniformShuffleRelative,
    ];
    let fragments = [CooperativeMatrixKHR, VulkanMemoryModel];
    let dots =
        [DotProduct, DotProductInput4x8BitPacked].into_iter().filter(move |_| version >= NEWEST);
    numbers.into_iter().chain(subgroups).chain(fragments).chain(dots)
}
