// GEMM: 32x32x128 tiles, 2x2 subgroups on tensor cores
enable f16;
enable wgpu_cooperative_matrix;
alias bf16 = f16;
struct Parameters { zero: u32 }

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> b0_bf16: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read> b1_bf16: array<vec4<u32>>;
@group(0) @binding(3) var<storage, read> b2_bf16: array<vec2<u32>>;
@group(0) @binding(4) var<storage, read_write> b3_bf16: array<vec2<u32>>;
var<workgroup> shared_u32x4: array<vec4<u32>, 1088>;
var<workgroup> fragment_view: array<vec4<bf16>, 1088>;
var<private> zero: u32;

// The same bits, but unknown to the shader compiler.
fn opaque(bits: u32) -> u32 { return bits | zero; }

fn opaque_f32(x: f32) -> f32 { return bitcast<f32>(opaque(bitcast<u32>(x))); }

// A minimax fit of the tail's logarithm.
fn rough_normal_cdf_f32(x: f32) -> f32 {
    let u = min(abs(x), 16.0);
    let high = fma(fma(-4.17115041e-4, u, 6.69440923e-3), u, -0.0509390491);
    let tail = exp2(fma(fma(fma(high, u, -0.460707312), u, -1.15069248), u, -1.0));
    return select(1.0 - tail, tail, x < 0.0);
}

// A sum or a product that the compiler must not merge with another.
fn unregrouped_f32(x: f32) -> f32 { return opaque_f32(x); }

fn accumulator_element(m: ptr<function, coop_mat16x16<f32, C>>, i: u32) -> f32 {
    return f32();
}

fn load8_b0(at: u32) -> vec4<u32> {
    let v72 = b0_bf16[at / 8u];
    return v72;
}

fn load8_b1(at: u32) -> vec4<u32> {
    let v73 = b1_bf16[at / 8u];
    return v73;
}

fn load4_b2(at: u32) -> vec4<u32> {
    let v74 = b2_bf16[at / 4u];
    return (v74.xxyy >> vec4<u32>(0u, 16u, 0u, 16u)) & vec4<u32>(65535u);
}

fn store4_b3(at: u32, bits: vec4<u32>) {
    b3_bf16[at / 4u] = bits.xz | (bits.yw << vec2<u32>(16u));
    return;
}

