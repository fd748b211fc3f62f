// float32 math that keeps IEEE's special values and is good to a few units in the last place.
// A shader compiler may assume that there is no NaN or infinity, so tests for them use the bits.

fn bits_f32(x: f32) -> u32 { return bitcast<u32>(x); }

fn magnitude_f32(x: f32) -> u32 { return bits_f32(x) & 0x7fffffffu; }

fn is_nan_f32(x: f32) -> bool { return magnitude_f32(x) > 0x7f800000u; }

fn is_finite_f32(x: f32) -> bool { return magnitude_f32(x) < 0x7f800000u; }

fn either_nan_f32(a: f32, b: f32) -> bool { return max(magnitude_f32(a), magnitude_f32(b)) > 0x7f800000u; }

fn nan_f32() -> f32 { return bitcast<f32>(opaque(0x7fc00000u)); }

fn infinity_f32() -> f32 { return bitcast<f32>(opaque(0x7f800000u)); }

fn sign_bit_f32(x: f32) -> bool { return bits_f32(x) >= 0x80000000u; }

// `x` with its sign flipped if `sign` is negative.
fn times_sign_f32(x: f32, sign: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(sign) & 0x80000000u));
}

fn neg_f32(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u); }

fn abs_f32(x: f32) -> f32 { return bitcast<f32>(magnitude_f32(x)); }

fn eq_f32(a: f32, b: f32) -> bool { return (a == b) & !either_nan_f32(a, b); }

fn lt_f32(a: f32, b: f32) -> bool { return (a < b) & !either_nan_f32(a, b); }

fn le_f32(a: f32, b: f32) -> bool { return (a <= b) & !either_nan_f32(a, b); }

fn min_f32(a: f32, b: f32) -> f32 { return select(min(a, b), nan_f32(), either_nan_f32(a, b)); }

fn max_f32(a: f32, b: f32) -> f32 { return select(max(a, b), nan_f32(), either_nan_f32(a, b)); }

// What a softmax subtracts from its logits: the row max, unless all of them are masked.
fn softmax_shift(row_max: f32) -> f32 { return select(row_max, 0.0, bits_f32(row_max) == 0xff800000u); }

fn bool_from_f32(x: f32) -> bool { return magnitude_f32(x) != 0u; }

// What does not fit becomes the smallest integer, as on x86.
fn i32_from_f32(x: f32) -> i32 {
    return select(bitcast<i32>(0x80000000u), i32(x), magnitude_f32(x) < 0x4f000000u);
}

fn rough_div_f32(a: f32, b: f32) -> f32 { return a / b; }

fn residual_f32(a: f32, b: f32, quotient: f32) -> f32 { return fma(-quotient, b, a); }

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

// The significand as an integer, and the power of two that scales it.
fn unpack_f32(x: f32) -> vec2<i32> {
    let field = magnitude_f32(x) >> 23u;
    let significand = (bitcast<u32>(x) & 0x7fffffu) | select(0x800000u, 0u, field == 0u);
    return vec2(i32(significand), i32(max(field, 1u)) - 150i);
}

// x · 2^n in two steps, so that n may reach ±252.
fn scale_f32(x: f32, n: i32) -> f32 {
    let first = n >> 1u;
    return opaque_f32(x * bitcast<f32>((first + 127i) << 23u)) * bitcast<f32>((n - first + 127i) << 23u);
}

// Exact: long division of the significands, eight bits at a time.
fn rem_f32(a: f32, b: f32) -> f32 {
    if !is_finite_f32(a) | is_nan_f32(b) | !bool_from_f32(b) { return nan_f32(); }
    if magnitude_f32(a) < magnitude_f32(b) { return a; }
    let top = unpack_f32(a);
    let bottom = unpack_f32(b);
    var rest = u32(top.x) % u32(bottom.x);
    for (var left = top.y - bottom.y; left > 0i; left -= 8i) {
        rest = (rest << u32(min(left, 8i))) % u32(bottom.x);
    }
    return times_sign_f32(scale_f32(f32(rest), bottom.y), a);
}

fn rough_sqrt_f32(x: f32) -> f32 { return sqrt(x); }

fn rough_rsqrt_f32(x: f32) -> f32 { return inverseSqrt(x); }

fn sqrt_f32(x: f32) -> f32 {
    let rough = opaque_f32(rough_sqrt_f32(x));
    let better = fma(fma(-rough, rough, x), 0.5 * inverseSqrt(x), rough);
    return select(select(rough, better, is_finite_f32(better)), nan_f32(), is_below_zero_f32(x));
}

fn rsqrt_f32(x: f32) -> f32 { return select(rough_rsqrt_f32(x), nan_f32(), is_below_zero_f32(x)); }

fn is_below_zero_f32(x: f32) -> bool { return bits_f32(x) > 0x80000000u; }

