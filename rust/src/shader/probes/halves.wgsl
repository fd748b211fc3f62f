@group(0) @binding(0) var<storage, read_write> inexact: atomic<u32>;

fn agree(a: f32, b: f32) -> bool {
    return (bitcast<u32>(a) == bitcast<u32>(b)) | (is_nan_f32(a) & is_nan_f32(b));
}

fn try_narrowing(bits: u32) {
    let x = bitcast<f32>(bits);
    let packed = vec2(opaque(pack_f16_pair(vec2(x, 0.0))), pack_f16_pair(vec2(1.0, x)) >> 16u);
    let wanted = decode_f16(encode_f16(x));
    if !agree(decode_f16(packed.x), wanted) | !agree(decode_f16(packed.y), wanted) { atomicOr(&inexact, 2u); }
}

var<private> zero: u32;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    zero = id.y;
    let x = decode_f16(id.x);
    if !agree(unpack_f16(id.x), x) | !agree(unpack_f16_pair(id.x << 16u).y, x) { atomicOr(&inexact, 1u); }
    // The number itself, one of any size, and both sides of the tie above a subnormal or a normal.
    try_narrowing(bitcast<u32>(x));
    try_narrowing(id.x << 16u);
    for (var step = 0u; step < 3u; step++) {
        try_narrowing(bitcast<u32>(x + times_sign_f32(0x1p-25f, x)) + step - 1u);
        try_narrowing(bitcast<u32>(x) + 0xfffu + step);
    }
}
