//! Runs tensor programs on any GPU.
//!
//! A program travels one road: [`ir`] decodes and validates it, [`plan`] schedules its
//! kernels and emits WGSL, and [`runtime`] runs that on wgpu. [`export`] loads a whole model
//! from a file. No module imports a later one.

pub mod export;
pub mod ir;
pub mod plan;
#[cfg(feature = "python")]
mod python;
#[cfg(feature = "runtime")]
pub mod runtime;
pub mod shader;
pub mod target;
