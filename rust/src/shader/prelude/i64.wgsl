// 64-bit integers as a low and a high word, on every adapter: one exact path to test.

fn add_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn sub_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }

fn mul_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return mul_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

fn neg_i64(a: vec2<u32>) -> vec2<u32> { return sub_i64(vec2(0u), a); }

fn is_negative(a: vec2<u32>) -> bool { return a.y >= 0x80000000u; }

fn abs_i64(a: vec2<u32>) -> vec2<u32> { return select(a, neg_i64(a), is_negative(a)); }

fn eq_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return all(a == b); }

fn lt_i64(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(bitcast<i32>(a.y) < bitcast<i32>(b.y), (a.x < b.x), a.y == b.y);
}

fn le_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return !lt_i64(b, a); }

fn min_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, lt_i64(a, b)); }

fn max_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, lt_i64(a, b)); }

// `count` is below 64.
fn shift_left(a: vec2<u32>, count: u32) -> vec2<u32> {
    let n = count & 31u;
    let high = (a.y << n) | ((a.x >> 1u) >> (31u - n));
    return select(vec2(a.x << n, high), vec2(0u, a.x << n), count >= 32u);
}

// `count` is below 64. Zeros come in.
fn shift_right(a: vec2<u32>, count: u32) -> vec2<u32> {
    let n = count & 31u;
    let low = (a.x >> n) | ((a.y << 1u) << (31u - n));
    return select(vec2(low, a.y >> n), vec2(a.y >> n, 0u), count >= 32u);
}

fn shl_i64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
    return select(vec2(0u), shift_left(a, count.x & 63u), count.y == 0u && count.x < 64u);
}

fn shr_i64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
    let fill = vec2(select(0u, 0xffffffffu, is_negative(a)));
    return shift_right(a ^ fill, select(63u, min(count.x, 63u), count.y == 0u)) ^ fill;
}

fn leading_zeros(a: vec2<u32>) -> u32 {
    return select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u);
}

fn div_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if all(b == vec2(0u)) {
        fault(2u);
        return b;
    }
    var rest = abs_i64(a);
    let divisor = abs_i64(b);
    var quotient = vec2(0u);
    if (rest.y | divisor.y) == 0u {
        quotient.x = rest.x / divisor.x;
    } else {
        for (var bit = i32(leading_zeros(divisor)) - i32(leading_zeros(rest)); bit >= 0i; bit--) {
            let part = shift_left(divisor, u32(bit));
            if select(part.y < rest.y, part.x <= rest.x, part.y == rest.y) {
                rest = sub_i64(rest, part);
                quotient |= shift_left(vec2(1u, 0u), u32(bit));
            }
        }
    }
    return select(quotient, neg_i64(quotient), is_negative(a ^ b));
}

fn rem_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return sub_i64(a, mul_i64(div_i64(a, b), b)); }

fn pow_i64(base: vec2<u32>, exponent: vec2<u32>) -> vec2<u32> {
    var result = vec2(1u, 0u);
    if is_negative(exponent) && !eq_i64(abs_i64(base), result) { return vec2(0u); }
    var square = base;
    for (var rest = exponent; any(rest != vec2(0u)); rest = shift_right(rest, 1u)) {
        result = select(result, mul_i64(result, square), (rest.x & 1u) == 1u);
        square = mul_i64(square, square);
    }
    return result;
}

fn bool_from_i64(a: vec2<u32>) -> bool { return (a.x | a.y) != 0u; }

fn i64_from_i32(a: i32) -> vec2<u32> { return bitcast<vec2<u32>>(vec2(a, a >> 31u)); }

// Rounds to nearest even on the bits: going through two floats would round twice.
fn f32_from_i64(a: vec2<u32>) -> f32 {
    let zeros = leading_zeros(abs_i64(a));
    let top = shift_left(abs_i64(a), zeros & 63u);
    let dropped = (top.y & 0xffu) | u32(top.x != 0u);
    let up = u32(dropped + ((top.y >> 8u) & 1u) > 0x80u);
    let bits = ((189u - zeros) << 23u) + (top.y >> 8u) + up;
    return bitcast<f32>(select(bits, 0u, zeros == 64u) | (a.y & 0x80000000u));
}

// What does not fit becomes the smallest integer, as on x86.
fn i64_from_f32(x: f32) -> vec2<u32> {
    let bits = bits_f32(x);
    let exponent = (bits >> 23u) & 0xffu;
    if exponent >= 190u { return vec2(0u, 0x80000000u); }
    let top = vec2(0u, (bits << 8u) | 0x80000000u);
    let magnitude = select(shift_right(top, (190u - exponent) & 63u), vec2(0u), exponent < 127u);
    return select(magnitude, neg_i64(magnitude), bits >= 0x80000000u);
}

// Threefry 2×32 with 20 rounds (Salmon and others, 2011).
fn random_i64(key: vec2<u32>, counter: vec2<u32>) -> vec2<u32> {
    let parity = key.x ^ key.y ^ 0x1bd11bdau;
    let first = vec4(13u, 15u, 26u, 6u);
    let second = vec4(17u, 29u, 16u, 24u);
    var x = threefry_rounds(counter + key, first) + vec2(key.y, parity + 1u);
    x = threefry_rounds(x, second) + vec2(parity, key.x + 2u);
    x = threefry_rounds(x, first) + vec2(key.x, key.y + 3u);
    x = threefry_rounds(x, second) + vec2(key.y, parity + 4u);
    return threefry_rounds(x, first) + vec2(parity, key.x + 5u);
}

fn threefry_rounds(x: vec2<u32>, turns: vec4<u32>) -> vec2<u32> {
    return threefry_mix(threefry_mix(threefry_mix(threefry_mix(x, turns.x), turns.y), turns.z), turns.w);
}

fn threefry_mix(x: vec2<u32>, turn: u32) -> vec2<u32> {
    return vec2(x.x + x.y, ((x.y << turn) | (x.y >> (32u - turn))) ^ (x.x + x.y));
}
