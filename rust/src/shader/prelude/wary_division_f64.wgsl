// For an adapter that does not round float64 quotients to the nearest.

fn high_half_f64(x: f64) -> f64 { return bitcast<f64>(bitcast<u64>(x) & 0xfffffffff8000000lu); }

// As in float32: scaling, and a Newton step whose residual comes from the products of halves.
fn div_f64(a: f64, b: f64) -> f64 {
    let exponent = u32(magnitude_f64(b) >> 52u);
    let scale = select(select(1.0lf, 0.25lf, exponent > 2040u), 0x1p500lf, exponent < 400u);
    let top = opaque_f64(a * scale);
    let divisor = opaque_f64(b * scale);
    let rough = opaque_f64(rough_div_f64(top, divisor));
    let high = vec2(high_half_f64(rough), high_half_f64(divisor));
    let low = vec2(opaque_f64(rough - high.x), opaque_f64(divisor - high.y));
    var rest = opaque_f64(top - high.x * high.y);
    rest = opaque_f64(rest - high.x * low.y);
    rest = opaque_f64(rest - low.x * high.y);
    let better = rough + rough_div_f64(opaque_f64(rest - low.x * low.y), divisor);
    let is_usual = bool_from_f64(rough) & (u32(magnitude_f64(top) >> 52u) > 128u);
    return select(rough, better, is_finite_f64(better) & is_usual);
}
