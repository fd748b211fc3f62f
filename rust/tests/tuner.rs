//! What the autotuner does when its time is short.

use std::time::Duration;

use serde_json::json;
use torch_webgpu::runtime::{STATS, Settings};

use crate::running::{injecting, open, run_on_zeros};
use crate::support;

#[test]
fn processes_without_time_race_nothing_slow_and_settle_a_kernel_each() {
    let folder = std::env::temp_dir().join(format!("torch-webgpu-tuner-{}", std::process::id()));
    let mut program = support::multiply_add(1 << 20);
    let mut second = program["kernels"][0].clone();
    second["bodies"][0]["values"][3]["apply"][0] = json!("sub");
    program["kernels"].as_array_mut().unwrap().push(second);

    // The kernels that one more process races, and those that are settled after it.
    let process = |time| {
        let mut runtime = open(Settings {
            autotune: Some(true),
            tuning_time: Some(time),
            cache_folder: Some(folder.clone()),
            ..injecting("nothing")
        });
        let before = STATS.kernels_tuned.get();
        run_on_zeros(&mut runtime, &program).unwrap();
        let files = std::fs::read_dir(folder.join("entries")).unwrap().flatten();
        let settled = files.filter(|file| file.file_name().to_string_lossy().contains("tuning"));
        runtime.has_timestamps().then(|| (STATS.kernels_tuned.get() - before, settled.count()))
    };
    let Some(first) = process(Duration::ZERO) else { return };
    assert_eq!(first, (0, 1));
    assert_eq!(process(Duration::from_secs(600)), Some((1, 2)));
    assert_eq!(process(Duration::from_secs(600)), Some((0, 2)));
    std::fs::remove_dir_all(folder).unwrap();
}
