//! The shaders that an adapter is probed with, where no program can say what is wanted.
//!
//! Each has one binding, for its result.

use super::{Binding, Features, Shader, prelude, wgsl};
use crate::target::{Defect, Target, TensorCores};

/// The operations in a workgroup of [`speed`].
pub const SPEED_FLOPS: u64 = 256 * 256 * 16 * 2;

/// For 256 workgroups, which try the built-in conversions on every float16. In its one word it sets
/// bit 0 if widening is inexact, and bit 1 if narrowing is.
pub fn halves() -> Shader {
    let called = [
        "decode_f16",
        "encode_f16",
        "unpack_f16",
        "pack_f16_pair",
        "unpack_f16_pair",
        "is_nan_f32",
        "times_sign_f32",
    ];
    let linked = prelude::link(called, &Target::BASELINE, false).into_values();
    shader(
        linked.flat_map(|each| [each.text, "\n\n"]).chain([include_str!("halves.wgsl")]).collect(),
    )
}

/// For one workgroup of `threads`. Its words are all one if the subgroups are full, number their
/// threads as kernels do, and shuffle within the smallest size.
pub fn lanes(threads: u32, target: &Target) -> Shader {
    let (smallest, numbering) =
        (target.subgroup_size.unwrap_or(1), wgsl::numbered_by_subgroup(target));
    let shuffle = if target.defect == Some(Defect::WrongShuffles) {
        "subgroupShuffle"
    } else {
        "subgroupShuffleXor"
    };
    shader(format!(
        "// Counts the threads that take each number. One whose shuffles go astray counts twice.
@group(0) @binding(0) var<storage, read_write> counts: array<atomic<u32>, {threads}>;

@compute @workgroup_size({threads})
fn main(
{numbering}    var is_right = subgroup_size >= {smallest}u;
    for (var mask = 1u; mask < {smallest}u; mask *= 2u) {{
        is_right &= {shuffle}(thread, mask) == (thread ^ mask);
    }}
    if thread < {threads}u {{ atomicAdd(&counts[thread], select(2u, 1u, is_right)); }}
}}"
    ))
}

/// For one workgroup. It writes who holds each element of an accumulator, and then of an A
/// fragment, as floats. A fragment has at most 256 holders, so each is exact in bfloat16 too.
pub fn fragment_layouts(cores: TensorCores, bfloat16: bool) -> Shader {
    let (side, elements) = (cores.fragment, cores.elements_per_lane());
    let set = |element| {
        let holder = format!("f32(lane * {elements}u + {element}u)");
        format!(
            "set_accumulator_element(&accumulator, {element}u, {holder}); \
             set_a_element(&a, {element}u, f16({holder}));\n"
        )
    };
    let wgsl = include_str!("fragment_layouts.wgsl")
        .replace("SET_ELEMENTS", &(0..elements).map(set).collect::<String>())
        .replace("FRAGMENT", &format!("coop_mat{side}x{side}"))
        .replace("SIDE", &format!("{side}u"))
        .replace("LANES", &format!("{}u", cores.subgroup));
    let features = Features {
        subgroups: true,
        tensor_cores: true,
        float16: !bfloat16,
        bfloat16,
        fragment_elements: true,
        ..Features::default()
    };
    Shader { features, workgroup_bytes: 2 * side * side, ..shader(wgsl) }
}

/// For one workgroup, which adds one to its word.
pub fn heartbeat() -> Shader {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> beats: atomic<u32>;
        @compute @workgroup_size(1) fn main() { atomicAdd(&beats, 1u); }";
    shader(wgsl.to_owned())
}

/// For any number of workgroups.
pub fn speed() -> Shader {
    shader(include_str!("speed.wgsl").to_owned())
}

fn shader(wgsl: String) -> Shader {
    Shader { wgsl, bindings: vec![Binding::Storage { writable: true }], ..Shader::default() }
}
