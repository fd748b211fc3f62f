// For tests: quotients are up to two units in the last place off, and `fma` rounds its product.

fn rough_div_f32(a: f32, b: f32) -> f32 {
    let bits = bitcast<u32>(a / b);
    let is_usual = (bits & 0x7fffffffu) - 0x1000000u < 0x7d000000u;
    return bitcast<f32>(select(bits, bits + bitcast<u32>(b) % 5u - 2u, is_usual));
}

fn rough_div_f64(a: f64, b: f64) -> f64 {
    let bits = bitcast<u64>(a / b);
    let is_usual = (u32(bits >> 52u) & 0x7ffu) - 2u < 2042u;
    return bitcast<f64>(select(bits, bits + u64(u32(bitcast<u64>(b) >> 32u) % 5u) - 2lu, is_usual));
}

fn residual_f32(a: f32, b: f32, quotient: f32) -> f32 { return a - opaque_f32(quotient * b); }
