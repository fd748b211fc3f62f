//! Typed shader statements, and the WGSL that they print as.
//!
//! A [`Builder`] hands out [`Val`]s, which combine with Rust's operators, and [`Place`]s, which are
//! read and assigned. It records the bindings, features and prelude functions that they need as they
//! are made, so nothing ever has to read the printed text.

mod builder;
mod memory;
pub mod peaks;
mod prelude;
pub mod probes;
#[cfg(feature = "runtime")]
pub mod spirv;
mod syntax;
#[cfg(feature = "runtime")]
mod translate;
mod types;
mod value;
mod wgsl;

pub use builder::{Builder, Function};
pub use memory::{Array, Place, SharedArray};
pub use syntax::Builtin;
#[cfg(feature = "runtime")]
pub use translate::{Translation, translate};
pub use types::{Role, Scalar, Ty};
pub use value::Val;

/// The fault bit for an index out of range. The prelude sets these.
pub const INDEX_FAULT: u32 = 1;
/// The fault bit for an integer division by zero.
pub const DIVISION_FAULT: u32 = 2;
/// A shader went past the end of a buffer or array. Only shaders built for tests look.
pub const BOUNDS_FAULT: u32 = 4;

/// A module whose entry point is `main`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shader {
    pub wgsl: String,
    pub bindings: Vec<Binding>,
    pub features: Features,
    pub workgroup_bytes: u32,
    /// If the target asks for it and the shader widens float16: the same with the hardware's widening.
    pub wgsl_f16: Option<String>,
}

/// What one binding of group 0 holds. Bindings are numbered in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    /// Uniform words: a zero that the compiler cannot see, then the dynamic sizes.
    Parameters,
    /// The call's scalars, as uniforms of eight bytes each.
    Scalars,
    /// One word of fault bits.
    Faults,
    /// One page of a buffer.
    Storage { writable: bool },
}

/// What a shader uses beyond core WGSL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features {
    /// The threads of a subgroup then have neighbouring numbers.
    pub subgroups: bool,
    pub tensor_cores: bool,
    pub float_atomics: bool,
    pub float64: bool,
    pub float16: bool,
    /// WGSL has no such type, so `f16` stands for it until the module is SPIR-V.
    pub bfloat16: bool,
    /// WGSL cannot name a fragment's elements, so stubs stand for that until the module is SPIR-V.
    pub fragment_elements: bool,
    /// The M, N and K of its products, if the squares in the WGSL only stand for those.
    pub oblong_fragments: Option<[u32; 3]>,
    /// Fragments lie in arrays of vectors, which Metal does not allow.
    pub fragments_in_vectors: bool,
}

impl Features {
    /// Whether they all belong to standard WebGPU.
    pub fn are_standard(self) -> bool {
        !(self.tensor_cores || self.float_atomics || self.float64)
    }
}
