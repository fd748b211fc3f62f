//! The test mode that reports accesses out of bounds finds those that are injected, and no others.

use serde_json::{Value as Json, json};
use torch_webgpu::runtime::Settings;

use crate::running::{injecting, open, run_on_zeros};
use crate::support;

/// For each program, whether it was found to overrun.
fn overruns(settings: Settings, programs: &[Json]) -> Vec<bool> {
    let mut runtime = open(Settings { detects_overruns: true, ..settings });
    let has_overrun = |program| match run_on_zeros(&mut runtime, program) {
        Err(error) if error.to_string().contains("out of bounds") => true,
        other => other.map(|_| false).unwrap(),
    };
    programs.iter().map(has_overrun).collect()
}

fn at_baseline(fault: &str) -> Settings {
    Settings { baseline: true, ..injecting(fault) }
}

#[test]
fn overruns_are_found_in_buffers_and_in_workgroup_arrays() {
    let programs = [
        support::multiply_add(7),
        support::multiply_add(8),
        support::softmax(1, 701),
        support::cumulative_sum(1, 701),
        support::linear(9, 10, 11),
        support::attention(1, 20, 4),
    ];
    assert_eq!(overruns(at_baseline("nothing"), &programs), [false; 6]);
    // A vector that starts one element later still ends inside its buffer.
    let scalar = [0, 2, 3, 4].map(|number| programs[number].clone());
    assert_eq!(overruns(at_baseline("buffer-overrun"), &scalar), [true; 4]);
    assert_eq!(overruns(at_baseline("array-overrun"), &programs[2..]), [true; 4]);
}

#[test]
fn a_fragment_that_leaves_its_array_is_found() {
    if open(injecting("nothing")).target().tensor_cores.is_none() {
        return assert!(std::env::var_os("_TORCH_WEBGPU_TENSOR_CORES").is_none());
    }
    let mut product = [support::linear(20, 24, 32)];
    (0..2).for_each(|factor| product[0]["buffers"][factor]["dtype"] = json!("f16"));
    product[0]["kernels"][0]["bodies"][0]["values"][2] = support::contract(3, [0, 1], "f16");
    assert_eq!(overruns(injecting("nothing"), &product), [false]);
    assert_eq!(overruns(injecting("fragment-overrun"), &product), [true]);
}
