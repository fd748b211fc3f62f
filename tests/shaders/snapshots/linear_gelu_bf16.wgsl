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

fn bits_f32(x: f32) -> u32 { return bitcast<u32>(x); }

// Least-squares fits on Chebyshev nodes, to 4e-9: erf(x) / x in x² below one, then
// log2(erfc(x)) in x - 1.
fn erf_f32(x: f32) -> f32 {
    let z = x * x;
    let small = fma(fma(fma(7.88249672e-5, z, -8.01885501e-4), z, 5.18931216e-3), z, -0.0268543288);
    let near = x * fma(fma(fma(small, z, 0.112835974), z, -0.37612626), z, 1.12837911);
    let u = min(abs(x), 4.0) - 1.0;
    let large = fma(fma(fma(2.42234892e-4, u, -2.54645408e-3), u, 0.0141623681), u, -0.0598169416);
    let far = 1.0 - exp2(fma(fma(fma(large, u, -1.21637475), u, -3.80722356), u, -2.66841674));
    return select(times_sign_f32(far, x), near, (magnitude_f32(x) < 0x3f800000u) | is_nan_f32(x));
}

fn is_nan_f32(x: f32) -> bool { return magnitude_f32(x) > 0x7f800000u; }

fn magnitude_f32(x: f32) -> u32 { return bits_f32(x) & 0x7fffffffu; }

// The same bits, but unknown to the shader compiler.
fn opaque(bits: u32) -> u32 { return bits | zero; }

fn opaque_f32(x: f32) -> f32 { return bitcast<f32>(opaque(bitcast<u32>(x))); }

// `x` with its sign flipped if `sign` is negative.
fn times_sign_f32(x: f32, sign: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(sign) & 0x80000000u));
}

// A sum or a product that the compiler must not merge with another.
fn unregrouped_f32(x: f32) -> f32 { return opaque_f32(x); }

fn accumulator_element(m: ptr<function, coop_mat16x16<f32, C>>, i: u32) -> f32 {
    return f32();
}

fn load8_b0(at: u32) -> vec4<u32> {
    let v99 = b0_bf16[at / 8u];
    return v99;
}

fn load8_b1(at: u32) -> vec4<u32> {
    let v100 = b1_bf16[at / 8u];
    return v100;
}

