//! What the environment says about the adapter, the autotuner and the disk cache.

use std::env::var_os;
use std::path::PathBuf;

use super::Error;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The number of an adapter, or part of its name or back end.
    pub adapter: Option<String>,
    /// Keeps to what every WebGPU implementation offers.
    pub baseline: bool,
    /// `None` tunes on a real GPU only.
    pub autotune: Option<bool>,
    pub cache_folder: Option<PathBuf>,
    /// Keeps wgpu's own bounds checks in shaders. For tests.
    pub checked: bool,
    /// Shrinks pages, so that tests reach paging with small buffers.
    pub page_bytes: Option<u64>,
}

impl Settings {
    pub fn from_environment() -> Result<Self, Error> {
        let limits = [["baseline"].as_slice(), &["adapter"]];
        let switch = [["1", "true", "yes", "on"].as_slice(), &["0", "false", "no", "off"]];
        Ok(Self {
            adapter: read("TORCH_WEBGPU_ADAPTER"),
            baseline: choice("TORCH_WEBGPU_LIMITS", limits, "\"baseline\" or \"adapter\"")?
                .unwrap_or(false),
            autotune: choice("TORCH_WEBGPU_AUTOTUNE", switch, "1 or 0")?,
            cache_folder: cache_folder(),
            checked: read("_TORCH_WEBGPU_CHECKED").is_some(),
            page_bytes: read("_TORCH_WEBGPU_PAGE_BYTES").and_then(|value| value.parse().ok()),
        })
    }
}

fn read(name: &str) -> Option<String> {
    let value = var_os(name)?.to_string_lossy().trim().to_lowercase();
    (!value.is_empty()).then_some(value)
}

fn choice(
    name: &'static str,
    [yes, no]: [&[&str]; 2],
    valid: &'static str,
) -> Result<Option<bool>, Error> {
    match read(name) {
        Some(value) if ![yes, no].concat().contains(&value.as_str()) => {
            Err(Error::Setting { name, value, valid })
        }
        value => Ok(value.map(|value| yes.contains(&value.as_str()))),
    }
}

fn cache_folder() -> Option<PathBuf> {
    let folder = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let usual = || {
        let root = folder("XDG_CACHE_HOME").or_else(|| folder("LOCALAPPDATA"));
        Some(root.or_else(|| Some(folder("HOME")?.join(in_home)))?.join("torch-webgpu"))
    };
    folder("TORCH_WEBGPU_CACHE_DIR").or_else(usual)
}
