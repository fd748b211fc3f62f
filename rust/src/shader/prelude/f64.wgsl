// float64, for adapters that have it. They offer arithmetic and roots only, so the rest is series.

fn decode_f64(bits: vec2<u32>) -> f64 { return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u)); }

fn encode_f64(x: f64) -> vec2<u32> { return vec2(u32(bitcast<u64>(x)), u32(bitcast<u64>(x) >> 32u)); }

fn opaque_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) | u64(zero)); }

fn magnitude_f64(x: f64) -> u64 { return bitcast<u64>(x) & 0x7ffffffffffffffflu; }

fn is_nan_f64(x: f64) -> bool { return magnitude_f64(x) > 0x7ff0000000000000lu; }

fn is_finite_f64(x: f64) -> bool { return magnitude_f64(x) < 0x7ff0000000000000lu; }

fn either_nan_f64(a: f64, b: f64) -> bool { return is_nan_f64(a) | is_nan_f64(b); }

fn nan_f64() -> f64 { return decode_f64(vec2(0u, opaque(0x7ff80000u))); }

fn infinity_f64() -> f64 { return decode_f64(vec2(0u, opaque(0x7ff00000u))); }

fn sign_bit_f64(x: f64) -> bool { return is_negative(encode_f64(x)); }

fn neg_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) ^ 0x8000000000000000lu); }

fn times_sign_f64(x: f64, sign: f64) -> f64 { return select(x, neg_f64(x), sign_bit_f64(sign)); }

fn abs_f64(x: f64) -> f64 { return bitcast<f64>(magnitude_f64(x)); }

fn eq_f64(a: f64, b: f64) -> bool { return (a == b) & !either_nan_f64(a, b); }

fn lt_f64(a: f64, b: f64) -> bool { return (a < b) & !either_nan_f64(a, b); }

fn le_f64(a: f64, b: f64) -> bool { return (a <= b) & !either_nan_f64(a, b); }

fn min_f64(a: f64, b: f64) -> f64 { return select(select(b, a, (a < b)), nan_f64(), either_nan_f64(a, b)); }

fn max_f64(a: f64, b: f64) -> f64 { return select(select(a, b, (a < b)), nan_f64(), either_nan_f64(a, b)); }

fn bool_from_f64(x: f64) -> bool { return magnitude_f64(x) != 0lu; }

fn f32_from_f64(x: f64) -> f32 { return f32(x); }

fn i32_from_f64(x: f64) -> i32 {
    return select(bitcast<i32>(0x80000000u), i32(x), lt_f64(abs_f64(x), 2147483648.0lf));
}

fn f64_from_i64(a: vec2<u32>) -> f64 { return f64(bitcast<i32>(a.y)) * 4294967296.0lf + f64(a.x); }

fn i64_from_f64(x: f64) -> vec2<u32> {
    let exponent = u32(magnitude_f64(x) >> 52u);
    if exponent >= 1086u { return vec2(0u, 0x80000000u); }
    let top = shift_left(encode_f64(x), 11u) | vec2(0u, 0x80000000u);
    let magnitude = select(shift_right(top, (1086u - exponent) & 63u), vec2(0u), exponent < 1023u);
    return select(magnitude, neg_i64(magnitude), sign_bit_f64(x));
}

// On the bits, since some drivers round float64 through a narrower integer.
fn trunc_f64(x: f64) -> f64 {
    let exponent = i32(magnitude_f64(x) >> 52u) - 1023i;
    let dropped = u32(select(max(52i - exponent, 0i), 63i, exponent < 0i));
    return bitcast<f64>((bitcast<u64>(x) >> dropped) << dropped);
}

fn floor_f64(x: f64) -> f64 { return select(trunc_f64(x), trunc_f64(x) - 1.0lf, lt_f64(x, trunc_f64(x))); }

fn ceil_f64(x: f64) -> f64 { return neg_f64(floor_f64(neg_f64(x))); }

// Adding 2^52 pushes the fraction out, and the hardware rounds it to even.
fn round_f64(x: f64) -> f64 {
    let rounded = opaque_f64(abs_f64(x) + 4503599627370496.0lf) - 4503599627370496.0lf;
    return select(x, times_sign_f64(rounded, x), lt_f64(abs_f64(x), 4503599627370496.0lf));
}

fn sqrt_f64(x: f64) -> f64 { return select(sqrt(x), nan_f64(), lt_f64(x, 0.0lf)); }

fn rsqrt_f64(x: f64) -> f64 { return opaque_f64(1.0lf) / opaque_f64(sqrt_f64(x)); }

