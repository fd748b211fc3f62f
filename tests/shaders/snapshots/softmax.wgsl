// reduce: 1 rows x 256 threads x 1 steps, in registers
struct Parameters { zero: u32 }

@group(0) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(1) var<storage, read> b0_f32: array<vec4<u32>>;
@group(0) @binding(2) var<storage, read_write> b1_f32: array<vec4<u32>>;
var<workgroup> shared_f32: array<f32, 256>;
var<private> zero: u32;

fn bits_f32(x: f32) -> u32 { return bitcast<u32>(x); }

fn bool_from_f32(x: f32) -> bool { return magnitude_f32(x) != 0u; }

// GPUs multiply by an approximate reciprocal, so 6 / 3 may fall short of 2, and a huge divisor
// gives zero. Scaling and one Newton step mend both. With a tiny divisor the step would underflow.
fn div_f32(a: f32, b: f32) -> f32 {
    let size = magnitude_f32(b);
    let scale = select(select(1.0, 0.25, size > 0x7e000000u), 0x1p60f, size < 0x1f800000u);
    let divisor = opaque_f32(b * scale);
    let rough = opaque_f32(rough_div_f32(a * scale, divisor));
    let better = rough + rough_div_f32(residual_f32(a * scale, divisor, rough), divisor);
    return select(rough, better, is_finite_f32(better) & bool_from_f32(rough));
}

fn either_nan_f32(a: f32, b: f32) -> bool { return max(magnitude_f32(a), magnitude_f32(b)) > 0x7f800000u; }

// The built-in loses a bit for each doubling of its argument.
fn exp_f32(x: f32) -> f32 {
    let bounded = clamp(x, -110.0, 90.0);
    let n = round(bounded * 1.44269504);
    let r = fma(n, -1.42860677e-6, opaque_f32(fma(n, -0.693145752, bounded)));
    return select(scale_f32(1.0 + expm1_near_zero_f32(r), i32(n)), x, is_nan_f32(x));
}

// e^r - 1 for |r| up to ln(2) / 2, by its Taylor series.
fn expm1_near_zero_f32(r: f32) -> f32 {
    let tail = fma(fma(fma(1.0 / 5040.0, r, 1.0 / 720.0), r, 1.0 / 120.0), r, 1.0 / 24.0);
    return fma(fma(fma(tail, r, 1.0 / 6.0), r, 0.5), r * r, r);
}

fn is_finite_f32(x: f32) -> bool { return magnitude_f32(x) < 0x7f800000u; }

fn is_nan_f32(x: f32) -> bool { return magnitude_f32(x) > 0x7f800000u; }

fn magnitude_f32(x: f32) -> u32 { return bits_f32(x) & 0x7fffffffu; }

fn max_f32(a: f32, b: f32) -> f32 { return select(max(a, b), nan_f32(), either_nan_f32(a, b)); }

fn nan_f32() -> f32 { return bitcast<f32>(opaque(0x7fc00000u)); }

// The same bits, but unknown to the shader compiler.
fn opaque(bits: u32) -> u32 { return bits | zero; }

fn opaque_f32(x: f32) -> f32 { return bitcast<f32>(opaque(bitcast<u32>(x))); }

fn residual_f32(a: f32, b: f32, quotient: f32) -> f32 { return fma(-quotient, b, a); }

fn rough_div_f32(a: f32, b: f32) -> f32 { return a / b; }

// x · 2^n in two steps, so that n may reach ±252.
fn scale_f32(x: f32, n: i32) -> f32 {
    let first = n >> 1u;
    return opaque_f32(x * bitcast<f32>((first + 127i) << 23u)) * bitcast<f32>((n - first + 127i) << 23u);
}

// Otherwise x - x would fold to zero, also for an infinity.
fn sub_f32(a: f32, b: f32) -> f32 { return a - opaque_f32(b); }

// A sum or a product that the compiler must not merge with another.
fn unregrouped_f32(x: f32) -> f32 { return opaque_f32(x); }

fn load4_b0(at: u32) -> vec4<u32> {
    let v76 = b0_f32[at / 4u];
    return v76;
}

fn store4_b1(at: u32, bits: vec4<u32>) {
    b1_f32[at / 4u] = bits;
    return;
}