// e^r - 1 for |r| up to ln(2) / 2, by its Taylor series.
fn expm1_near_zero_f32(r: f32) -> f32 {
    let tail = fma(fma(fma(1.0 / 5040.0, r, 1.0 / 720.0), r, 1.0 / 120.0), r, 1.0 / 24.0);
    return fma(fma(fma(tail, r, 1.0 / 6.0), r, 0.5), r * r, r);
}

// The built-in loses a bit for each doubling of its argument.
fn exp_f32(x: f32) -> f32 {
    let bounded = clamp(x, -110.0, 90.0);
    let n = round(bounded * 1.44269504);
    let r = fma(n, -1.42860677e-6, opaque_f32(fma(n, -0.693145752, bounded)));
    return select(scale_f32(1.0 + expm1_near_zero_f32(r), i32(n)), x, is_nan_f32(x));
}

fn rough_exp_f32(x: f32) -> f32 { return exp(x); }

// The divisor lies between one and two, where every GPU divides well.
fn rough_sigmoid_f32(x: f32) -> f32 {
    let small = exp(-min(abs(x), 110.0));
    return select(select(1.0, small, x < 0.0) / (1.0 + small), x, is_nan_f32(x));
}

// A minimax fit of the tail's logarithm.
fn rough_normal_cdf_f32(x: f32) -> f32 {
    let u = min(abs(x), 16.0);
    let high = fma(fma(-4.17115041e-4, u, 6.69440923e-3), u, -0.0509390491);
    let tail = exp2(fma(fma(fma(high, u, -0.460707312), u, -1.15069248), u, -1.0));
    return select(1.0 - tail, tail, x < 0.0);
}

fn expm1_f32(x: f32) -> f32 {
    return select(exp_f32(x) - 1.0, expm1_near_zero_f32(x), magnitude_f32(x) < 0x3eb17218u);
}

// log(1 + f) for 1 + f between 1/√2 and √2, as 2 atanh(f / (2 + f)).
fn log1p_near_zero_f32(f: f32) -> f32 {
    let s = f / (2.0 + f);
    let z = s * s;
    let series = z * fma(fma(fma(2.0 / 9.0, z, 2.0 / 7.0), z, 2.0 / 5.0), z, 2.0 / 3.0);
    return fma(s, series - f, f);
}

// For a positive finite x = m · 2^e with m near one: log(m), and e.
fn log_parts_f32(x: f32) -> vec2<f32> {
    let parts = unpack_f32(x);
    let shifted = bitcast<u32>(f32(parts.x)) + (0x3f800000u - 0x3f3504f3u);
    let m = bitcast<f32>((shifted & 0x7fffffu) + 0x3f3504f3u);
    return vec2(log1p_near_zero_f32(opaque_f32(m - 1.0)), f32(i32(shifted >> 23u) - 127i + parts.y));
}

fn log_f32(x: f32) -> f32 {
    let parts = log_parts_f32(x);
    let usual = select(x, fma(parts.y, 0.693147181, parts.x), is_finite_f32(x));
    return select(neg_f32(infinity_f32()), select(usual, nan_f32(), sign_bit_f32(x)), bool_from_f32(x));
}

fn log1p_f32(x: f32) -> f32 {
    return select(log_f32(1.0 + x), log1p_near_zero_f32(x), lt_f32(-0.29, x) & lt_f32(x, 0.41));
}

fn tanh_f32(x: f32) -> f32 {
    let t = opaque_f32(expm1_f32(-2.0 * abs_f32(x)));
    // A quotient may be inexact even over one, and 1 + tanh(x) must reach zero.
    return times_sign_f32(select(abs_f32(t / (t + 2.0)), 1.0, bitcast<u32>(t) == 0xbf800000u), x);
}

fn pow_f32(x: f32, y: f32) -> f32 {
    if !bool_from_f32(y) | (bitcast<u32>(x) == 0x3f800000u) { return 1.0; }
    if either_nan_f32(x, y) { return nan_f32(); }
    let size = abs_f32(x);
    let is_whole = floor(y) == y;
    let is_usual = is_finite_f32(x) & bool_from_f32(x);
    if sign_bit_f32(x) & is_usual & !is_whole { return nan_f32(); }
    var result = 1.0;
    if magnitude_f32(x) == 0x3f800000u {
    } else if !is_usual | (magnitude_f32(y) > 0x4f800000u) {
        result = select(0.0, infinity_f32(), (magnitude_f32(x) > 0x3f800000u) != sign_bit_f32(y));
    } else if is_whole & (abs(y) <= 32.0) {
        // Squaring keeps whole powers of whole numbers exact.
        var square = size;
        for (var rest = u32(abs(y)); rest != 0u; rest >>= 1u) {
            result = select(result, result * square, (rest & 1u) == 1u);
            square *= square;
        }
        result = select(result, div_f32(1.0, result), y < 0.0);
    } else {
        // The top half of y times the exponent is exact, so its whole part costs no accuracy.
        let parts = log_parts_f32(size);
        let high = bitcast<f32>(bitcast<u32>(y) & 0xfffff000u);
        let whole = opaque_f32(high * parts.y);
        let rest = fma(opaque_f32(y - high), parts.y, y * parts.x * 1.44269504);
        let n = clamp(round(whole + rest), -200.0, 200.0);
        result = scale_f32(exp_f32((opaque_f32(whole - n) + rest) * 0.693147181), i32(n));
    }
    let is_odd = is_whole & (floor(y * 0.5) != y * 0.5);
    return select(result, times_sign_f32(result, x), is_odd);
}

