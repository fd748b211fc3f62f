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
var<workgroup> shared_bf16x4: array<vec4<bf16>, 2176>;
var<workgroup> shared_f32x4: array<vec4<f32>, 256>;
var<private> zero: u32;

fn bits_f32(x: f32) -> u32 { return bitcast<u32>(x); }

fn encode_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan_f32(x));
}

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

fn load8_b0(at: u32) -> vec4<u32> {
    let v82 = b0_bf16[at / 8u];
    return v82;
}

fn load8_b1(at: u32) -> vec4<u32> {
    let v83 = b1_bf16[at / 8u];
    return v83;
}

fn load4_b2(at: u32) -> vec4<u32> {
    let v84 = b2_bf16[at / 4u];
    return (v84.xxyy >> vec4<u32>(0u, 16u, 0u, 16u)) & vec4<u32>(65535u);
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
        let n19 = origin0 * 34u + origin1 / 4u;
        shared_bf16x4[n19] = bitcast<vec4<bf16>>(v0.xy);
        shared_bf16x4[n19 + 1u] = bitcast<vec4<bf16>>(v0.zw);
        shared_bf16x4[n19 + 272u] = bitcast<vec4<bf16>>(v1.xy);
        shared_bf16x4[n19 + 273u] = bitcast<vec4<bf16>>(v1.zw);
        shared_bf16x4[n19 + 544u] = bitcast<vec4<bf16>>(v2.xy);
        shared_bf16x4[n19 + 545u] = bitcast<vec4<bf16>>(v2.zw);
        shared_bf16x4[n19 + 816u] = bitcast<vec4<bf16>>(v3.xy);
        shared_bf16x4[n19 + 817u] = bitcast<vec4<bf16>>(v3.zw);
        shared_bf16x4[n19 + 1088u] = bitcast<vec4<bf16>>(v4.xy);
        shared_bf16x4[n19 + 1u + 1088u] = bitcast<vec4<bf16>>(v4.zw);
        shared_bf16x4[n19 + 272u + 1088u] = bitcast<vec4<bf16>>(v5.xy);
        shared_bf16x4[n19 + 273u + 1088u] = bitcast<vec4<bf16>>(v5.zw);
        shared_bf16x4[n19 + 544u + 1088u] = bitcast<vec4<bf16>>(v6.xy);
        shared_bf16x4[n19 + 545u + 1088u] = bitcast<vec4<bf16>>(v6.zw);
        shared_bf16x4[n19 + 816u + 1088u] = bitcast<vec4<bf16>>(v7.xy);
        shared_bf16x4[n19 + 817u + 1088u] = bitcast<vec4<bf16>>(v7.zw);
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
        let n29 = origin2 * 34u;
        let fragment0 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29], 34u);
        let origin3 = thread / 32u % 2u * 16u;
        let n30 = origin3 * 34u;
        let fragment1 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment0, fragment1, sum0);
        let fragment2 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 4u], 34u);
        let fragment3 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 4u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment2, fragment3, sum0);
        let fragment4 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 8u], 34u);
        let fragment5 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 8u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment4, fragment5, sum0);
        let fragment6 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 12u], 34u);
        let fragment7 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 12u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment6, fragment7, sum0);
        let fragment8 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 16u], 34u);
        let fragment9 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 16u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment8, fragment9, sum0);
        let fragment10 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 20u], 34u);
        let fragment11 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 20u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment10, fragment11, sum0);
        let fragment12 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 24u], 34u);
        let fragment13 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 24u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment12, fragment13, sum0);
        let fragment14 = coopLoadT<coop_mat16x16<bf16, A>>(&shared_bf16x4[n29 + 28u], 34u);
        let fragment15 = coopLoad<coop_mat16x16<bf16, B>>(&shared_bf16x4[n30 + 28u + 1088u], 34u);
        sum0 = coopMultiplyAdd(fragment14, fragment15, sum0);
        workgroupBarrier();
    }
    let spill0 = thread / 32u * 64u;
    let v8 = sum0;
    coopStoreT(v8, &shared_f32x4[spill0], 4u);
    workgroupBarrier();
    let origin4 = thread / 4u % 8u;
    let origin5 = thread % 4u * 4u;
    let n31 = spill0 + origin4 * 4u + origin5 / 4u;
    let v9 = shared_f32x4[n31];
    let v10 = shared_f32x4[n31 + 32u];
    workgroupBarrier();
    let origin6 = thread / 4u % 8u + thread / 64u * 16u;
    let n32 = start0 + origin6;
    let origin7 = thread % 4u * 4u + thread / 32u % 2u * 16u;
    let n33 = start1 + origin7;
    let v11 = opaque_f32(0.5f);
    let q16 = load4_b2(n33);
    let v12 = bitcast<f32>(q16.x << 16u);
    let v13 = bitcast<f32>(q16.y << 16u);
    let v14 = bitcast<f32>(q16.z << 16u);
    let v15 = bitcast<f32>(q16.w << 16u);
    let v16 = opaque_f32(v9.x + v12);
    let v17 = opaque_f32(v9.y + v13);
    let v18 = opaque_f32(v9.z + v14);
    let v19 = opaque_f32(v9.w + v15);
    let v20 = bitcast<f32>(encode_bf16(v16) << 16u);
    let v21 = bitcast<f32>(encode_bf16(v17) << 16u);
    let v22 = bitcast<f32>(encode_bf16(v18) << 16u);
    let v23 = bitcast<f32>(encode_bf16(v19) << 16u);
    let v24 = opaque_f32(v11 * v20);
    let v25 = opaque_f32(v11 * v21);
    let v26 = opaque_f32(v11 * v22);
    let v27 = opaque_f32(v11 * v23);
    let v28 = opaque_f32(1.0f);
    let v29 = opaque_f32(0.70710677f);
    let v30 = opaque_f32(v20 * v29);
    let v31 = opaque_f32(v21 * v29);
    let v32 = opaque_f32(v22 * v29);
    let v33 = opaque_f32(v23 * v29);
    let v34 = erf_f32(v30);
    let v35 = erf_f32(v31);
    let v36 = erf_f32(v32);
    let v37 = erf_f32(v33);
    let v38 = opaque_f32(v28 + v34);
    let v39 = opaque_f32(v28 + v35);
    let v40 = opaque_f32(v28 + v36);
    let v41 = opaque_f32(v28 + v37);
    let v42 = opaque_f32(v24 * v38);
    let v43 = opaque_f32(v25 * v39);
    let v44 = opaque_f32(v26 * v40);
    let v45 = opaque_f32(v27 * v41);
    let v46 = bitcast<f32>(encode_bf16(v42) << 16u);
    let v47 = bitcast<f32>(encode_bf16(v43) << 16u);
    let v48 = bitcast<f32>(encode_bf16(v44) << 16u);
    let v49 = bitcast<f32>(encode_bf16(v45) << 16u);
    let n34 = n32 * 384u + n33;
    store4_b3(n34, vec4<u32>(encode_bf16(v46), encode_bf16(v47), encode_bf16(v48), encode_bf16(v49)));
    let n35 = n32 + 8u;
    let v50 = opaque_f32(v10.x + v12);
    let v51 = opaque_f32(v10.y + v13);
    let v52 = opaque_f32(v10.z + v14);
    let v53 = opaque_f32(v10.w + v15);
    let v54 = bitcast<f32>(encode_bf16(v50) << 16u);
    let v55 = bitcast<f32>(encode_bf16(v51) << 16u);
    let v56 = bitcast<f32>(encode_bf16(v52) << 16u);
    let v57 = bitcast<f32>(encode_bf16(v53) << 16u);
    let v58 = opaque_f32(v11 * v54);
    let v59 = opaque_f32(v11 * v55);
    let v60 = opaque_f32(v11 * v56);
    let v61 = opaque_f32(v11 * v57);
    let v62 = opaque_f32(v54 * v29);
    let v63 = opaque_f32(v55 * v29);
    let v64 = opaque_f32(v56 * v29);
    let v65 = opaque_f32(v57 * v29);
    let v66 = erf_f32(v62);
    let v67 = erf_f32(v63);
    let v68 = erf_f32(v64);
    let v69 = erf_f32(v65);
    let v70 = opaque_f32(v28 + v66);
    let v71 = opaque_f32(v28 + v67);
    let v72 = opaque_f32(v28 + v68);
    let v73 = opaque_f32(v28 + v69);
    let v74 = opaque_f32(v58 * v70);
    let v75 = opaque_f32(v59 * v71);
    let v76 = opaque_f32(v60 * v72);
    let v77 = opaque_f32(v61 * v73);
    let v78 = bitcast<f32>(encode_bf16(v74) << 16u);
    let v79 = bitcast<f32>(encode_bf16(v75) << 16u);
    let v80 = bitcast<f32>(encode_bf16(v76) << 16u);
    let v81 = bitcast<f32>(encode_bf16(v77) << 16u);
    let n36 = n35 * 384u + n33;
    store4_b3(n36, vec4<u32>(encode_bf16(v78), encode_bf16(v79), encode_bf16(v80), encode_bf16(v81)));
}
