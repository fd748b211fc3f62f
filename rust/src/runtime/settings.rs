//! What the environment says about the adapter, its memory, the autotuner and the disk cache.

use std::env::var_os;
use std::path::PathBuf;
use std::time::Duration;

use super::Error;
use crate::target::{Defect, Target};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The number of an adapter, its kind, or part of its name or back end.
    pub adapter: Option<String>,
    /// The process's number on its machine, as `torchrun` gives it. Each takes a GPU of its own.
    pub local_rank: usize,
    /// Keeps to what every WebGPU implementation offers.
    pub baseline: bool,
    /// Keeps to plain WGSL, which has no tensor cores.
    pub portable: bool,
    /// `None` tunes on a real GPU only.
    pub autotune: Option<bool>,
    pub cache_folder: Option<PathBuf>,
    /// The most bytes of GPU memory for tensors.
    pub memory_limit: Option<u64>,
    /// Asked now and then during a long wait, which it may end.
    pub is_interrupted: Option<fn() -> bool>,
    /// Keeps wgpu's own bounds checks in shaders. For tests.
    pub checked: bool,
    /// Has shaders report each access past the end of a tensor or a workgroup array. For tests.
    pub detects_overruns: bool,
    /// Shrinks pages, so that tests reach paging with small buffers.
    pub page_bytes: Option<u64>,
    /// Likewise for the work that is split across submits.
    pub longest_work: Option<u64>,
    /// Likewise for the autotuner's time.
    pub tuning_time: Option<Duration>,
    /// The faults of other platforms that tests have this one show.
    pub injected: Vec<String>,
    /// Another GPU, whose schedules tests have this one run.
    pub imitated: Option<Target>,
}

impl Settings {
    pub fn from_environment() -> Result<Self, Error> {
        let (variable, valid) =
            ("TORCH_WEBGPU_LIMITS", "\"baseline\", \"portable\" or \"adapter\"");
        let limits = [["baseline"].as_slice(), &["portable", "adapter"]];
        let switch = [["1", "true", "yes", "on"].as_slice(), &["0", "false", "no", "off"]];
        Ok(Self {
            // The second is wgpu's name for the first.
            adapter: read("TORCH_WEBGPU_ADAPTER")
                .map(|name| if name == "opengl" { "gl".to_owned() } else { name }),
            local_rank: read("LOCAL_RANK").and_then(|value| value.parse().ok()).unwrap_or(0),
            baseline: choice(variable, limits, valid)?.unwrap_or(false),
            portable: read(variable).is_some_and(|value| value == "portable"),
            autotune: choice("TORCH_WEBGPU_AUTOTUNE", switch, "1 or 0")?,
            cache_folder: cache_folder(),
            memory_limit: bytes("TORCH_WEBGPU_MEMORY_LIMIT")?,
            is_interrupted: None,
            longest_work: read("_TORCH_WEBGPU_LONGEST_WORK").and_then(|value| value.parse().ok()),
            checked: read("_TORCH_WEBGPU_CHECKED").is_some(),
            detects_overruns: read("_TORCH_WEBGPU_DETECT_OVERRUNS").is_some(),
            tuning_time: None,
            page_bytes: read("_TORCH_WEBGPU_PAGE_BYTES").and_then(|value| value.parse().ok()),
            imitated: target("_TORCH_WEBGPU_IMITATE")?,
            injected: read("_TORCH_WEBGPU_INJECT")
                .map_or(Vec::new(), |names| names.split(',').map(str::to_owned).collect()),
        })
    }

    pub(super) fn injects(&self, fault: &str) -> bool {
        self.injected.iter().any(|name| name == fault)
    }

    pub(super) fn defect(&self) -> Option<Defect> {
        Defect::ALL.into_iter().find(|(name, _)| self.injects(name)).map(|(_, defect)| defect)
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

fn target(name: &'static str) -> Result<Option<Target>, Error> {
    let Some(value) = read(name) else { return Ok(None) };
    let valid = "a target as JSON";
    serde_json::from_str(&value).map_err(|_| Error::Setting { name, value, valid })
}

fn bytes(name: &'static str) -> Result<Option<u64>, Error> {
    let Some(value) = read(name) else { return Ok(None) };
    let valid = "a number with one of the units B, KB, MB, GB, KiB, MiB and GiB, such as 1.5GiB";
    parse_bytes(&value).map(Some).ok_or(Error::Setting { name, value, valid })
}

fn parse_bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let (base, power) = match unit.strip_suffix("ib").filter(|prefix| !prefix.is_empty()) {
        Some(prefix) => (1024f64, prefix),
        None => (1000f64, unit.strip_suffix('b')?),
    };
    let power = ["", "k", "m", "g"].iter().position(|prefix| *prefix == power)?;
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
    (bytes >= 1.0).then_some(bytes as u64)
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