// For x = n · π/2 + r with x not negative: r, and n modulo four or more.
fn quarter_turns_f32(x: f32) -> vec2<f32> {
    if magnitude_f32(x) < 0x44000000u {
        // Below 512, n times either of the first two parts of π/2 is exact.
        let n = round(x * 0.636619772);
        let r = opaque_f32(fma(n, -5.657970905303955e-5, opaque_f32(fma(n, -1.57073974609375, x))));
        return vec2(fma(n, -9.92093580e-10, r), n);
    }
    // Only 96 bits of 2/π matter: earlier ones add whole turns, and later ones too little.
    let parts = unpack_f32(x);
    let significand = u32(parts.x);
    var turns = vec2(0u);
    var carry = 0u;
    for (var word = 2i; word >= 0i; word--) {
        let bits = two_over_pi(u32(parts.y + 62i + 32i * word));
        let product = add_i64(mul_wide(significand, bits), vec2(carry, 0u));
        turns = vec2(turns.y, product.x);
        carry = product.y;
    }
    let r = f32_from_i64(shift_left(turns, 2u)) * (1.57079633 * 0x1p-64);
    return vec2(select(nan_f32(), r, is_finite_f32(x)), f32((turns.y + 0x20000000u) >> 30u));
}

// The sine of a reduced angle plus `shift` quarter turns.
fn shifted_sine_f32(reduced: vec2<f32>, shift: u32) -> f32 {
    let r = reduced.x;
    let z = r * r;
    let sine = fma(fma(fma(fma(1.0 / 362880.0, z, -1.0 / 5040.0), z, 1.0 / 120.0), z, -1.0 / 6.0), z * r, r);
    let cosine = fma(fma(fma(fma(1.0 / 40320.0, z, -1.0 / 720.0), z, 1.0 / 24.0), z, -0.5), z, 1.0);
    let n = u32(reduced.y) + shift;
    return bitcast<f32>(bitcast<u32>(select(sine, cosine, (n & 1u) == 1u)) ^ ((n & 2u) << 30u));
}

fn sin_f32(x: f32, reduced: vec2<f32>) -> f32 { return times_sign_f32(shifted_sine_f32(reduced, 0u), x); }

fn cos_f32(x: f32, reduced: vec2<f32>) -> f32 { return shifted_sine_f32(reduced, 1u); }

fn atan2_f32(y: f32, x: f32) -> f32 {
    let low = min(magnitude_f32(x), magnitude_f32(y));
    let high = max(magnitude_f32(x), magnitude_f32(y));
    let ratio = select(div_f32(bitcast<f32>(low), bitcast<f32>(high)), f32(high != 0u), low == high);
    // Turning back by an eighth leaves an angle that the Taylor series reaches.
    let is_steep = ratio > 0.414213562;
    let t = select(ratio, (ratio - 1.0) / (ratio + 1.0), is_steep);
    var series = 0.0;
    for (var k = 17.0; k > 0.0; k -= 2.0) { series = fma(series, -t * t, 1.0 / k); }
    var angle = fma(series, t, select(0.0, 0.785398163, is_steep));
    angle = select(angle, 1.57079633 - angle, magnitude_f32(y) > magnitude_f32(x));
    angle = select(angle, 3.14159265 - angle, sign_bit_f32(x));
    return select(times_sign_f32(angle, y), nan_f32(), either_nan_f32(x, y));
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

// From a half on, a fit like erf's of erfc(x) · exp(x²) / t in t = 2 / (2 + x).
fn erfc_f32(x: f32) -> f32 {
    if !lt_f32(0.5, x) { return 1.0 - erf_f32(x); }
    let size = min(x, 10.5);
    let t = 2.0 / (2.0 + size);
    let tail = fma(fma(fma(fma(-0.0646097064, t, 0.308845907), t, -0.531866372), t, 0.323042393), t, -0.0536383465);
    let fit = fma(fma(fma(fma(tail, t, 0.212563261), t, 0.240963906), t, 0.282625854), t, 0.282074302);
    // The square of the top half is exact.
    let high = bitcast<f32>(bitcast<u32>(size) & 0xfffff000u);
    return exp_f32(-high * high) * (exp_f32((high - size) * (high + size)) * t * fit);
}

// Otherwise x - x would fold to zero, also for an infinity.
fn sub_f32(a: f32, b: f32) -> f32 { return a - opaque_f32(b); }
