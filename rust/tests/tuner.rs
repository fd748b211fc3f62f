//! Which kernels the autotuner races, and what it does when its time is short.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use serde_json::json;
use torch_webgpu::ir::Program;
use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::runtime::{Runtime, STATS, Settings};

use crate::running::{injecting, open, run_on_zeros};
use crate::runtime::ranges::{M, N, dynamic, queue};
use crate::support;

const AMPLE: Duration = Duration::from_secs(600);

/// A disk cache for one test. Such tests take turns, since they read one counter.
struct Cache {
    folder: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Cache {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let name = format!("torch-webgpu-tuner-{}", std::process::id());
        let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        Self { folder: std::env::temp_dir().join(name), _turn }
    }

    /// What a new process would have, unless the adapter cannot time kernels.
    fn process(&self, time: Duration) -> Option<Runtime> {
        let runtime = open(Settings {
            autotune: Some(true),
            tuning_time: Some(time),
            cache_folder: Some(self.folder.clone()),
            ..injecting("nothing")
        });
        runtime.has_timestamps().then_some(runtime)
    }

    fn settled(&self) -> usize {
        let files = std::fs::read_dir(self.folder.join("entries")).unwrap().flatten();
        files.filter(|file| file.file_name().to_string_lossy().contains("tuning")).count()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        drop(std::fs::remove_dir_all(&self.folder));
    }
}

fn races<T>(work: impl FnOnce() -> T) -> u64 {
    let before = STATS.kernels_tuned.get();
    work();
    STATS.kernels_tuned.get() - before
}

#[test]
fn processes_without_time_race_nothing_slow_and_settle_a_kernel_each() {
    let cache = Cache::new();
    let mut program = support::multiply_add(1 << 20);
    let mut second = program["kernels"][0].clone();
    second["bodies"][0]["values"][3]["apply"][0] = json!("sub");
    program["kernels"].as_array_mut().unwrap().push(second);

    // The kernels that one more process races, and those that are settled after it.
    let process = |time| {
        let mut runtime = cache.process(time)?;
        Some((races(|| run_on_zeros(&mut runtime, &program).unwrap()), cache.settled()))
    };
    let Some(first) = process(Duration::ZERO) else { return };
    assert_eq!(first, (0, 1));
    assert_eq!(process(AMPLE), Some((1, 2)));
    assert_eq!(process(AMPLE), Some((0, 2)));
}

#[test]
fn a_dynamic_kernel_is_raced_once_for_each_range_and_alignment() {
    let cache = Cache::new();
    let process = |calls: &[(i64, usize)]| {
        let (mut runtime, executable) =
            (cache.process(AMPLE)?, dynamic(support::multiply_add(M * N)));
        let call = |&(n, offset): &(i64, usize)| {
            races(|| queue(&mut runtime, &executable, [1024, n], offset).unwrap())
        };
        Some(calls.iter().map(call).collect::<Vec<_>>())
    };
    let calls =
        [(1100, 0), (1104, 0), (1108, 0), (1100, 4), (1100, 8), (1100, 5), (1100, 6), (1600, 0)];
    let Some(first) = process(&calls) else { return };
    assert_eq!(first, [1, 0, 0, 1, 0, 1, 0, 1]);
    assert_eq!(process(&[(1200, 0), (1204, 400), (1208, 401)]), Some(vec![0; 3]));
}

#[test]
fn later_ranges_are_not_raced_once_the_allowance_is_spent() {
    let cache = Cache::new();
    // A race warms up for longer than this. The kernel is too light for its time to be estimated.
    let Some(mut runtime) = cache.process(Duration::from_millis(1)) else { return };
    let executable = dynamic(support::linear(M, 128, 128));
    let counts =
        [64, 96, 128].map(|m| races(|| queue(&mut runtime, &executable, [m, 1], 0).unwrap()));
    assert_eq!(counts, [1, 1, 0]);
}

#[test]
fn single_ops_share_one_allowance() {
    let cache = Cache::new();
    let Some(mut runtime) = cache.process(Duration::from_millis(1)) else { return };
    let counts = [64, 96].map(|m| {
        let executable = dynamic(support::linear(M, 128, 128));
        executable.set_single_op();
        races(|| queue(&mut runtime, &executable, [m, 1], 0).unwrap())
    });
    assert_eq!(counts, [1, 0]);
}

#[test]
fn attention_whose_mask_is_loaded_is_not_raced() {
    let cache = Cache::new();
    let Some(mut runtime) = cache.process(AMPLE) else { return };
    let mut program = support::causal_attention(1, 512, 8);
    let body = &mut program["kernels"][0]["bodies"][0];
    let row = body["values"][7]["index"].clone();
    body["values"][7] = json!({"load": [0, row]});
    body["values"].as_array_mut().unwrap().push(json!({"cast": ["i32", 7]}));
    body["mask"] = json!({"last": 8});
    assert_eq!(races(|| run_on_zeros(&mut runtime, &program).unwrap()), 0);
    // It is large enough to have been.
    let program = Program::decode(&support::bytes(&program)).unwrap();
    let plan = Plan::new(&program, &[], runtime.target(), &Config::default()).unwrap();
    assert!(!plan.kernels[0].candidates.is_empty());
}
