//! Runs tensor programs on any GPU.
//!
//! A program travels one road: [`ir`] decodes and validates it, [`plan`] turns its kernels into
//! dispatches for a [`target`], and [`runtime`] runs those on wgpu. [`export`] loads a whole model
//! from a file.
//!
//! A dispatch's shader comes from the layers under the planner. A schedule in `kernels` lays a
//! [`problem`] out in the tiles of `tile`, `access` computes the scalar program at their points, and
//! [`shader`] records the statements and prints them. Factorizations in `routines` write their
//! statements themselves. No module imports one above it.

mod access;
pub mod export;
pub mod ir;
mod kernels;
pub mod plan;
pub mod problem;
#[cfg(feature = "python")]
mod python;
mod routines;
#[cfg(feature = "runtime")]
pub mod runtime;
pub mod shader;
pub mod target;
mod tile;
