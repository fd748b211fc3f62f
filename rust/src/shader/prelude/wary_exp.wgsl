// For an adapter whose exponential may give anything where the result does not fit, as WGSL allows.

fn rough_exp_f32(x: f32) -> f32 { return select(exp(clamp(x, -110.0, 90.0)), x, is_nan_f32(x)); }
