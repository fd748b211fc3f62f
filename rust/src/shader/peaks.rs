//! Shaders that each keep one part of the GPU busy, to measure its peak.

use super::{Binding, Features, Shader};
use crate::target::TensorCores;

/// What a workgroup of [`copy`] reads, and also writes.
pub const COPY_GROUP_BYTES: u64 = 256 * 2 * 16;

pub fn copy() -> Shader {
    let wgsl = "@group(0) @binding(0) var<storage, read> source: array<vec4<u32>>;
        @group(0) @binding(1) var<storage, read_write> copy: array<vec4<u32>>;
        @compute @workgroup_size(256)
        fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
            let at = group.x * 512u + thread;
            let first = source[at];
            let second = source[at + 256u];
            copy[at] = first;
            copy[at + 256u] = second;
        }";
    let bindings = [false, true].map(|writable| Binding::Storage { writable }).to_vec();
    Shader { wgsl: wgsl.to_owned(), bindings, ..Shader::default() }
}

/// Products of fragments that stay in registers, and the operations in one workgroup of them.
pub fn products(cores: TensorCores) -> (Shader, u64) {
    const THREADS: u32 = 128;
    /// Independent sums hide each other's latency.
    const SUMS: u32 = 4;
    /// For each thread, so that a workgroup does the same work at any subgroup size.
    const ROUNDS: u32 = 4;
    let side = cores.shape.into_iter().max().unwrap_or(cores.fragment);
    let (fragment, area) = (format!("coop_mat{side}x{side}"), side * side);
    let each = |line: &dyn Fn(u32) -> String| (0..SUMS).map(line).collect::<String>();
    let load = each(&|n| {
        format!("var sum{n} = coopLoad<{fragment}<f32, C>>(&sums[{n}u * {area}u], {side}u);\n")
    });
    let multiply = each(&|n| format!("sum{n} = coopMultiplyAdd(a, b, sum{n});\n"));
    let store = each(&|n| format!("coopStore(sum{n}, &sums[{n}u * {area}u], {side}u);\n"));
    let wgsl = format!(
        "enable f16;
        enable wgpu_cooperative_matrix;
        @group(0) @binding(0) var<storage, read> operands: array<f16>;
        @group(0) @binding(1) var<storage, read_write> sums: array<f32>;
        @compute @workgroup_size({THREADS})
        fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(subgroup_size) lanes: u32) {{
            let a = coopLoad<{fragment}<f16, A>>(&operands[0], {side}u);
            let b = coopLoad<{fragment}<f16, B>>(&operands[{area}], {side}u);
            {load}
            for (var round = 0u; round < lanes * {ROUNDS}u; round++) {{ {multiply} }}
            // The compiler cannot know that this never happens.
            if group.y > 0u {{ {store} }}
        }}"
    );
    let features = Features {
        subgroups: true,
        tensor_cores: true,
        float16: true,
        oblong_fragments: (!cores.is_square()).then_some(cores.shape),
        ..Features::default()
    };
    let bindings = [false, true].map(|writable| Binding::Storage { writable }).to_vec();
    let flops =
        u64::from(THREADS * ROUNDS * SUMS) * u64::from(2 * cores.shape.iter().product::<u32>());
    (Shader { wgsl, bindings, features, ..Shader::default() }, flops)
}
