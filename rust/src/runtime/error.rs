//! What can go wrong at run time. Each message gives the cause and a fix.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Fault;
use crate::{ir, plan};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Program(#[from] ir::Error),
    #[error(transparent)]
    Plan(#[from] plan::Error),
    #[error(
        "No GPU adapter was found. Fix: install your GPU's Vulkan, Metal or Direct3D 12 driver, \
         or a software one (on Debian or Ubuntu: apt-get install mesa-vulkan-drivers)."
    )]
    NoAdapter,
    #[error(
        "No GPU adapter matches {wanted:?}. Fix: set TORCH_WEBGPU_ADAPTER to the number or part \
         of the name of one of these, or unset it: {found}."
    )]
    UnknownAdapter { wanted: String, found: String },
    #[error("{name} is {value:?}. Fix: set it to {valid}, or unset it.")]
    Setting { name: &'static str, value: String, valid: &'static str },
    #[error("A call does not fit its program: {0}. Fix: pass what the program declares.")]
    Arguments(String),
    #[error(
        "An index is out of range for the dimension that it selects from. \
         Fix: check the index tensors, such as token ids against the embedding's size."
    )]
    IndexOutOfRange,
    #[error("ZeroDivisionError: an integer was divided by zero. Fix: check the divisor.")]
    DivisionByZero,
    #[error(
        "This tensor holds nothing valid: before it was last written, {0}, and work went on until \
         that was known. Fix: check the indices or divisors, and create the tensor again or \
         overwrite all of it, as load_state_dict and zero_ do."
    )]
    Spoiled(Fault),
    #[error(
        "The GPU ran out of memory. It was asked for {wanted} more bytes, with {held} held{}. \
         Fix: use a smaller batch or model, or free other GPU memory.",
        limit.map_or(String::new(), |bytes| format!(" and TORCH_WEBGPU_MEMORY_LIMIT at {bytes}"))
    )]
    OutOfMemory { wanted: u64, held: u64, limit: Option<u64> },
    #[error(
        "The GPU was lost, as when its driver resets, and with it all that it held. \
         Fix: create or load the tensors and models that were on it again."
    )]
    Lost,
    #[error("The wait for the GPU was interrupted. Fix: call again.")]
    Interrupted,
    #[error("The GPU is still at work. Fix: wait again.")]
    Busy,
    #[error(
        "The GPU failed: {0}\nFix: update the driver or try TORCH_WEBGPU_LIMITS=baseline, \
         and report this with the output of `python -m torch_webgpu`."
    )]
    Device(String),
}

impl Error {
    pub(super) fn device(cause: impl ToString) -> Self {
        Self::Device(cause.to_string())
    }
}

/// wgpu panics at some failures, such as a lost device.
pub(crate) fn without_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Error::Device(cause.to_owned()))
    })
}
