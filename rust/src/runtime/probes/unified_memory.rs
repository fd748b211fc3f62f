//! Finds out whether the GPU and the host see each other's writes to memory that they share.
//!
//! It compiles nothing, so it is quick enough to run in every process.

use std::sync::Arc;

use super::programs::scrambled;
use crate::runtime::unified::{self, HostAddress};
use crate::runtime::{Error, Gpu};

/// A whole page of any host.
const BYTES: usize = 16 << 10;

#[repr(align(16384))]
struct HostPage([u8; BYTES]);

/// The GPU copies to a mapped buffer from another, and from the host's own memory if it takes that.
pub fn passes(gpu: &Gpu) -> Result<bool, Error> {
    let page = Arc::new(HostPage(std::array::from_fn(|at| scrambled(at) as u8)));
    let (mapped, HostAddress(start)) = unified::create(gpu, BYTES as u64)?;
    // SAFETY: the buffer is new, and has that size. The page is held by its import.
    let imported = unsafe {
        start.as_ptr().copy_from(page.0.as_ptr(), BYTES);
        unified::import(gpu, &page.0, page.clone())
    };
    let sources: Vec<_> = imported.into_iter().chain([mapped]).collect();
    let len = sources.len() * BYTES;
    let (target, HostAddress(start)) = unified::create(gpu, len as u64)?;
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    for (at, source) in (0..).step_by(BYTES).zip(&sources) {
        encoder.copy_buffer_to_buffer(source, 0, &target, at, BYTES as u64);
    }
    unified::show_to_host(&mut encoder, [&target].into_iter());
    gpu.queue.submit([encoder.finish()]);
    gpu.wait(None)?;
    // SAFETY: the buffer has that size, and the GPU is idle.
    let got = unsafe { std::slice::from_raw_parts(start.as_ptr(), len) };
    Ok(got.chunks(BYTES).all(|copy| copy == page.0))
}
