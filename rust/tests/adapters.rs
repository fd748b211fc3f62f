//! Which adapter a process takes, and what it does with one that misbehaves.

use serde_json::json;
use torch_webgpu::ir::Program;
use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::runtime::{AdapterSummary, Runtime, Settings, adapters};
use torch_webgpu::target::{Target, TensorCores};

use crate::running::{injecting, open, run};
use crate::support::{self, bytes, index};

#[test]
fn each_local_rank_takes_a_card_of_the_best_kind() {
    let found = [
        ("Card", "vulkan", "discrete"),
        ("Card", "dx12", "discrete"),
        ("Card", "vulkan", "discrete"),
        ("Card", "dx12", "discrete"),
        ("Chip", "vulkan", "integrated"),
        ("llvmpipe", "vulkan", "cpu"),
    ];
    let found = found.map(|(name, backend, device_type)| AdapterSummary {
        name: name.into(),
        backend: backend.into(),
        device_type: device_type.into(),
        driver: String::new(),
        software: device_type == "cpu",
        selected: false,
    });
    let chosen = |wanted: Option<&str>| {
        [0, 1, 2].map(|local_rank| {
            let settings =
                Settings { adapter: wanted.map(Into::into), local_rank, ..Settings::default() };
            AdapterSummary::choose(&found, &settings).unwrap()
        })
    };
    assert_eq!(chosen(None), [0, 2, 0]);
    assert_eq!(chosen(Some("dx12")), [1, 3, 1]);
    assert_eq!(chosen(Some("chip")), [4; 3]);
    assert_eq!(chosen(Some("integrated")), [4; 3]);
    assert_eq!(chosen(Some("2")), [2; 3]);
}

#[test]
fn special_values_are_hidden_from_a_compiler_with_fast_math() {
    let mut runtime = open(injecting("fast-math"));
    assert!(!runtime.target().keeps_special_values);
    let infinity = f32::INFINITY;
    let logits = [0.0, -infinity, 0.0, -infinity, -infinity, -infinity, 1.0, f32::NAN, 1.0];
    let got = run(&mut runtime, &support::softmax(3, 3), &[&logits]).unwrap();
    assert_eq!(got[..3], [0.5, 0.0, 0.5]);
    assert!(got[3..].iter().all(|weight| weight.is_nan()), "{got:?}");
}

#[test]
fn the_rough_exponential_saturates_whether_or_not_the_built_in_is_trusted() {
    let at = index(&[(1, 0)]);
    let values = json!([{"load": [0, at]}, {"apply": ["rough_exp", [0]]}]);
    let program = support::program("map", &[5], &[("f32", 5); 2], values, at);
    for fault in ["nothing", "fast-math"] {
        let mut runtime = open(injecting(fault));
        assert!(fault == "nothing" || !runtime.target().exp_saturates);
        let infinity = f32::INFINITY;
        let got = run(&mut runtime, &program, &[&[-infinity, -1e9, 0.0, 1e9, f32::NAN]]).unwrap();
        assert!(got[..4] == [0.0, 0.0, 1.0, infinity] && got[4].is_nan(), "{fault}: {got:?}");
    }
}

#[test]
fn an_adapter_without_special_values_is_refused() {
    let error = Runtime::open(&injecting("no-special-values")).err().unwrap().to_string();
    assert!(error.contains("NaN or infinity") && error.contains("Fix:"), "{error}");
}

#[test]
fn loose_division_is_found_and_mended() {
    let mut runtime = open(injecting("loose-division"));
    assert!(!runtime.target().divides_f32);
    let at = index(&[(1, 0)]);
    let values = json!([{"load": [0, at]}, {"load": [1, at]}, {"apply": ["div", [0, 1]]}]);
    let program = support::program("map", &[90_000], &[("f32", 90_000); 3], values, at);
    let (tops, bottoms): (Vec<_>, Vec<_>) =
        (0..90_000).map(|n| ((n / 300 * 7) as f32, (n % 300 + 1) as f32)).unzip();
    let got = run(&mut runtime, &program, &[&tops, &bottoms]).unwrap();
    assert!(got.iter().zip(tops.iter().zip(bottoms)).all(|(got, (a, b))| *got == a / b));
}

#[test]
fn faulty_subgroups_go_unused() {
    for fault in ["partial-subgroups", "wrong-shuffles"] {
        let mut runtime = open(injecting(fault));
        let Target { subgroup_size, tensor_cores, .. } = *runtime.target();
        assert_eq!((subgroup_size, tensor_cores), (None, None));
        let mut logits = [f32::NEG_INFINITY; 1024];
        (logits[77], logits[1023]) = (3.0, 3.0);
        let got = run(&mut runtime, &support::softmax(1, 1024), &[&logits]).unwrap();
        assert_eq!((got[77], got[1023], got.iter().sum()), (0.5, 0.5, 1.0));
    }
}

