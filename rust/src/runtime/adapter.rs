//! Finds the adapters, picks one, and opens it with the limits and features that kernels use.

mod claims;
#[cfg(any(windows, target_os = "linux"))]
mod vulkan;

use std::path::Path;

use wgpu::{Backends, DeviceType, Features, InstanceFlags};

use super::error::without_panics;
use super::{Error, Gpu, Settings, probes, unified};
use crate::target::TensorCores;

/// More bindings fuse little more, and cost the host time in every dispatch.
pub(super) const MOST_BINDINGS: u32 = 30;

#[derive(Clone, Debug, Hash)]
pub struct AdapterSummary {
    pub name: String,
    pub backend: String,
    pub device_type: String,
    pub driver: String,
    /// It computes on the CPU.
    pub software: bool,
    pub selected: bool,
}

impl AdapterSummary {
    fn of(adapter: &wgpu::Adapter, selected: bool) -> Self {
        let info = adapter.get_info();
        let device_type = match info.device_type {
            DeviceType::DiscreteGpu => "discrete",
            DeviceType::IntegratedGpu => "integrated",
            DeviceType::VirtualGpu => "virtual",
            DeviceType::Cpu => "cpu",
            DeviceType::Other => "other",
        };
        Self {
            backend: info.backend.to_str().to_owned(),
            device_type: device_type.to_owned(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            software: is_software(adapter),
            name: info.name,
            selected,
        }
    }

    /// The position of the adapter to use among those `found`, which come best first.
    pub fn choose(found: &[Self], settings: &Settings) -> Result<usize, Error> {
        if found.is_empty() {
            return Err(Error::NoAdapter);
        }
        let wanted = settings.adapter.as_deref().unwrap_or("");
        if let Some(number) = wanted.parse().ok().filter(|number| *number < found.len()) {
            return Ok(number);
        }
        let label = |number: usize| format!("{} ({})", found[number].name, found[number].backend);
        // A short number is a position. A long one, such as 4090, is part of a name.
        let is_position = wanted.len() == 1 && wanted.parse::<u8>().is_ok();
        let matches = |number: &usize| {
            let is_named = !is_position && label(*number).to_lowercase().contains(wanted);
            is_named || found[*number].device_type == wanted
        };
        let matching = (0..found.len()).filter(matches);
        let Some(first) = matching.clone().next() else {
            let numbered = (0..found.len()).map(|number| format!("{number}: {}", label(number)));
            let found = numbered.collect::<Vec<_>>().join(", ");
            return Err(Error::UnknownAdapter { wanted: wanted.to_owned(), found });
        };
        // A card that two back ends list counts once, and no process gets a lesser kind of adapter.
        let kind = |number: usize| (&found[number].backend, &found[number].device_type);
        let peers: Vec<usize> = matching.filter(|number| kind(*number) == kind(first)).collect();
        Ok(peers[settings.local_rank % peers.len()])
    }
}

/// Every adapter, best first.
pub fn adapters(settings: &Settings) -> Vec<AdapterSummary> {
    let found = enumerate(settings);
    let selected = select(&found, settings).ok();
    let summary = |(number, adapter)| AdapterSummary::of(adapter, selected == Some(number));
    found.iter().enumerate().map(summary).collect()
}

fn enumerate(settings: &Settings) -> Vec<wgpu::Adapter> {
    let opengl = || listed(Backends::GL, InstanceFlags::empty());
    if settings.adapter.as_deref() == Some("gl") {
        return opengl();
    }
    let mut found = listed(Backends::PRIMARY, InstanceFlags::empty());
    if found.iter().all(is_software) {
        found.splice(..0, hidden_gpus(settings));
    }
    // Starting OpenGL is slow and prints warnings, so it is the last resort.
    if found.is_empty() { opengl() } else { found }
}

/// The adapters that can compute, best first.
fn listed(backends: Backends, flags: InstanceFlags) -> Vec<wgpu::Adapter> {
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let mut found =
        pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    found.retain(|a| {
        a.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    found
}

/// WSL passes Windows's own software adapter on as if it were a GPU.
fn is_software(adapter: &wgpu::Adapter) -> bool {
    let info = adapter.get_info();
    info.device_type == DeviceType::Cpu || info.name.contains("Basic Render")
}

/// Linux has a node for any GPU: Mesa's, NVIDIA's or WSL's. A container may get only a
/// later one of Mesa's. Windows always lists its software adapter, so there it takes a search.
fn may_have_a_gpu() -> bool {
    let mut mesas = std::fs::read_dir("/dev/dri").into_iter().flatten().flatten();
    cfg!(windows)
        || mesas.any(|node| node.file_name().to_string_lossy().starts_with("renderD"))
        || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists())
}

/// The GPUs that only a non-conformant Vulkan driver or OpenGL reaches, if they pass a self-test.
fn hidden_gpus(settings: &Settings) -> Vec<wgpu::Adapter> {
    // A test has OpenGL's software driver stand in for one.
    let is_injected = settings.injects("hidden-gpu");
    if !is_injected && !may_have_a_gpu() {
        return Vec::new();
    }
    let is_hardware = |adapter: &wgpu::Adapter| {
        !is_software(adapter) || (is_injected && adapter.get_info().backend == wgpu::Backend::Gl)
    };
    let computes = |adapter: &wgpu::Adapter| {
        without_panics(|| probes::self_test::passes(&open_on(adapter, settings)?)).unwrap_or(false)
    };
    let searches = [
        (Backends::VULKAN, InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER),
        (Backends::GL, InstanceFlags::empty()),
    ];
    let mut proven = searches.into_iter().map(|(backends, flags)| {
        listed(backends, flags).into_iter().filter(is_hardware).filter(computes).collect::<Vec<_>>()
    });
    proven.find(|adapters| !adapters.is_empty()).unwrap_or_default()
}

fn select(found: &[wgpu::Adapter], settings: &Settings) -> Result<usize, Error> {
    let summaries: Vec<_> = found.iter().map(|each| AdapterSummary::of(each, false)).collect();
    AdapterSummary::choose(&summaries, settings)
}

pub(super) fn open(settings: &Settings) -> Result<Gpu, Error> {
    let found = enumerate(settings);
    open_on(&found[select(&found, settings)?], settings)
}

struct Opened {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// Its tensor cores claim to multiply bfloat16.
    bfloat16: bool,
}

/// Vulkan's own interface offers more than wgpu asks it for. Everything works without that too.
#[cfg_attr(not(any(windows, target_os = "linux")), expect(unused_variables))]
fn request_device(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    settings: &Settings,
    (shape, is_unified): (Option<[u32; 3]>, bool),
) -> Result<Opened, Error> {
    #[cfg(any(windows, target_os = "linux"))]
    if !(settings.baseline || settings.injects("no-spirv"))
        && let Some(opened) = vulkan::open(adapter, descriptor, shape, is_unified)
    {
        return Ok(opened);
    }
    let (device, queue) =
        pollster::block_on(adapter.request_device(descriptor)).map_err(Error::device)?;
    Ok(Opened { device, queue, bfloat16: false })
}

fn open_on(adapter: &wgpu::Adapter, settings: &Settings) -> Result<Gpu, Error> {
    let (limits, optional) = if settings.baseline {
        let mut limits = wgpu::Limits::defaults();
        limits.max_storage_buffers_per_shader_stage += claims::spare_bindings(settings);
        (limits.or_worse_values_from(&adapter.limits()), Features::empty())
    } else {
        (adapter.limits(), claims::OPTIONAL_FEATURES)
    };
    // These two change no shader, so the baseline may have them too.
    let mut features =
        adapter.features() & (optional | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE);
    if adapter.get_info().backend == wgpu::Backend::Vulkan && !settings.injects("no-spirv") {
        features |= Features::PASSTHROUGH_SHADERS;
    }
    let tensor_cores = claims::tensor_cores(adapter, settings);
    let mut experimental_features = wgpu::ExperimentalFeatures::disabled();
    if tensor_cores.is_some() {
        features |= claims::TENSOR_CORE_FEATURES;
        // SAFETY: the feature's only use is for tensor cores, whose fragments are loaded and stored
        // in bounds.
        experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    let descriptor = wgpu::DeviceDescriptor {
        required_features: features,
        experimental_features,
        required_limits: limits,
        ..Default::default()
    };
    let is_unified = unified::is_unified(adapter, settings);
    let extras = (tensor_cores.map(|cores| cores.shape), is_unified);
    let Opened { device, queue, bfloat16 } =
        request_device(adapter, &descriptor, settings, extras)?;

    let target = claims::target(&adapter.get_info(), &descriptor, settings);
    let mut gpu = Gpu::new(device, queue, target, AdapterSummary::of(adapter, true));
    gpu.is_interrupted = settings.is_interrupted;
    gpu.is_unified = is_unified && probes::unified_memory::passes(&gpu).unwrap_or(false);
    let bfloat16 = bfloat16 && tensor_cores.is_some_and(|cores| cores.bfloat16);
    gpu.target.tensor_cores = tensor_cores
        .filter(|cores| cores.is_square() || gpu.takes_spirv())
        .map(|cores| TensorCores { bfloat16, ..cores });
    gpu.target = probes::proven(&gpu, settings, claims::multiprocessors(adapter))?;
    Ok(gpu)
}