// x = significand · 2^exponent, with a whole significand.
fn significand_f64(x: f64) -> u64 {
    return (bitcast<u64>(x) & 0xffffffffffffflu) | select(0x10000000000000lu, 0lu, (magnitude_f64(x) >> 52u) == 0lu);
}

fn exponent_f64(x: f64) -> i32 { return max(i32(magnitude_f64(x) >> 52u), 1i) - 1075i; }

fn scale_f64(x: f64, n: i32) -> f64 {
    let first = n >> 1u;
    let partly = opaque_f64(x * decode_f64(vec2(0u, u32(first + 1023i) << 20u)));
    return partly * decode_f64(vec2(0u, u32(n - first + 1023i) << 20u));
}

fn rem_f64(a: f64, b: f64) -> f64 {
    if !is_finite_f64(a) | is_nan_f64(b) | !bool_from_f64(b) { return nan_f64(); }
    if magnitude_f64(a) < magnitude_f64(b) { return a; }
    var rest = significand_f64(a) % significand_f64(b);
    for (var left = exponent_f64(a) - exponent_f64(b); left > 0i; left -= 11i) {
        rest = (rest << u32(min(left, 11i))) % significand_f64(b);
    }
    return times_sign_f64(scale_f64(f64(rest), exponent_f64(b)), a);
}

fn expm1_near_zero_f64(r: f64) -> f64 {
    var series = 0.0lf;
    for (var k = 14i; k > 0i; k--) { series = (1.0lf + series) * (r / f64(k)); }
    return series;
}

fn exp_f64(x: f64) -> f64 {
    if is_nan_f64(x) { return x; }
    let bounded = max_f64(min_f64(x, 710.0lf), -750.0lf);
    let n = round_f64(bounded * 1.4426950408889634lf);
    let r = opaque_f64(bounded - n * 0.6931471803691238lf) - n * 1.9082149292705877e-10lf;
    return scale_f64(1.0lf + expm1_near_zero_f64(r), i32(n));
}

fn expm1_f64(x: f64) -> f64 {
    if lt_f64(abs_f64(x), 0.35lf) { return expm1_near_zero_f64(x); }
    return exp_f64(x) - 1.0lf;
}

// The sum of z^k / (2k + 1): atanh(s) / s for z = s², and atan(s) / s for z = -s².
fn odd_series_f64(z: f64, last: i32) -> f64 {
    var series = 0.0lf;
    for (var k = last; k > 0i; k -= 2i) { series = series * z + 1.0lf / f64(k); }
    return series;
}

fn log1p_near_zero_f64(f: f64) -> f64 {
    let s = f / (2.0lf + f);
    return 2.0lf * s * odd_series_f64(s * s, 23i);
}

fn log_f64(x: f64) -> f64 {
    if !bool_from_f64(x) { return neg_f64(infinity_f64()); }
    if sign_bit_f64(x) { return nan_f64(); }
    if !is_finite_f64(x) { return x; }
    let shifted = encode_f64(f64(significand_f64(x))) + vec2(0u, 0x3ff00000u - 0x3fe6a09eu);
    let m = decode_f64(vec2(shifted.x, (shifted.y & 0xfffffu) + 0x3fe6a09eu));
    let e = f64(i32(shifted.y >> 20u) - 1023i + exponent_f64(x));
    return e * 0.6931471805599453lf + log1p_near_zero_f64(opaque_f64(m - 1.0lf));
}

fn log1p_f64(x: f64) -> f64 {
    if lt_f64(-0.29lf, x) & lt_f64(x, 0.41lf) { return log1p_near_zero_f64(x); }
    return log_f64(1.0lf + x);
}

fn tanh_f64(x: f64) -> f64 {
    let t = opaque_f64(expm1_f64(-2.0lf * abs_f64(x)));
    return times_sign_f64(abs_f64(t / (t + 2.0lf)), x);
}

fn pow_f64(x: f64, y: f64) -> f64 {
    if !bool_from_f64(y) | eq_f64(x, 1.0lf) { return 1.0lf; }
    if either_nan_f64(x, y) { return nan_f64(); }
    let is_whole = trunc_f64(y) == y;
    if lt_f64(x, 0.0lf) & is_finite_f64(x) & !is_whole { return nan_f64(); }
    var result = 1.0lf;
    if is_whole & lt_f64(abs_f64(y), 1024.5lf) {
        var square = abs_f64(x);
        for (var rest = u32(abs_f64(y)); rest != 0u; rest >>= 1u) {
            result = select(result, result * square, (rest & 1u) == 1u);
            square *= square;
        }
        result = select(result, 1.0lf / result, sign_bit_f64(y));
    } else if !eq_f64(x, -1.0lf) {
        result = exp_f64(y * log_f64(abs_f64(x)));
    }
    return select(result, times_sign_f64(result, x), is_whole & (trunc_f64(y * 0.5lf) != y * 0.5lf));
}

