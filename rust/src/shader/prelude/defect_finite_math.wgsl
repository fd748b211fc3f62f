// For tests: every float is taken to be finite.

fn bits_f32(x: f32) -> u32 {
    return min(bitcast<u32>(x) & 0x7fffffffu, 0x7f7fffffu) | (bitcast<u32>(x) & 0x80000000u);
}
