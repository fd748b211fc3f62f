//! The shaders that an adapter is probed with, where no program can say what is wanted.
//!
//! Each has one binding, for its result.

use super::{Binding, Shader, Target, prelude};

/// The operations in a workgroup of [`speed`].
pub const SPEED_FLOPS: u64 = 256 * 256 * 16 * 2;

/// For 256 workgroups, which try the built-in conversions on every float16. In its one word it sets
/// bit 0 if widening is inexact, and bit 1 if narrowing is.
pub fn halves() -> Shader {
    let probe = include_str!("halves.wgsl");
    shader(prelude::reached_from(probe, &Target::BASELINE) + probe)
}

/// For one workgroup of `threads`. Its words are all one if the subgroups are full, number their
/// threads as the emitter does, and shuffle within the smallest size.
pub fn lanes(threads: u32, target: &Target) -> Shader {
    let smallest = target.subgroup_size.unwrap_or(1);
    let wgsl = include_str!("lanes.wgsl").replace("THREADS", &format!("{threads}u"));
    let wgsl = wgsl.replace("SMALLEST", &format!("{smallest}u"));
    shader(target.defect.iter().fold(wgsl, |wgsl, defect| defect.injected_into(&wgsl)))
}

/// For any number of workgroups.
pub fn speed() -> Shader {
    shader(include_str!("speed.wgsl").to_owned())
}

fn shader(wgsl: String) -> Shader {
    Shader { wgsl, bindings: vec![Binding::Storage { writable: true }] }
}
