//! Memory that the host and an integrated GPU both reach at full speed.
//!
//! There the host reads and writes the pool's buffers in place, and the GPU can read a weight where
//! PyTorch keeps it. wgpu's own mapping would lock the GPU out meanwhile, so both go through its HAL.

#[cfg(target_os = "macos")]
mod metal;
#[cfg(any(windows, target_os = "linux"))]
mod vulkan;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use wgpu::BufferUses;
use wgpu::hal::{self, Device as _};

#[cfg(target_os = "macos")]
use metal as platform;
#[cfg(any(windows, target_os = "linux"))]
use vulkan as platform;

use super::pool::USAGE;
use super::{Error, Gpu, STATS, Settings};

/// Keeps the host's memory alive and unchanged until it is dropped.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// Where a buffer lies in the host's address space.
#[derive(Clone, Copy)]
pub(super) struct HostAddress(pub NonNull<u8>);

// SAFETY: it is only an address. Those who use it hold the runtime, and know that the GPU is idle.
unsafe impl Send for HostAddress {}
// SAFETY: likewise.
unsafe impl Sync for HostAddress {}

/// A card's memory may be mappable too, but the host would reach it only across the bus.
pub(super) fn is_unified(adapter: &wgpu::Adapter, settings: &Settings) -> bool {
    let is_integrated = adapter.get_info().device_type == wgpu::DeviceType::IntegratedGpu;
    (is_integrated || settings.injects("unified-memory"))
        && !settings.baseline
        && platform::has_cached_local_memory(adapter)
}

/// A buffer of zeros that stays mapped.
pub(super) fn create(gpu: &Gpu, size: u64) -> Result<(wgpu::Buffer, HostAddress), Error> {
    // Memory for reading is cached, where memory for writing would be very slow to read.
    let usage = BufferUses::MAP_READ
        | BufferUses::STORAGE_READ_ONLY
        | BufferUses::STORAGE_READ_WRITE
        | BufferUses::COPY_SRC
        | BufferUses::COPY_DST;
    let memory_flags = hal::MemoryFlags::PREFER_COHERENT;
    let descriptor = hal::BufferDescriptor { label: None, size, usage, memory_flags };
    let failure = |error| match error {
        hal::DeviceError::OutOfMemory => {
            Error::OutOfMemory { wanted: size, held: STATS.bytes_allocated.get(), limit: None }
        }
        other => Error::device(other),
    };
    // SAFETY: the size is not zero, and is within a page. The mapping lasts as long as the buffer,
    // which the GPU has not yet seen.
    let (raw, address) = unsafe {
        let device = gpu.device.as_hal::<platform::Api>().ok_or(Error::Lost)?;
        let (raw, _) = device.create_buffer(&descriptor).map_err(failure)?;
        let Some(mapping) = device.map_buffer(&raw, 0..size).ok().filter(|it| it.is_coherent)
        else {
            device.destroy_buffer(raw);
            return Err(failure(hal::DeviceError::OutOfMemory));
        };
        mapping.ptr.write_bytes(0, size as usize);
        (raw, HostAddress(mapping.ptr))
    };
    STATS.buffers_created.add(1);
    adopt(gpu, raw, size).map(|buffer| (buffer, address))
}

/// A buffer that lies in `bytes`, if the driver takes them. Its last vector may reach past them.
///
/// # Safety
///
/// `bytes` must stay valid for as long as `owner` lives.
pub(super) unsafe fn import(gpu: &Gpu, bytes: &[u8], owner: Owner) -> Option<wgpu::Buffer> {
    // Whole vectors from an aligned address end in the same page of the host's as the bytes do.
    let size =
        bytes.as_ptr().addr().is_multiple_of(16).then(|| bytes.len().next_multiple_of(16))?;
    // SAFETY: the device is only used to make a buffer, and the caller vouches for the memory.
    let raw = unsafe {
        let device = gpu.device.as_hal::<platform::Api>()?;
        platform::import(&device, bytes.as_ptr(), size, owner)?
    };
    adopt(gpu, raw, size as u64).ok()
}

/// Vulkan lets the host see what the GPU wrote to these only after a barrier.
pub(super) fn show_to_host<'a>(
    encoder: &mut wgpu::CommandEncoder,
    buffers: impl Iterator<Item = &'a wgpu::Buffer>,
) {
    let shown =
        buffers.map(|buffer| wgpu::BufferTransition { buffer, state: BufferUses::MAP_READ });
    encoder.transition_resources(shown, std::iter::empty());
}

fn adopt(
    gpu: &Gpu,
    raw: <platform::Api as hal::Api>::Buffer,
    size: u64,
) -> Result<wgpu::Buffer, Error> {
    let descriptor =
        wgpu::BufferDescriptor { label: None, size, usage: USAGE, mapped_at_creation: false };
    // SAFETY: it is this device's, has that size and usage, and is initialized.
    let buffer = unsafe { gpu.device.create_buffer_from_hal::<platform::Api>(raw, &descriptor) };
    gpu.check().map(|()| buffer)
}
