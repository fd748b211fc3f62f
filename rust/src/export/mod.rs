//! A model as one file: reading it, running it, and planning it for browsers.
//!
//! `docs/reference/model-file.md` gives the format. A file is untrusted input: its Low IR is
//! validated and emitted afresh, and the WGSL that it holds for browsers is never run.

mod archive;
pub mod browser;
mod container;
mod manifest;
#[cfg(feature = "runtime")]
mod model;
mod scalar;
mod shards;

pub use archive::{Archive, Contents, Entry};
pub use manifest::{Description, Extent, Manifest, Port};
#[cfg(feature = "runtime")]
pub use model::{EntryPoint, Input, Model, Output};
pub use scalar::Scalar;
pub use shards::ModelFile;

/// The latest format version. This build reads every earlier one too.
pub const VERSION: u64 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The model file cannot be read: {0}. Fix: check its path and permissions.")]
    Io(#[from] std::io::Error),
    #[error(
        "This is not a torch-webgpu model file: {0}. \
         Fix: pass a file that torch_webgpu.export wrote."
    )]
    Foreign(&'static str),
    #[error(
        "The model file has format version {0}, and this build reads versions 1 to {VERSION}. \
         Fix: upgrade torch-webgpu, or export the model again with this version."
    )]
    Version(String),
    #[error(
        "The model file is truncated: it has {found} bytes, and needs {needed}. \
         Fix: copy or download it again."
    )]
    Truncated { found: u64, needed: u64 },
    #[error("The model file is corrupted: {0}. Fix: download it again, or export it again.")]
    Corrupted(String),
    #[error(
        "The model's shard {0} {1}. \
         Fix: copy or download it again, into the folder of the index that lists it."
    )]
    Shard(String, String),
    #[error("{0} Fix: {1}.")]
    Input(String, String),
    #[error("{0} bytes do not fit in host memory. Fix: use a smaller batch or model.")]
    HostMemory(u64),
    #[cfg(feature = "runtime")]
    #[error(transparent)]
    Runtime(#[from] crate::runtime::Error),
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Corrupted(otherwise())) }
}

/// Makes `bytes` this long, or fails where a plain allocation would abort.
fn resize(bytes: &mut Vec<u8>, len: u64) -> Result<(), Error> {
    let wanted = usize::try_from(len).map_err(|_| Error::HostMemory(len))?;
    let more = wanted.saturating_sub(bytes.len());
    bytes.try_reserve_exact(more).map_err(|_| Error::HostMemory(len))?;
    bytes.resize(wanted, 0);
    Ok(())
}
