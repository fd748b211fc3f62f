//! Where a browser's WGSL differs from wgpu's.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use crate::shader::{Features, Shader};

/// A shader's text as a browser takes it, or `None` if it uses one of wgpu's own extensions.
pub fn for_browsers(wgsl: &str, features: Features) -> Option<String> {
    // Tint takes the private `zero` behind `opaque` to differ between threads, which it never does.
    let with_subgroups = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
    let directives = if features.subgroups { with_subgroups } else { "" };
    features.are_standard().then(|| format!("{directives}{wgsl}"))
}

/// Writes each shader that a browser could get into `folder`, for its compiler to check.
pub fn save_all(shaders: &[Shader], folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for wgsl in shaders.iter().filter_map(|shader| for_browsers(&shader.wgsl, shader.features)) {
        let name = BuildHasherDefault::<DefaultHasher>::default().hash_one(&wgsl);
        std::fs::write(folder.join(format!("{name:016x}.wgsl")), wgsl)?;
    }
    Ok(())
}
