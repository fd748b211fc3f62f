//! Translates WGSL for the platforms that are not at hand, to show that they would accept it.

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::Shader;

pub struct Translation {
    pub msl: String,
    pub hlsl: String,
}

/// Validates a shader with naga, and writes it for Metal and for Direct3D 12, with no checks added.
pub fn translate(Shader { wgsl, features, .. }: &Shader) -> Result<Translation, String> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all())
        .validate(&module)
        .map_err(|error| error.emit_to_string(wgsl))?;
    // Each platform gets only what its adapters would: float64 is for Vulkan alone, and
    // Direct3D has neither atomic floats nor tensor cores.
    let mut translation = Translation { msl: String::new(), hlsl: String::new() };
    if !(features.float64 || features.fragments_in_vectors) {
        let options = msl::Options {
            lang_version: (3, 0),
            fake_missing_bindings: true,
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        let written = msl::write_string(&module, &info, &options, &msl::PipelineOptions::default());
        translation.msl = written.map_err(|error| format!("MSL: {error}"))?.0;
    }
    if features.are_standard() {
        let options = hlsl::Options {
            shader_model: hlsl::ShaderModel::V6_0,
            zero_initialize_workgroup_memory: false,
            restrict_indexing: false,
            force_loop_bounding: false,
            ..Default::default()
        };
        hlsl::Writer::new(&mut translation.hlsl, &options, &hlsl::PipelineOptions::default())
            .write(&module, &info, None)
            .map_err(|error| format!("HLSL: {error}"))?;
    }
    Ok(translation)
}
