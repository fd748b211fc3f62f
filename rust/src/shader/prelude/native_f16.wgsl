// For a browser with the shader-f16 feature. Arithmetic stays in float32, and so does the rounding to
// float16, whose direction WGSL leaves open. So results do not depend on the feature.

fn decode_f16(bits: u32) -> f32 { return f32(bitcast<vec2<f16>>(bits).x); }
