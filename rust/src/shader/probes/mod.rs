//! The shaders that an adapter is probed with, where no program can say what is wanted.
//!
//! Each has one binding, for its result.

use super::{Binding, Shader, prelude, wgsl};
use crate::target::{Defect, Target};

/// The operations in a workgroup of [`speed`].
pub const SPEED_FLOPS: u64 = 256 * 256 * 16 * 2;

/// For 256 workgroups, which try the built-in conversions on every float16. In its one word it sets
/// bit 0 if widening is inexact, and bit 1 if narrowing is.
pub fn halves() -> Shader {
    let called =
        ["decode_f16", "encode_f16", "unpack_f16", "pack_f16", "is_nan_f32", "times_sign_f32"];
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

/// For any number of workgroups.
pub fn speed() -> Shader {
    shader(include_str!("speed.wgsl").to_owned())
}

fn shader(wgsl: String) -> Shader {
    Shader { wgsl, bindings: vec![Binding::Storage { writable: true }], ..Shader::default() }
}
