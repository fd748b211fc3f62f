// Indices, 32-bit integers, and the narrow floats.

// The same bits, but unknown to the shader compiler.
fn opaque(bits: u32) -> u32 { return bits | zero; }

fn opaque_f32(x: f32) -> f32 { return bitcast<f32>(opaque(bitcast<u32>(x))); }

// A sum or a product that the compiler must not merge with another.
fn unregrouped_f32(x: f32) -> f32 { return opaque_f32(x); }

fn signed_index(index: u32) -> i32 { return bitcast<i32>(index); }

fn within(index: u32, last: u32) -> u32 { return u32(clamp(bitcast<i32>(index), 0i, i32(last))); }

fn fault(bit: u32) { atomicOr(&faults, bit); }

fn checked_i32(index: i32, size: u32) -> i32 {
    if bitcast<u32>(index) < size { return index; }
    fault(1u);
    return -1i;
}

fn checked_i64(index: vec2<u32>, size: u32) -> i32 {
    return checked_i32(select(-1i, bitcast<i32>(index.x), index.y == 0u), size);
}

// On magnitudes, since drivers disagree about signs and the smallest number over -1.
fn div_i32(a: i32, b: i32) -> i32 {
    if b == 0i { fault(2u); }
    let quotient = bitcast<u32>(abs(a)) / max(bitcast<u32>(abs(b)), 1u);
    return bitcast<i32>(select(quotient, 0u - quotient, (a ^ b) < 0i));
}

fn rem_i32(a: i32, b: i32) -> i32 { return a - div_i32(a, b) * b; }

fn pow_i32(base: i32, exponent: i32) -> i32 {
    if exponent < 0i && abs(base) != 1i { return 0i; }
    var result = 1i;
    var square = base;
    for (var rest = bitcast<u32>(exponent); rest != 0u; rest >>= 1u) {
        result *= select(1i, square, (rest & 1u) == 1u);
        square *= square;
    }
    return result;
}

fn shl_i32(a: i32, count: i32) -> i32 { return select(0i, a << (u32(count) & 31u), u32(count) < 32u); }

fn shr_i32(a: i32, count: i32) -> i32 { return a >> min(u32(count), 31u); }

// The low and high words of a product.
fn mul_wide(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let middle = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let other = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u));
}

// The built-in may flush subnormals and need not keep infinities, so this works on the bits.
fn decode_f16(bits: u32) -> f32 {
    let magnitude = bits & 0x7fffu;
    let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return bitcast<f32>(select(normal, subnormal, magnitude < 0x400u) | ((bits & 0x8000u) << 16u));
}

// Rounds to nearest even, which the built-in does not promise.
fn encode_f16(x: f32) -> u32 {
    let magnitude = magnitude_f32(x);
    let normal = min((magnitude - 0x37fff001u + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
    // Adding a half leaves just the bits that a subnormal keeps, rounded.
    let subnormal = bitcast<u32>(bitcast<f32>(magnitude) + 0.5) - 0x3f000000u;
    let rounded = select(normal, subnormal, magnitude < 0x38800000u);
    return select(rounded, 0x7e00u, magnitude > 0x7f800000u) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// These stand in where the adapter's built-ins proved exact.
fn unpack_f16(bits: u32) -> f32 { return unpack2x16float(bits).x; }

fn pack_f16_pair(pair: vec2<f32>) -> u32 { return pack2x16float(pair); }

fn unpack_f16_pair(word: u32) -> vec2<f32> { return unpack2x16float(opaque(word)); }

fn encode_bf16(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan_f32(x));
}

// Two bfloat16 whose sum is about x. Of an infinity or NaN the high one keeps only the sign, since
// it also meets the other operand's low part, which may be zero or have the other sign.
fn high_bf16(x: f32) -> f32 {
    return select(times_sign_f32(1.0, x), bitcast<f32>(bitcast<u32>(x) & 0xffff0000u), is_finite_f32(x));
}

fn low_bf16(x: f32) -> f32 { return x - high_bf16(x); }

// The 32 bits of 2/π that begin `position` bits into it, counting 64 zeros before the point.
fn two_over_pi(position: u32) -> u32 {
    var words = array<u32, 41>(
        0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
        0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu,
        0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u,
        0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu,
        0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau,
        0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu, 0xf0cfbc20u,
    );
    let at = min(position / 32u, 39u);
    return shift_left(vec2(words[at + 1u], words[at]), position % 32u).y;
}