// The sine of |x| plus `shift` quarter turns, reduced with 192 bits of 2/π.
fn shifted_sine_f64(x: f64, shift: u32) -> f64 {
    if !is_finite_f64(x) { return nan_f64(); }
    var r = abs_f64(x);
    var n = shift;
    if r > 0.785lf {
        let significand = significand_f64(x);
        // The last four words of the product, lowest first.
        var turns = vec4(0u);
        var carry = 0lu;
        for (var word = 5i; word >= 0i; word--) {
            let bits = u64(two_over_pi(u32(exponent_f64(x) + 62i + 32i * word)));
            let low = (significand & 0xfffffffflu) * bits + (carry & 0xfffffffflu);
            turns = vec4(turns.yzw, u32(low));
            carry = (significand >> 32u) * bits + (low >> 32u) + (carry >> 32u);
        }
        n += (turns.w + 0x20000000u) >> 30u;
        let top = f64(bitcast<i32>(turns.w << 2u) >> 2u);
        let word = 4294967296.0lf;
        let upper = opaque_f64(opaque_f64(top * word + f64(turns.z)) * word + f64(turns.y));
        r = scale_f64(upper * word + f64(turns.x), -126i) * 1.5707963267948966lf;
    }
    var series = 1.0lf;
    for (var k = 19i - i32(n & 1u); k > 1i; k -= 2i) { series = 1.0lf - series * r * r / f64(k * (k - 1i)); }
    let value = select(r * series, series, (n & 1u) == 1u);
    return select(value, neg_f64(value), (n & 2u) == 2u);
}

fn sin_f64(x: f64) -> f64 { return times_sign_f64(shifted_sine_f64(x, 0u), x); }

fn cos_f64(x: f64) -> f64 { return shifted_sine_f64(x, 1u); }

fn atan2_f64(y: f64, x: f64) -> f64 {
    if either_nan_f64(x, y) { return nan_f64(); }
    let low = min_f64(abs_f64(x), abs_f64(y));
    let high = max_f64(abs_f64(x), abs_f64(y));
    let ratio = select(low / high, f64(bool_from_f64(high)), low == high);
    let is_steep = ratio > 0.41421356237309503lf;
    let t = select(ratio, (ratio - 1.0lf) / (ratio + 1.0lf), is_steep);
    var angle = t * odd_series_f64(-t * t, 43i) + select(0.0lf, 0.7853981633974483lf, is_steep);
    angle = select(angle, 1.5707963267948966lf - angle, magnitude_f64(y) > magnitude_f64(x));
    return times_sign_f64(select(angle, 3.141592653589793lf - angle, sign_bit_f64(x)), y);
}

// erf(x) for |x| up to 1.5, by a series whose terms share a sign.
fn erf_near_zero_f64(x: f64) -> f64 {
    var series = 1.0lf;
    for (var k = 55i; k > 1i; k -= 2i) { series = 1.0lf + series * 2.0lf * x * x / f64(k); }
    return 1.1283791670955126lf * x * series * exp_f64(-x * x);
}

// erfc(x) from 1.5 on, by its continued fraction.
fn erfc_far_f64(x: f64) -> f64 {
    let size = min_f64(x, 28.0lf);
    var fraction = size;
    for (var k = 100i; k > 0i; k--) { fraction = size + 0.5lf * f64(k) / fraction; }
    return 0.5641895835477563lf * exp_f64(-size * size) / fraction;
}

fn erf_f64(x: f64) -> f64 {
    if lt_f64(abs_f64(x), 1.5lf) { return erf_near_zero_f64(x); }
    return times_sign_f64(1.0lf - erfc_far_f64(abs_f64(x)), x);
}

fn erfc_f64(x: f64) -> f64 {
    if lt_f64(1.5lf, x) { return erfc_far_f64(x); }
    return 1.0lf - erf_f64(x);
}

fn sub_f64(a: f64, b: f64) -> f64 { return a - opaque_f64(b); }

fn rough_div_f64(a: f64, b: f64) -> f64 { return a / b; }

fn div_f64(a: f64, b: f64) -> f64 { return rough_div_f64(a, opaque_f64(b)); }
