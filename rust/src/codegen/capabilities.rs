//! What an adapter can do, as far as codegen cares.

use super::prelude;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capabilities {
    /// The size of one binding, a power of two. A larger buffer is held as several pages.
    pub page_bytes: u64,
    /// Storage bindings in one dispatch.
    pub bindings: usize,
    pub workgroup_bytes: u32,
    /// The smallest subgroup, if subgroup operations may be used.
    pub subgroup_size: Option<u32>,
    /// Writing one component of a vector leaves the others to other threads. WGSL does not
    /// promise that, and SPIR-V does.
    pub component_stores: bool,
    pub float_atomics: bool,
    pub float64: bool,
    /// The built-in that widens float16 keeps subnormals, infinities and NaN.
    pub unpacks_halves: bool,
    /// So does the one that narrows to float16, and it rounds to nearest even.
    pub packs_halves: bool,
    pub matrix_units: Option<MatrixUnits>,
    /// The driver may recompile a shader with the values of the uniforms that it branches on.
    pub inlines_uniforms: bool,
    /// About how many threads it takes to keep the adapter busy.
    pub busy_threads: i64,
    /// The [`Work::cost`](super::Work::cost) past which a dispatch runs in bursts. A slow GPU does
    /// that much well within the two seconds after which a desktop's watchdog resets it.
    pub longest_work: u64,
}

/// Cooperative matrices that multiply float16 and sum in float32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixUnits {
    /// The side of a square fragment.
    pub fragment: u32,
    /// The threads in every subgroup.
    pub subgroup: u32,
}

impl Capabilities {
    /// What every WebGPU implementation offers.
    pub const BASELINE: Self = Self {
        page_bytes: 128 << 20,
        bindings: 8,
        workgroup_bytes: 16 << 10,
        subgroup_size: None,
        component_stores: false,
        float_atomics: false,
        float64: false,
        unpacks_halves: false,
        packs_halves: false,
        matrix_units: None,
        inlines_uniforms: false,
        busy_threads: 1 << 16,
        longest_work: 1 << 38,
    };

    /// A shader for 256 workgroups that tries the built-in conversions on every float16. In its one
    /// word it sets bit 0 if widening is inexact, and bit 1 if narrowing is.
    pub fn half_probe() -> String {
        let probe = include_str!("half_probe.wgsl");
        prelude::reached_from(probe) + probe
    }
}