#[test]
fn faulty_tensor_cores_go_unused_and_sound_ones_do_not() {
    let sound = open(injecting("nothing")).target().clone();
    assert!(
        sound.tensor_cores.is_some() || std::env::var_os("_TORCH_WEBGPU_TENSOR_CORES").is_none()
    );
    let faulty = open(injecting("wrong-fragments")).target().clone();
    assert_eq!((faulty.tensor_cores, faulty.subgroup_size), (None, sound.subgroup_size));
}

#[test]
fn tensor_cores_work_without_spirv_or_trustworthy_layouts() {
    let Some(sound) = open(injecting("nothing")).target().tensor_cores else { return };
    assert!(sound.layouts.is_some() || std::env::var_os("_TORCH_WEBGPU_TENSOR_CORES").is_none());
    let opaque = TensorCores { layouts: None, ..sound };
    assert_eq!(open(injecting("wrong-layouts")).target().tensor_cores, Some(opaque));
    let plain = TensorCores { bfloat16: false, rounds_bfloat16: false, ..opaque };
    assert_eq!(open(injecting("no-spirv")).target().tensor_cores, Some(plain));
}

#[test]
fn a_second_process_reads_the_findings_from_disk() {
    let folder = std::env::temp_dir().join(format!("torch-webgpu-probes-{}", std::process::id()));
    let settings = Settings { cache_folder: Some(folder.clone()), ..injecting("fast-math") };
    let written = || {
        let files = std::fs::read_dir(folder.join("entries")).into_iter().flatten().flatten();
        let mut probes =
            files.filter(|file| file.file_name().to_string_lossy().ends_with("probes"));
        probes.next().map(|file| file.metadata().unwrap().modified().unwrap())
    };
    let (first, time) = (open(settings.clone()), written());
    assert_eq!(time.is_some(), !first.adapter().driver.is_empty());
    let without_speed = |it: &Runtime| Target { longest_work: 0, ..it.target().clone() };
    assert_eq!(without_speed(&open(settings)), without_speed(&first));
    assert_eq!(written(), time);
    std::fs::remove_dir_all(folder).unwrap();
}

#[test]
fn a_slow_gpu_gets_shorter_bursts() {
    let program = Program::decode(&bytes(&support::linear(2048, 2048, 2048))).unwrap();
    let bursts = |target: &Target| {
        let plan = Plan::new(&program, &[], target, &Config::default()).unwrap();
        plan.dispatches().flat_map(|dispatch| dispatch.bursts()).collect::<Vec<_>>()
    };
    assert_eq!(bursts(&Target::BASELINE).len(), 1);
    // It takes 40 ms or more for the 2²⁶ operations of the probe, so 2³¹ would take over a second.
    let slow = bursts(open(injecting("slow-gpu")).target());
    assert!(slow.len() > 1 && slow.iter().all(|(.., work)| work.worst_cost() <= 1 << 29));
}

#[test]
fn a_small_gpu_gets_fewer_and_larger_workgroups() {
    let runtime = open(injecting("small-gpu"));
    if !runtime.adapter().software {
        return;
    }
    let program = Program::decode(&bytes(&support::linear(512, 512, 4096))).unwrap();
    let dispatches = |target: &Target| {
        Plan::new(&program, &[], target, &Config::default()).unwrap().dispatches().count()
    };
    assert!(runtime.target().busy_threads < Target::BASELINE.busy_threads / 4);
    // Only a wide GPU needs K split to fill it.
    assert_eq!([&Target::BASELINE, runtime.target()].map(dispatches), [2, 1]);
}

#[test]
fn the_portable_path_gives_up_only_the_tensor_cores() {
    let whole = open(injecting("nothing")).target().clone();
    if whole.tensor_cores.is_some() {
        let portable = open(Settings { portable: true, ..injecting("nothing") }).target().clone();
        let expected = Target { tensor_cores: None, longest_work: portable.longest_work, ..whole };
        assert_eq!(portable, expected);
    }
}

#[test]
fn a_gpu_behind_opengl_beats_the_software_driver_if_it_computes() {
    let backend = |settings: &Settings| adapters(settings).first().map(|best| best.backend.clone());
    let usual = Settings { adapter: None, ..injecting("nothing") };
    let only_gl = Settings { adapter: Some("gl".into()), ..usual.clone() };
    if !adapters(&usual)[0].software || backend(&only_gl).is_none() {
        return;
    }
    let hidden = Settings { injected: vec!["hidden-gpu".into()], ..usual.clone() };
    let mut runtime = open(hidden.clone());
    assert_eq!(runtime.adapter().backend, "gl");
    assert_eq!(run(&mut runtime, &support::multiply_add(1), &[&[2.0], &[3.0]]).unwrap(), [8.0]);
    let injected = ["hidden-gpu", "no-special-values"].map(String::from).into();
    assert_eq!(backend(&Settings { injected, ..hidden }), backend(&usual));
}
