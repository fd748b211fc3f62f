//! What wgpu does not ask a Vulkan driver for: its extensions, its queues, and the size of its GPU.

use std::ffi::{CStr, c_void};

use ash::vk;
use wgpu::hal::vulkan as hal;

use super::Opened;
use crate::runtime::Error;
use crate::runtime::error::without_panics;

// ash's headers are older than this extension.
const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT16: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);
const BFLOAT16_FEATURES: vk::StructureType = vk::StructureType::from_raw(1_000_141_000);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[repr(C)]
struct Bfloat16Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    scalar_type: vk::Bool32,
    dot_product: vk::Bool32,
    cooperative_matrix: vk::Bool32,
}

// SAFETY: it has the layout of the Vulkan structure, which the registry lets extend this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}

impl Bfloat16Features {
    fn new(is_on: bool) -> Self {
        Self {
            s_type: BFLOAT16_FEATURES,
            p_next: std::ptr::null_mut(),
            scalar_type: is_on.into(),
            dot_product: vk::FALSE,
            cooperative_matrix: is_on.into(),
        }
    }
}

/// A device on a queue for computing, with bfloat16 if it has matrices of this shape for that.
/// If it `imports`, it takes the host's memory too where it can.
pub fn open(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    shape: Option<[u32; 3]>,
    imports: bool,
) -> Option<Opened> {
    // SAFETY: nothing here destroys the adapter.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    // The extensions need it.
    if raw.physical_device_capabilities().properties().api_version < vk::API_VERSION_1_3 {
        return None;
    }
    let features = descriptor.required_features;
    // wgpu panics if the driver refuses a feature that it listed.
    let opened = without_panics(|| {
        let bfloat16 = shape.is_some_and(|shape| multiplies_bfloat16(&raw, shape));
        let family = compute_family(&raw);
        let import = ash::ext::external_memory_host::NAME;
        let imports = imports && raw.physical_device_capabilities().supports_extension(import);
        let mut enabled = Bfloat16Features::new(true);
        let enabled = &mut enabled;
        let extend: Box<hal::CreateDeviceCallback> = Box::new(move |arguments| {
            if bfloat16 {
                arguments.extensions.push(BFLOAT16_EXTENSION);
                enabled.p_next = arguments.create_info.p_next.cast_mut();
                arguments.create_info.p_next = std::ptr::from_mut(enabled).cast();
            }
            arguments.extensions.extend(imports.then_some(import));
            if let Some(family) = family {
                arguments.queue_create_infos[0].queue_family_index = family;
            }
        });
        let (limits, hints) = (&descriptor.required_limits, &descriptor.memory_hints);
        // SAFETY: the features and limits are the adapter's own, and the callback removes none. It
        // adds only what the driver lists, through a structure that outlives the call. Its queue
        // runs all that the runtime encodes: dispatches, copies, clears and timestamps.
        let device = unsafe { raw.open_with_callback(features, limits, hints, Some(extend)) };
        let device = device.map_err(Error::device)?;
        // SAFETY: the device comes from this adapter, with the descriptor's features and limits.
        let opened = unsafe { adapter.create_device_from_hal(device, descriptor) };
        let (device, queue) = opened.map_err(Error::device)?;
        Ok(Opened { device, queue, bfloat16 })
    });
    opened.ok()
}

/// wgpu offers cooperative matrices if a driver lists their shapes, though it may refuse the feature.
/// Mesa's software driver does so on a CPU with narrow vectors.
pub fn refuses_matrices(adapter: &wgpu::Adapter) -> bool {
    // SAFETY: nothing here destroys the adapter.
    let Some(raw) = (unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }) else { return false };
    let mut features = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
    let mut query = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
    let instance = raw.shared_instance().raw_instance();
    // SAFETY: the device is this instance's, and the caller has seen that it has the extension.
    unsafe { instance.get_physical_device_features2(raw.raw_physical_device(), &mut query) };
    features.cooperative_matrix == vk::FALSE
}

fn multiplies_bfloat16(adapter: &hal::Adapter, wanted: [u32; 3]) -> bool {
    if !adapter.physical_device_capabilities().supports_extension(BFLOAT16_EXTENSION) {
        return false;
    }
    let (shared, device) = (adapter.shared_instance(), adapter.raw_physical_device());
    let (entry, instance) = (shared.entry(), shared.raw_instance());
    let mut features = Bfloat16Features::new(false);
    let mut query = vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
    let matrices = ash::khr::cooperative_matrix::Instance::new(entry, instance);
    // SAFETY: the device is this instance's, and has both the extensions that are asked about.
    let shapes = unsafe {
        instance.get_physical_device_features2(device, &mut query);
        matrices.get_physical_device_cooperative_matrix_properties(device)
    };
    let suits = |shape: &vk::CooperativeMatrixPropertiesKHR| {
        [shape.m_size, shape.n_size, shape.k_size] == wanted
            && [shape.a_type, shape.b_type] == [BFLOAT16; 2]
            && [shape.c_type, shape.result_type] == [vk::ComponentTypeKHR::FLOAT32; 2]
            && shape.scope == vk::ScopeKHR::SUBGROUP
    };
    [features.scalar_type, features.cooperative_matrix] == [vk::TRUE; 2]
        && shapes.is_ok_and(|shapes| shapes.iter().any(suits))
}

/// NVIDIA's streaming multiprocessors, or AMD's pairs of compute units.
pub fn multiprocessors(adapter: &wgpu::Adapter) -> Option<u32> {
    // SAFETY: nothing here destroys the adapter.
    let raw = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let known = raw.physical_device_capabilities();
    let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
    let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
    let query = vk::PhysicalDeviceProperties2::default();
    let mut query = if known.properties().api_version < vk::API_VERSION_1_1 {
        return None;
    } else if known.supports_extension(ash::nv::shader_sm_builtins::NAME) {
        query.push_next(&mut nvidia)
    } else if known.supports_extension(ash::amd::shader_core_properties2::NAME) {
        query.push_next(&mut amd)
    } else {
        return None;
    };
    let instance = raw.shared_instance().raw_instance();
    // SAFETY: the device is this instance's, and has the extension that is asked about.
    unsafe { instance.get_physical_device_properties2(raw.raw_physical_device(), &mut query) };
    Some(nvidia.shader_sm_count + amd.active_compute_unit_count / 2).filter(|count| *count > 0)
}

/// A queue family that computes and does not draw. On NVIDIA's, a multiprocessor has twice the
/// workgroup memory that it has on the graphics queue, so twice as many tiles are in flight.
fn compute_family(adapter: &hal::Adapter) -> Option<u32> {
    let (instance, device) =
        (adapter.shared_instance().raw_instance(), adapter.raw_physical_device());
    // SAFETY: the device is this instance's.
    let families = unsafe { instance.get_physical_device_queue_family_properties(device) };
    let suits = |family: &vk::QueueFamilyProperties| {
        family.queue_flags.contains(vk::QueueFlags::COMPUTE)
            && !family.queue_flags.contains(vk::QueueFlags::GRAPHICS)
            // wgpu offers timestamps by what the first family has.
            && family.timestamp_valid_bits >= families[0].timestamp_valid_bits
    };
    families.iter().position(suits).map(|family| family as u32)
}
