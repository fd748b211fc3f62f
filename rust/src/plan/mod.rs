//! Turns a program and one call's sizes into a plan: dispatches of WGSL, as plain data.
//!
//! It needs no GPU, only a description of one. Each kernel goes through these steps:
//!
//! 1. [`problem`] fixes its sizes.
//! 2. [`segments`] cuts a long inner axis into partial results and their merge, and [`sorting`]
//!    turns a sort into passes.
//! 3. [`paging`] cuts it into boxes whose pages fit in the bindings.
//! 4. [`schedule`] picks how threads share the work.
//! 5. A module of [`family`] lays out those threads, and [`emitter`] writes the scalar program.

mod access;
mod alternatives;
mod defects;
mod emitter;
mod family;
mod lanes;
mod overruns;
mod paging;
mod planner;
mod prelude;
pub mod probes;
mod problem;
mod range;
mod scalar;
mod schedule;
mod segments;
mod shader;
mod sorting;
mod tiling;
#[cfg(feature = "runtime")]
mod translate;
mod uniforms;
mod work;
mod worst_case;

use crate::target::{Target, TensorCores};
pub use planner::{Dispatch, KernelPlan, MAX_ELEMENTS, Plan, Slot};
pub use scalar::{BOUNDS_FAULT, DIVISION_FAULT, INDEX_FAULT};
pub use schedule::Overrides;
pub use shader::{Binding, Shader};
#[cfg(feature = "runtime")]
pub use translate::{Translation, translate};
pub use work::Work;

/// Why a valid program cannot run with these sizes on this adapter.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "A size in {0} is negative or undefined. \
         Fix: pass sizes in the range that the program was built for."
    )]
    BadSize(String),
    #[error(
        "{what} spans {elements} elements, and the most is {MAX_ELEMENTS}. \
         Fix: split the tensor, or use a smaller batch."
    )]
    TooLarge { what: String, elements: i64 },
    #[error(
        "Kernel {0} needs more buffers at once than this adapter can bind. \
         Fix: split its largest tensors."
    )]
    TooManyBindings(String),
    #[error(
        "Kernel {0} computes in float64, which this adapter lacks. \
         Fix: convert the tensors with .float()."
    )]
    NoFloat64(String),
    #[error("The forced schedule does not fit: {0}. Fix: force another.")]
    BadSchedule(String),
}