@compute @workgroup_size(256)
fn main(
    @builtin(workgroup_id) workgroup: vec3<u32>,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let thread = subgroup * subgroup_size + lane;
    zero = parameters.zero;
    let group0 = workgroup.x;
    var total0 = bitcast<f32>(opaque(0xff800000u));
    let origin0 = thread * 4u;
    let n0 = group0 * 1024u + origin0;
    let q0 = load4_b0(n0);
    let v0 = bitcast<f32>(q0.x);
    let v1 = bitcast<f32>(q0.y);
    let v2 = bitcast<f32>(q0.z);
    let v3 = bitcast<f32>(q0.w);
    let v4 = max_f32(v0, v1);
    let v5 = max_f32(v2, v3);
    let v6 = max_f32(v4, v5);
    total0 = max_f32(total0, v6);
    let v7 = total0;
    let v8 = subgroupShuffleXor(v7, 1u);
    let v9 = max_f32(v7, v8);
    let v10 = subgroupShuffleXor(v9, 2u);
    let v11 = max_f32(v9, v10);
    let v12 = subgroupShuffleXor(v11, 4u);
    let v13 = max_f32(v11, v12);
    let v14 = subgroupShuffleXor(v13, 8u);
    let v15 = max_f32(v13, v14);
    let v16 = subgroupShuffleXor(v15, 16u);
    let v17 = max_f32(v15, v16);
    let n1 = thread & 0xffffff1fu;
    shared_f32[thread] = v17;
    workgroupBarrier();
    let v18 = shared_f32[n1];
    let v19 = shared_f32[n1 + 32u];
    let v20 = shared_f32[n1 + 64u];
    let v21 = shared_f32[n1 + 96u];
    let v22 = shared_f32[n1 + 128u];
    let v23 = shared_f32[n1 + 160u];
    let v24 = shared_f32[n1 + 192u];
    let v25 = shared_f32[n1 + 224u];
    workgroupBarrier();
    let v26 = max_f32(v18, v19);
    let v27 = max_f32(v20, v21);
    let v28 = max_f32(v26, v27);
    let v29 = max_f32(v22, v23);
    let v30 = max_f32(v24, v25);
    let v31 = max_f32(v29, v30);
    let v32 = max_f32(v28, v31);
    var total1 = opaque_f32(0.0f);
    let v33 = sub_f32(v0, v32);
    let v34 = sub_f32(v1, v32);
    let v35 = sub_f32(v2, v32);
    let v36 = sub_f32(v3, v32);
    let v37 = exp_f32(v33);
    let v38 = exp_f32(v34);
    let v39 = exp_f32(v35);
    let v40 = exp_f32(v36);
    let v41 = v37 + v38;
    let v42 = v39 + v40;
    let v43 = v41 + v42;
    total1 = total1 + v43;
    let v44 = total1;
    let v45 = subgroupShuffleXor(v44, 1u);
    let v46 = v44 + v45;
    let v47 = subgroupShuffleXor(v46, 2u);
    let v48 = v46 + v47;
    let v49 = subgroupShuffleXor(v48, 4u);
    let v50 = v48 + v49;
    let v51 = subgroupShuffleXor(v50, 8u);
    let v52 = v50 + v51;
    let v53 = subgroupShuffleXor(v52, 16u);
    let v54 = v52 + v53;
    shared_f32[thread] = v54;
    workgroupBarrier();
    let v55 = shared_f32[n1];
    let v56 = shared_f32[n1 + 32u];
    let v57 = shared_f32[n1 + 64u];
    let v58 = shared_f32[n1 + 96u];
    let v59 = shared_f32[n1 + 128u];
    let v60 = shared_f32[n1 + 160u];
    let v61 = shared_f32[n1 + 192u];
    let v62 = shared_f32[n1 + 224u];
    workgroupBarrier();
    let v63 = v55 + v56;
    let v64 = v57 + v58;
    let v65 = v63 + v64;
    let v66 = v59 + v60;
    let v67 = v61 + v62;
    let v68 = v66 + v67;
    let v69 = v65 + v68;
    let v70 = opaque_f32(1.0f);
    let v71 = div_f32(v70, v69);
    let v72 = unregrouped_f32(v37 * v71);
    let v73 = unregrouped_f32(v38 * v71);
    let v74 = unregrouped_f32(v39 * v71);
    let v75 = unregrouped_f32(v40 * v71);
    store4_b1(n0, vec4<u32>(bitcast<u32>(v72), bitcast<u32>(v73), bitcast<u32>(v74), bitcast<u32>(v75)));
}
