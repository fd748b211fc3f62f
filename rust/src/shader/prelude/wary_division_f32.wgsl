// For an adapter whose `fma` rounds its product.

// Products of twelve-bit halves are exact (Dekker, 1971), unless they underflow.
fn residual_f32(a: f32, b: f32, quotient: f32) -> f32 {
    let high = bitcast<vec2<f32>>(bitcast<vec2<u32>>(vec2(quotient, b)) & vec2(0xfffff000u));
    let low = vec2(opaque_f32(quotient - high.x), opaque_f32(b - high.y));
    var rest = opaque_f32(fma(-high.x, high.y, a));
    rest = opaque_f32(fma(-high.x, low.y, rest));
    rest = opaque_f32(fma(-low.x, high.y, rest));
    return select(opaque_f32(fma(-low.x, low.y, rest)), 0.0, magnitude_f32(a) < 0x12800000u);
}
