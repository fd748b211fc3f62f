//! What an adapter says that it can do. The probes then decide how much of that to believe.

use wgpu::{AdapterInfo, Backend, CooperativeScalarType as Number, DeviceType, Features};

use super::MOST_BINDINGS;
use crate::runtime::Settings;
use crate::target::{Target, TensorCores};

/// Pages stay below 2 GiB, where drivers' own address arithmetic ends.
const LARGEST_PAGE: u64 = 1 << 30;
/// The PCI vendors whose threads have 256 registers: NVIDIA and AMD. No API says how many there are.
const RICH_IN_REGISTERS: [u32; 2] = [0x10de, 0x1002];

const FLOAT64: Features = Features::SHADER_F64.union(Features::SHADER_INT64);
pub const OPTIONAL_FEATURES: Features = Features::SUBGROUP
    .union(Features::COMPUTE_PIPELINE_SUBGROUP_SIZE)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(FLOAT64);
pub const TENSOR_CORE_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// Detecting overruns takes one more binding, for the faults.
pub fn spare_bindings(settings: &Settings) -> u32 {
    settings.detects_overruns.into()
}

/// That of a device which was opened with this descriptor, without its tensor cores.
pub fn target(info: &AdapterInfo, opened: &wgpu::DeviceDescriptor, settings: &Settings) -> Target {
    let (features, limits) = (opened.required_features, &opened.required_limits);
    let page = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(LARGEST_PAGE);
    let bindings = limits.max_storage_buffers_per_shader_stage - spare_bindings(settings);
    let is_software = info.device_type == DeviceType::Cpu;
    let own = Target {
        page_bytes: 1 << settings.page_bytes.map_or(page, |bytes| bytes.clamp(256, page)).ilog2(),
        // Metal counts the two uniform buffers and a table of sizes against the same limit.
        bindings: bindings.min(MOST_BINDINGS - 3) as usize,
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        subgroup_size: features
            .contains(Features::SUBGROUP)
            .then_some(subgroup_sizes(info)[0])
            .filter(|size| size.is_power_of_two()),
        component_stores: !settings.baseline && info.backend == Backend::Vulkan,
        float_atomics: features.contains(Features::SHADER_FLOAT32_ATOMIC),
        // Only Vulkan rounds and takes roots in float64.
        float64: features.contains(FLOAT64)
            && info.backend == Backend::Vulkan
            && !settings.injects("no-float64"),
        inlines_uniforms: is_software,
        walks_uniforms: info.backend == Backend::Gl,
        registers: if is_software || RICH_IN_REGISTERS.contains(&info.vendor) { 256 } else { 128 },
        detects_overruns: settings.detects_overruns,
        defect: settings.defect(),
        ..Target::BASELINE
    };
    settings.imitated.as_ref().map_or(own.clone(), |other| imitation(own, other))
}

/// As much like the `other` target as the adapter's `own` allows.
fn imitation(own: Target, other: &Target) -> Target {
    Target {
        bindings: own.bindings.min(other.bindings),
        workgroup_bytes: own.workgroup_bytes.min(other.workgroup_bytes),
        subgroup_size: own.subgroup_size.min(other.subgroup_size),
        component_stores: own.component_stores && other.component_stores,
        float_atomics: own.float_atomics && other.float_atomics,
        busy_threads: other.busy_threads,
        registers: other.registers,
        memory_slowness: other.memory_slowness,
        ..own
    }
}

/// The smallest and the largest.
fn subgroup_sizes(info: &AdapterInfo) -> [u32; 2] {
    // wgpu gives one range for all of Metal. Each pipeline's own size is checked against this.
    if info.backend == Backend::Metal && info.name.starts_with("Apple") {
        return [32; 2];
    }
    [info.subgroup_min_size, info.subgroup_max_size]
}

/// Those that the settings allow. They claim bfloat16, which only opening the device can confirm.
pub fn tensor_cores(adapter: &wgpu::Adapter, settings: &Settings) -> Option<TensorCores> {
    let is_allowed = !(settings.baseline || settings.portable);
    if !(is_allowed && adapter.features().contains(TENSOR_CORE_FEATURES)) {
        return None;
    }
    #[cfg(any(windows, target_os = "linux"))]
    if super::vulkan::refuses_matrices(adapter) {
        return None;
    }
    if let Some(other) = &settings.imitated {
        return other.tensor_cores.map(|cores| TensorCores { layouts: None, ..cores });
    }
    let (info, listed) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    let has = |shape: [u32; 3], input: Number| {
        listed.iter().any(|it| {
            ([it.m_size, it.n_size, it.k_size], it.ab_type, it.cr_type)
                == (shape, input, Number::F32)
        })
    };
    let shape = TensorCores::SHAPES.into_iter().find(|shape| has(*shape, Number::F16))?;
    let ([least, most], is_metal) = (subgroup_sizes(&info), info.backend == Backend::Metal);
    // Metal also lists matrices for Intel's and AMD's GPUs, whose subgroups it says nothing of.
    let cores = TensorCores::new(shape, [least, most]).filter(|_| !is_metal || least == most)?;
    Some(TensorCores {
        bfloat16: true,
        float32: has(shape, Number::F32),
        needs_scalars: is_metal,
        ..cores
    })
}

/// How many the GPU has, if its driver says. Each does 128 multiply-adds in a cycle.
#[cfg_attr(not(any(windows, target_os = "linux")), expect(unused_variables))]
pub fn multiprocessors(adapter: &wgpu::Adapter) -> Option<u32> {
    #[cfg(any(windows, target_os = "linux"))]
    return super::vulkan::multiprocessors(adapter);
    #[cfg(not(any(windows, target_os = "linux")))]
    None
}