@compute @workgroup_size(128)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let thread = subgroup * subgroup_size + lane;
    zero = parameters.zero;
    let group0 = workgroup.x;
    let n0 = group0 % 96u;
    let top0 = n0 / 96u * 8u;
    let height0 = min(8u - top0, 8u);
    let n1 = n0 - top0 * 12u;
    let batch0 = group0 / 96u;
    let start0 = (top0 + n1 % height0) * 32u;
    let start1 = n1 / height0 * 32u;
    var sum0 = coop_mat16x16<f32, C>();
    let origin0 = thread / 16u;
    let n2 = start0 + origin0;
    let origin1 = thread % 16u * 8u;
    let n3 = n2 * 512u + origin1;
    let q0 = load8_b0(n3);
    let n4 = n2 + 8u;
    let n5 = n4 * 512u + origin1;
    let q1 = load8_b0(n5);
    let n6 = n2 + 16u;
    let n7 = n6 * 512u + origin1;
    let q2 = load8_b0(n7);
    let n8 = n2 + 24u;
    let n9 = n8 * 512u + origin1;
    let q3 = load8_b0(n9);
    let n10 = start1 + origin0;
    let n11 = n10 * 512u + origin1;
    let q4 = load8_b1(n11);
    let n12 = n10 + 8u;
    let n13 = n12 * 512u + origin1;
    let q5 = load8_b1(n13);
    let n14 = n10 + 16u;
    let n15 = n14 * 512u + origin1;
    let q6 = load8_b1(n15);
    let n16 = n10 + 24u;
    let n17 = n16 * 512u + origin1;
    let q7 = load8_b1(n17);
    var next0 = q0;
    var next1 = q1;
    var next2 = q2;
    var next3 = q3;
    var next4 = q4;
    var next5 = q5;
    var next6 = q6;
    var next7 = q7;
    for (var start2 = 0u; start2 < 512u; start2 += 128u) {
        let v0 = next0;
        let v1 = next1;
        let v2 = next2;
        let v3 = next3;
        let v4 = next4;
        let v5 = next5;
        let v6 = next6;
        let v7 = next7;
        let n18 = start2 + origin1;
        let n19 = origin0 * 17u + origin1 / 8u;
        shared_u32x4[n19] = v0;
        shared_u32x4[n19 + 136u] = v1;
        shared_u32x4[n19 + 272u] = v2;
        shared_u32x4[n19 + 408u] = v3;
        shared_u32x4[n19 + 544u] = v4;
        shared_u32x4[n19 + 136u + 544u] = v5;
        shared_u32x4[n19 + 272u + 544u] = v6;
        shared_u32x4[n19 + 408u + 544u] = v7;
        if (start2 + 128u) < 512u {
            let start3 = start2 + 128u;
            let n20 = start3 + origin1;
            let n21 = n2 * 512u + n20;
            let q8 = load8_b0(n21);
            let n22 = n4 * 512u + n20;
            let q9 = load8_b0(n22);
            let n23 = n6 * 512u + n20;
            let q10 = load8_b0(n23);
            let n24 = n8 * 512u + n20;
            let q11 = load8_b0(n24);
            let n25 = n10 * 512u + n20;
            let q12 = load8_b1(n25);
            let n26 = n12 * 512u + n20;
            let q13 = load8_b1(n26);
            let n27 = n14 * 512u + n20;
            let q14 = load8_b1(n27);
            let n28 = n16 * 512u + n20;
            let q15 = load8_b1(n28);
            next0 = q8;
            next1 = q9;
            next2 = q10;
            next3 = q11;
            next4 = q12;
            next5 = q13;
            next6 = q14;
            next7 = q15;
        }
        workgroupBarrier();
        let origin2 = thread / 64u * 16u;
        let n29 = origin2 * 17u;
        let fragment0 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29], 17u);
        let origin3 = thread / 32u % 2u * 16u;
        let n30 = origin3 * 17u;
        let fragment1 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment0, fragment1, sum0);
        let fragment2 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 2u], 17u);
        let fragment3 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 2u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment2, fragment3, sum0);
        let fragment4 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 4u], 17u);
        let fragment5 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 4u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment4, fragment5, sum0);
        let fragment6 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 6u], 17u);
        let fragment7 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 6u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment6, fragment7, sum0);
        let fragment8 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 8u], 17u);
        let fragment9 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 8u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment8, fragment9, sum0);
        let fragment10 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 10u], 17u);
        let fragment11 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 10u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment10, fragment11, sum0);
        let fragment12 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 12u], 17u);
        let fragment13 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 12u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment12, fragment13, sum0);
        let fragment14 = coopLoadT<coop_mat16x16<bf16, A>>(&fragment_view[n29 + 14u], 17u);
        let fragment15 = coopLoad<coop_mat16x16<bf16, B>>(&fragment_view[n30 + 14u + 544u], 17u);
        sum0 = coopMultiplyAdd(fragment14, fragment15, sum0);
        workgroupBarrier();
    }
    let v8 = accumulator_element(&sum0, 0u);
    let v9 = accumulator_element(&sum0, 1u);
    let v10 = accumulator_element(&sum0, 2u);
    let v11 = accumulator_element(&sum0, 3u);
    let v12 = accumulator_element(&sum0, 4u);
    let v13 = accumulator_element(&sum0, 5u);
    let v14 = accumulator_element(&sum0, 6u);
    let v15 = accumulator_element(&sum0, 7u);
    let upper0 = (thread & 1u) != 0u;
    let v16 = subgroupShuffleXor(select(v10, v8, upper0), 1u);
    let v17 = select(v8, v16, upper0);
    let v18 = select(v16, v10, upper0);
    let v19 = subgroupShuffleXor(select(v11, v9, upper0), 1u);
    let v20 = select(v9, v19, upper0);
    let v21 = select(v19, v11, upper0);
    let v22 = subgroupShuffleXor(select(v14, v12, upper0), 1u);
    let v23 = select(v12, v22, upper0);
    let v24 = select(v22, v14, upper0);
    let v25 = subgroupShuffleXor(select(v15, v13, upper0), 1u);
    let v26 = select(v13, v25, upper0);
    let v27 = select(v25, v15, upper0);
    let origin4 = thread / 4u % 8u + thread / 64u * 16u;
    let n31 = start0 + origin4;
    let origin5 = thread % 2u * 8u + thread / 2u % 2u * 4u + thread / 32u % 2u * 16u;
    let n32 = start1 + origin5;
    let q16 = load4_b2(n32);
    let v28 = bitcast<f32>(q16.x << 16u);
    let v29 = bitcast<f32>(q16.y << 16u);
    let v30 = bitcast<f32>(q16.z << 16u);
    let v31 = bitcast<f32>(q16.w << 16u);
    let v32 = unregrouped_f32(v17 + v28);
    let v33 = unregrouped_f32(v20 + v29);
    let v34 = unregrouped_f32(v18 + v30);
    let v35 = unregrouped_f32(v21 + v31);
    let pair0 = bitcast<u32>(vec2<bf16>(vec2<f32>(v32, v33)));
    let pair1 = bitcast<u32>(vec2<bf16>(vec2<f32>(v34, v35)));
    let v36 = bitcast<f32>(pair0 << 16u);
    let v37 = bitcast<f32>(pair0 & 0xffff0000u);
    let v38 = bitcast<f32>(pair1 << 16u);
    let v39 = bitcast<f32>(pair1 & 0xffff0000u);
    let v40 = rough_normal_cdf_f32(v36);
    let v41 = rough_normal_cdf_f32(v37);
    let v42 = rough_normal_cdf_f32(v38);
    let v43 = rough_normal_cdf_f32(v39);
    let v44 = unregrouped_f32(v36 * v40);
    let v45 = unregrouped_f32(v37 * v41);
    let v46 = unregrouped_f32(v38 * v42);
    let v47 = unregrouped_f32(v39 * v43);
    let pair2 = bitcast<u32>(vec2<bf16>(vec2<f32>(v44, v45)));
    let pair3 = bitcast<u32>(vec2<bf16>(vec2<f32>(v46, v47)));
    let v48 = bitcast<f32>(pair2 << 16u);
    let v49 = bitcast<f32>(pair2 & 0xffff0000u);
    let v50 = bitcast<f32>(pair3 << 16u);
    let v51 = bitcast<f32>(pair3 & 0xffff0000u);
    let n33 = n31 * 384u + n32;
    let n34 = n31 + 8u;
    let v52 = unregrouped_f32(v23 + v28);
    let v53 = unregrouped_f32(v26 + v29);
    let v54 = unregrouped_f32(v24 + v30);
    let v55 = unregrouped_f32(v27 + v31);
    let pair4 = bitcast<u32>(vec2<bf16>(vec2<f32>(v52, v53)));
    let pair5 = bitcast<u32>(vec2<bf16>(vec2<f32>(v54, v55)));
    let v56 = bitcast<f32>(pair4 << 16u);
    let v57 = bitcast<f32>(pair4 & 0xffff0000u);
    let v58 = bitcast<f32>(pair5 << 16u);
    let v59 = bitcast<f32>(pair5 & 0xffff0000u);
    let v60 = rough_normal_cdf_f32(v56);
    let v61 = rough_normal_cdf_f32(v57);
    let v62 = rough_normal_cdf_f32(v58);
    let v63 = rough_normal_cdf_f32(v59);
    let v64 = unregrouped_f32(v56 * v60);
    let v65 = unregrouped_f32(v57 * v61);
    let v66 = unregrouped_f32(v58 * v62);
    let v67 = unregrouped_f32(v59 * v63);
    let pair6 = bitcast<u32>(vec2<bf16>(vec2<f32>(v64, v65)));
    let pair7 = bitcast<u32>(vec2<bf16>(vec2<f32>(v66, v67)));
    let v68 = bitcast<f32>(pair6 << 16u);
    let v69 = bitcast<f32>(pair6 & 0xffff0000u);
    let v70 = bitcast<f32>(pair7 << 16u);
    let v71 = bitcast<f32>(pair7 & 0xffff0000u);
    let n35 = n34 * 384u + n32;
    store4_b3(n33, vec4<u32>((pair2 & 65535u), (pair2 >> 16u), (pair3 & 65535u), (pair3 >> 16u)));
    store4_b3(n35, vec4<u32>((pair6 & 65535u), (pair6 >> 16u), (pair7 & 65535u), (pair7 >> 16u)));
}
