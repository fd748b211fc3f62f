//! Where a browser's WGSL differs from wgpu's.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

/// The shader as a browser takes it, or `None` if it uses one of wgpu's own extensions.
pub fn for_browsers(wgsl: &str) -> Option<String> {
    if wgsl.contains("enable wgpu_") || wgsl.contains("atomic<f32>") {
        return None;
    }
    let directives = if wgsl.contains("subgroup_") { "enable subgroups;\n" } else { "" };
    Some(format!("{directives}{wgsl}"))
}

/// Writes each shader that a browser could get into `folder`, for its compiler to check.
pub fn save_all(shaders: &[String], folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for wgsl in shaders.iter().filter_map(|wgsl| for_browsers(wgsl)) {
        let name = BuildHasherDefault::<DefaultHasher>::default().hash_one(&wgsl);
        std::fs::write(folder.join(format!("{name:016x}.wgsl")), wgsl)?;
    }
    Ok(())
}

/// The same shader with float16 widened by the hardware, if it widens any.
///
/// Arithmetic stays in float32, and so does the rounding to float16, whose direction WGSL leaves
/// open. So results do not depend on the feature.
pub fn with_f16(wgsl: &str) -> Option<String> {
    let (before, after) = wgsl.split_once("fn decode_f16(")?;
    let native = "fn decode_f16(bits: u32) -> f32 { return f32(bitcast<vec2<f16>>(bits).x); }";
    Some(format!("enable f16;\n{before}fn decode_f16_on_bits({after}\n{native}\n"))
}
