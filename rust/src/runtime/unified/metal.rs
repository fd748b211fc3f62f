//! Unified memory on Metal.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use objc2_metal::{MTLDevice, MTLResourceOptions};
use wgpu::hal::metal as hal;

use super::Owner;

pub type Api = wgpu::hal::api::Metal;

/// wgpu calls a GPU integrated only if Metal says that its memory is unified.
pub fn has_cached_local_memory(adapter: &wgpu::Adapter) -> bool {
    adapter.get_info().backend == wgpu::Backend::Metal
}

/// Metal takes only whole pages, which is how the system allocates anything large.
///
/// # Safety
///
/// The pages of these bytes must stay valid for as long as `owner` lives.
pub unsafe fn import(
    device: &hal::Device,
    start: *const u8,
    len: usize,
    owner: Owner,
) -> Option<hal::Buffer> {
    unsafe extern "C" {
        safe fn getpagesize() -> c_int;
    }
    let page = getpagesize() as usize;
    let start = NonNull::new(start.cast_mut()).filter(|it| it.addr().get().is_multiple_of(page))?;
    // The buffer holds the block, and the block the owner.
    let keeper = block2::RcBlock::new(move |_: NonNull<c_void>, _: usize| drop(owner.clone()));
    // SAFETY: the caller vouches for the memory, and an owner may be dropped on any thread.
    unsafe {
        let raw = device.raw_device().newBufferWithBytesNoCopy_length_options_deallocator(
            start.cast(),
            len.next_multiple_of(page),
            MTLResourceOptions::StorageModeShared,
            Some(&keeper),
        )?;
        Some(hal::Device::buffer_from_raw(raw))
    }
}
