//! Unified memory on Vulkan.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ash::ext::external_memory_host;
use ash::vk::{self, MemoryPropertyFlags as Memory};
use wgpu::hal::vulkan as hal;

use super::Owner;

pub type Api = wgpu::hal::api::Vulkan;

const HOST: vk::ExternalMemoryHandleTypeFlags =
    vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
/// The smallest page of any host. Rounding to more could reach memory that is not mapped.
const HOST_PAGE: usize = 4096;
/// Each import is an allocation, and a driver need not allow more than twice as many.
const MOST_IMPORTS: u32 = 2048;
static IMPORTS: AtomicU32 = AtomicU32::new(0);

/// Whether the type that wgpu takes for reading, which is the first cached one, is the GPU's own.
pub fn has_cached_local_memory(adapter: &wgpu::Adapter) -> bool {
    // SAFETY: the handles are alive, and are only queried.
    let memory = unsafe {
        let Some(raw) = adapter.as_hal::<Api>() else { return false };
        let instance = raw.shared_instance().raw_instance();
        instance.get_physical_device_memory_properties(raw.raw_physical_device())
    };
    let cached = Memory::HOST_VISIBLE | Memory::HOST_COHERENT | Memory::HOST_CACHED;
    let mut types = memory.memory_types_as_slice().iter().map(|each| each.property_flags);
    types.find(|flags| flags.contains(cached)).is_some_and(|it| it.contains(Memory::DEVICE_LOCAL))
}

/// # Safety
///
/// The pages of these bytes must stay valid for as long as `owner` lives.
pub unsafe fn import(
    device: &hal::Device,
    start: *const u8,
    len: usize,
    owner: Owner,
) -> Option<hal::Buffer> {
    let is_enabled = device.enabled_device_extensions().contains(&external_memory_host::NAME);
    if !is_enabled || IMPORTS.load(Relaxed) >= MOST_IMPORTS {
        return None;
    }
    let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HOST);
    let usage = vk::BufferUsageFlags::STORAGE_BUFFER
        | vk::BufferUsageFlags::TRANSFER_SRC
        | vk::BufferUsageFlags::TRANSFER_DST;
    let wanted = vk::BufferCreateInfo::default().size(len as u64).usage(usage);
    let raw = device.raw_device().clone();
    // SAFETY: wgpu calls back once the GPU is done with the buffer, and while the device lives. Only
    // then do the buffer, its memory and the owner go, in that order.
    unsafe {
        let buffer = raw.create_buffer(&wanted.push_next(&mut external), None).ok()?;
        let Some(memory) = back(device, buffer, start, len) else {
            raw.destroy_buffer(buffer, None);
            return None;
        };
        IMPORTS.fetch_add(1, Relaxed);
        let free = move || {
            raw.destroy_buffer(buffer, None);
            raw.free_memory(memory, None);
            IMPORTS.fetch_sub(1, Relaxed);
            drop(owner);
        };
        Some(hal::Buffer::from_raw_externally_owned(buffer, Box::new(free)))
    }
}

/// Imports the pages of these bytes, and binds `buffer` to their start.
///
/// # Safety
///
/// The device must have the extension, and the pages must outlive the result.
unsafe fn back(
    device: &hal::Device,
    buffer: vk::Buffer,
    start: *const u8,
    len: usize,
) -> Option<vk::DeviceMemory> {
    let (raw, instance) = (device.raw_device(), device.shared_instance().raw_instance());
    let offset = (start.addr() % HOST_PAGE) as u64;
    let first = start.wrapping_sub(offset as usize).cast_mut().cast();
    let size = (offset + len as u64).next_multiple_of(HOST_PAGE as u64);
    let mut limits = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
    let mut pages = vk::MemoryHostPointerPropertiesEXT::default();
    // SAFETY: each alignment and size that Vulkan asks for is checked before the call that needs it.
    unsafe {
        let mut query = vk::PhysicalDeviceProperties2::default().push_next(&mut limits);
        instance.get_physical_device_properties2(device.raw_physical_device(), &mut query);
        let needs = raw.get_buffer_memory_requirements(buffer);
        let fits = limits.min_imported_host_pointer_alignment <= HOST_PAGE as u64
            && offset.is_multiple_of(needs.alignment)
            && offset + needs.size <= size;
        fits.then_some(())?;
        let extension = external_memory_host::Device::new(instance, raw);
        let ask = extension.fp().get_memory_host_pointer_properties_ext;
        ask(raw.handle(), HOST, first, &mut pages).result().ok()?;
        let types = Some(pages.memory_type_bits & needs.memory_type_bits).filter(|it| *it > 0)?;
        let mut imported =
            vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST).host_pointer(first);
        let wanted = vk::MemoryAllocateInfo::default()
            .allocation_size(size)
            .memory_type_index(types.trailing_zeros())
            .push_next(&mut imported);
        let memory = raw.allocate_memory(&wanted, None).ok()?;
        let bound = raw.bind_buffer_memory(buffer, memory, offset);
        bound.inspect_err(|_| raw.free_memory(memory, None)).ok().map(|()| memory)
    }
}
