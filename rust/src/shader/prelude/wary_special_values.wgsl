// For a compiler with fast math, which sees through a test on the bits of a float that it computed.

fn bits_f32(x: f32) -> u32 { return opaque(bitcast<u32>(x)); }

// Its roots may be products with a reciprocal root, which are NaN at zero and at infinity.
fn rough_sqrt_f32(x: f32) -> f32 { return select(x, sqrt(x), is_finite_f32(x) & bool_from_f32(x)); }

fn rough_rsqrt_f32(x: f32) -> f32 {
    let at_zero = times_sign_f32(infinity_f32(), x);
    return select(at_zero, select(inverseSqrt(x), 0.0, bits_f32(x) == 0x7f800000u), bool_from_f32(x));
}

// Its quotients may come from a refined reciprocal, which is NaN there too.
fn rough_div_f32(a: f32, b: f32) -> f32 {
    let size = magnitude_f32(b);
    let reciprocal = bitcast<f32>(bits_f32(b) ^ 0x7f800000u);
    return select(a / b, a * reciprocal, (size == 0u) | (size == 0x7f800000u));
}