fn load4_b2(at: u32) -> vec4<u32> {
    let v101 = b2_bf16[at / 4u];
    return (v101.xxyy >> vec4<u32>(0u, 16u, 0u, 16u)) & vec4<u32>(65535u);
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
        workgroupBarrier();
        let start3 = select(start2, start2 + 128u, ((start2 + 128u) < 512u));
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
    let v28 = opaque_f32(0.5f);
    let q16 = load4_b2(n32);
    let v29 = bitcast<f32>(q16.x << 16u);
    let v30 = bitcast<f32>(q16.y << 16u);
    let v31 = bitcast<f32>(q16.z << 16u);
    let v32 = bitcast<f32>(q16.w << 16u);
    let v33 = unregrouped_f32(v17 + v29);
    let v34 = unregrouped_f32(v20 + v30);
    let v35 = unregrouped_f32(v18 + v31);
    let v36 = unregrouped_f32(v21 + v32);
    let pair0 = bitcast<u32>(vec2<bf16>(vec2<f32>(v33, v34)));
    let pair1 = bitcast<u32>(vec2<bf16>(vec2<f32>(v35, v36)));
    let v37 = bitcast<f32>(pair0 << 16u);
    let v38 = bitcast<f32>(pair0 & 0xffff0000u);
    let v39 = bitcast<f32>(pair1 << 16u);
    let v40 = bitcast<f32>(pair1 & 0xffff0000u);
    let v41 = unregrouped_f32(v28 * v37);
    let v42 = unregrouped_f32(v28 * v38);
    let v43 = unregrouped_f32(v28 * v39);
    let v44 = unregrouped_f32(v28 * v40);
    let v45 = opaque_f32(1.0f);
    let v46 = opaque_f32(0.70710677f);
    let v47 = unregrouped_f32(v37 * v46);
    let v48 = unregrouped_f32(v38 * v46);
    let v49 = unregrouped_f32(v39 * v46);
    let v50 = unregrouped_f32(v40 * v46);
    let v51 = erf_f32(v47);
    let v52 = erf_f32(v48);
    let v53 = erf_f32(v49);
    let v54 = erf_f32(v50);
    let v55 = unregrouped_f32(v45 + v51);
    let v56 = unregrouped_f32(v45 + v52);
    let v57 = unregrouped_f32(v45 + v53);
    let v58 = unregrouped_f32(v45 + v54);
    let v59 = unregrouped_f32(v41 * v55);
    let v60 = unregrouped_f32(v42 * v56);
    let v61 = unregrouped_f32(v43 * v57);
    let v62 = unregrouped_f32(v44 * v58);
    let pair2 = bitcast<u32>(vec2<bf16>(vec2<f32>(v59, v60)));
    let pair3 = bitcast<u32>(vec2<bf16>(vec2<f32>(v61, v62)));
    let v63 = bitcast<f32>(pair2 << 16u);
    let v64 = bitcast<f32>(pair2 & 0xffff0000u);
    let v65 = bitcast<f32>(pair3 << 16u);
    let v66 = bitcast<f32>(pair3 & 0xffff0000u);
    let n33 = n31 * 384u + n32;
    let n34 = n31 + 8u;
    let v67 = unregrouped_f32(v23 + v29);
    let v68 = unregrouped_f32(v26 + v30);
    let v69 = unregrouped_f32(v24 + v31);
    let v70 = unregrouped_f32(v27 + v32);
    let pair4 = bitcast<u32>(vec2<bf16>(vec2<f32>(v67, v68)));
    let pair5 = bitcast<u32>(vec2<bf16>(vec2<f32>(v69, v70)));
    let v71 = bitcast<f32>(pair4 << 16u);
    let v72 = bitcast<f32>(pair4 & 0xffff0000u);
    let v73 = bitcast<f32>(pair5 << 16u);
    let v74 = bitcast<f32>(pair5 & 0xffff0000u);
    let v75 = unregrouped_f32(v28 * v71);
    let v76 = unregrouped_f32(v28 * v72);
    let v77 = unregrouped_f32(v28 * v73);
    let v78 = unregrouped_f32(v28 * v74);
    let v79 = unregrouped_f32(v71 * v46);
    let v80 = unregrouped_f32(v72 * v46);
    let v81 = unregrouped_f32(v73 * v46);
    let v82 = unregrouped_f32(v74 * v46);
    let v83 = erf_f32(v79);
    let v84 = erf_f32(v80);
    let v85 = erf_f32(v81);
    let v86 = erf_f32(v82);
    let v87 = unregrouped_f32(v45 + v83);
    let v88 = unregrouped_f32(v45 + v84);
    let v89 = unregrouped_f32(v45 + v85);
    let v90 = unregrouped_f32(v45 + v86);
    let v91 = unregrouped_f32(v75 * v87);
    let v92 = unregrouped_f32(v76 * v88);
    let v93 = unregrouped_f32(v77 * v89);
    let v94 = unregrouped_f32(v78 * v90);
    let pair6 = bitcast<u32>(vec2<bf16>(vec2<f32>(v91, v92)));
    let pair7 = bitcast<u32>(vec2<bf16>(vec2<f32>(v93, v94)));
    let v95 = bitcast<f32>(pair6 << 16u);
    let v96 = bitcast<f32>(pair6 & 0xffff0000u);
    let v97 = bitcast<f32>(pair7 << 16u);
    let v98 = bitcast<f32>(pair7 & 0xffff0000u);
    let n35 = n34 * 384u + n32;
    store4_b3(n33, vec4<u32>((pair2 & 65535u), (pair2 >> 16u), (pair3 & 65535u), (pair3 >> 16u)));
    store4_b3(n35, vec4<u32>((pair6 & 65535u), (pair6 >> 16u), (pair7 & 65535u), (pair7 >> 16u)));
}
