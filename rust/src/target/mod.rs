//! What an adapter can do, as far as planning cares.

mod defect;
mod tensor_cores;

use std::hash::{Hash, Hasher};

use serde::Deserialize;

pub use defect::Defect;
pub use tensor_cores::{FragmentLayout, FragmentLayouts, TensorCores};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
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
    /// The compiler leaves tests for NaN and infinity in place, even where it sees the floats.
    pub keeps_special_values: bool,
    /// The built-in exponential ends in zero and in infinity, and keeps NaN.
    pub exp_saturates: bool,
    /// The usual division gives the float32 nearest to the quotient.
    pub divides_f32: bool,
    /// Likewise for float64.
    pub divides_f64: bool,
    pub tensor_cores: Option<TensorCores>,
    /// The driver may recompile a shader with the values of the uniforms that it branches on.
    pub inlines_uniforms: bool,
    /// It may be one of Mesa's that look for such uniforms, which can take for ever.
    pub walks_uniforms: bool,
    /// About how many threads it takes to keep the adapter busy.
    pub busy_threads: i64,
    /// The 32-bit registers that a thread of the smallest subgroup has before it spills.
    pub registers: u32,
    /// How many times slower its memory is, beside its arithmetic, than the cost models assume.
    pub memory_slowness: u32,
    /// The [`Work::worst_cost`](crate::plan::Work::worst_cost) past which a dispatch runs in
    /// bursts. The GPU does that much well within the two seconds that a desktop's watchdog allows.
    pub longest_work: u64,
    /// Shaders that widen float16 also come in a form for browsers with the shader-f16 feature.
    pub wants_f16_variants: bool,
    /// For tests: shaders report each access out of bounds, through a binding beyond `bindings`.
    pub detects_overruns: bool,
    /// For tests: what shaders are made to get wrong.
    #[serde(skip)]
    pub defect: Option<Defect>,
}

impl Target {
    /// Threads that keep one of the GPU's multiprocessors busy.
    pub const MULTIPROCESSOR_THREADS: i64 = 512;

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
        keeps_special_values: false,
        exp_saturates: false,
        divides_f32: false,
        divides_f64: false,
        tensor_cores: None,
        inlines_uniforms: false,
        walks_uniforms: true,
        busy_threads: 1 << 16,
        registers: 256,
        memory_slowness: 1,
        longest_work: 1 << 38,
        wants_f16_variants: false,
        detects_overruns: false,
        defect: None,
    };
}

impl Default for Target {
    fn default() -> Self {
        Self::BASELINE
    }
}

impl Hash for Target {
    /// Without the speed, whose measure varies, so that the disk cache's keys do not.
    fn hash<H: Hasher>(&self, state: &mut H) {
        format!("{:?}", Self { longest_work: 0, ..self.clone() }).hash(state);
    }
}
