//! Turns a program and one call's sizes into a plan: dispatches of WGSL, as plain data.
//!
//! It needs no GPU, only a description of one. Each kernel goes through these steps:
//!
//! 1. [`planner`] fixes its sizes, which makes it a problem.
//! 2. [`split_k`] cuts a long inner axis into partial results and their merge, and [`sorting`]
//!    and [`fourier`] turn a long sort or transform into passes.
//! 3. [`paging`] cuts it into boxes whose pages fit in the bindings.
//! 4. [`config`] picks one of the schedules in [`crate::kernels`].
//! 5. [`dispatch`] has that schedule write the shader.
//!
//! A kernel that is a routine goes to [`routine`] instead. Once the splits are settled,
//! [`merge_fusion`] may move a merge into the next kernel.

mod config;
mod dispatch;
mod fourier;
mod merge_fusion;
mod multi_pass;
mod paging;
mod planner;
mod routine;
mod sorting;
mod split_k;
mod uniforms;
mod work;
mod worst_case;

pub use config::Config;
pub use dispatch::Dispatch;
pub use planner::{KernelPlan, MAX_ELEMENTS, Plan};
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
    #[error(
        "The matrices of {kernel} are too large: they take {why}. \
         Fix: use smaller matrices or a smaller batch, or run this op on the CPU."
    )]
    MatrixTooLarge { kernel: String, why: String },
}
