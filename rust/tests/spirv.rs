//! The rewriting of naga's SPIR-V. These need no adapter.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use spirv::{MemoryAccess, MemorySemantics, Op};
use torch_webgpu::ir::Program;
use torch_webgpu::plan::{Config, Plan};
use torch_webgpu::shader::spirv::NEWEST;
use torch_webgpu::shader::{Features, Shader, probes};
use torch_webgpu::target::{FragmentLayout, FragmentLayouts, Target, TensorCores};

use crate::support;

fn compile(shader: &Shader, checked: bool) -> Result<Vec<u32>, String> {
    torch_webgpu::shader::spirv::compile(shader, NEWEST, checked)
}

/// A shader that uses all that the passes touch, and then runs `more`.
fn shader(more: &str, bfloat16: bool) -> Shader {
    let start = "
        enable f16;
        enable wgpu_cooperative_matrix;
        struct Parameters { words: array<vec4<u32>, 4> }
        @group(0) @binding(0) var<uniform> parameters: Parameters;
        @group(0) @binding(1) var<storage, read_write> out: array<f32>;
        @group(0) @binding(2) var<storage, read_write> faults: atomic<u32>;
        var<workgroup> tile: array<vec4<f16>, 64>;
        var<workgroup> words: array<vec4<u32>, 4>;
        fn accumulator_element(m: ptr<function, coop_mat16x16<f32, C>>, i: u32) -> f32 {
            return 0.0;
        }
        fn set_accumulator_element(m: ptr<function, coop_mat16x16<f32, C>>, i: u32, x: f32) {}
        fn set_a_element(m: ptr<function, coop_mat16x16<f16, A>>, i: u32, x: f16) {}
        @compute @workgroup_size(32) fn main(@builtin(local_invocation_index) lane: u32) {
            words[lane % 4u] = parameters.words[lane % 4u];
            tile[lane] = bitcast<vec4<f16>>(parameters.words[0].xy);
            workgroupBarrier();
            var a = coop_mat16x16<f16, A>();
            var sum = coop_mat16x16<f32, C>();
            set_a_element(&a, 1u, f16(out[lane]));
            set_accumulator_element(&sum, 2u, out[0]);
            sum = coopMultiplyAdd(a, coopLoad<coop_mat16x16<f16, B>>(&tile[0], 4u), sum);
            out[lane] = accumulator_element(&sum, 3u);
            atomicOr(&faults, words[0].x);";
    let features = Features { bfloat16, fragment_elements: true, ..Features::default() };
    Shader { wgsl: format!("{start} {more} }}"), features, ..Shader::default() }
}

/// The operands of each instruction of this kind.
fn all(words: &[u32], op: Op) -> Vec<&[u32]> {
    let (mut found, mut rest) = (Vec::new(), &words[5..]);
    while let Some(first) = rest.first() {
        let (instruction, after) = rest.split_at((first >> 16) as usize);
        found.extend((first & 0xffff == op as u32).then_some(&instruction[1..]));
        rest = after;
    }
    found
}

/// Runs Khronos's validator, which comes with the Mesa of `make test-tensor-cores`. Elsewhere it
/// does nothing.
fn assert_valid(words: &[u32]) {
    let driver = std::env::var_os("VK_DRIVER_FILES");
    let Some((driver, _)) = driver.zip(std::env::var_os("_TORCH_WEBGPU_TENSOR_CORES")) else {
        return;
    };
    let mut validator = Command::new(Path::new(&driver).with_file_name("../../../bin/spirv-val"))
        .args(["--target-env", "vulkan1.3", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    validator.stdin.take().unwrap().write_all(bytemuck::cast_slice(words)).unwrap();
    let verdict = validator.wait_with_output().unwrap();
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
}

#[test]
fn fragment_stubs_vanish_and_float16_becomes_bfloat16() {
    for (bfloat16, checked) in [(false, false), (true, false), (true, true)] {
        let more = "storageBarrier(); subgroupBarrier();";
        let words = compile(&shader(more, bfloat16), checked).unwrap();
        assert_valid(&words);
        let floats = all(&words, Op::TypeFloat);
        let encoding = &floats.iter().find(|operands| operands[1] == 16).unwrap()[2..];
        assert_eq!(encoding, if bfloat16 { [0].as_slice() } else { &[] });
        assert!(checked || all(&words, Op::Function).len() == 1);
    }
}

#[test]
fn a_barrier_publishes_the_tile_that_a_fragment_is_loaded_from() {
    let words = compile(&shader("", true), false).unwrap();
    let id = all(&words, Op::ControlBarrier)[0][2];
    let bits = all(&words, Op::Constant).iter().find(|operands| operands[1] == id).unwrap()[2];
    let wanted = MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
    assert!(MemorySemantics::from_bits_retain(bits).contains(wanted));
    let shared = [MemoryAccess::NON_PRIVATE_POINTER.bits()];
    assert_eq!(all(&words, Op::CooperativeMatrixLoadKHR)[0][5..], shared);
    assert_eq!(all(&words, Op::Store).iter().filter(|operands| operands[2..] == shared).count(), 2);
}

#[test]
fn only_loops_with_a_barrier_are_kept_rolled() {
    let loops = "for (var i = 0u; i < 8u; i++) { for (var j = 0u; j < i; j++) { out[j] = 1.0; }
        workgroupBarrier(); } for (var i = 0u; i < 8u; i++) { out[i] = 2.0; }";
    let mut shader = shader(loops, false);
    shader.features.tensor_cores = true;
    let words = compile(&shader, false).unwrap();
    assert_valid(&words);
    let controls: Vec<_> = all(&words, Op::LoopMerge).iter().map(|operands| operands[2]).collect();
    assert_eq!(controls, [spirv::LoopControl::DONT_UNROLL.bits(), 0, 0]);
}

#[test]
fn what_bfloat16_fragments_cannot_do_is_refused() {
    for (more, op) in [
        ("tile[0] = tile[1] + tile[2];", "OpFAdd"),
        ("tile[0] = abs(tile[1]);", "OpExtInst"),
        ("tile[0].x = f16(1.0);", "OpConstant"),
        ("out[0] = f32(tile[0].x < tile[1].x);", "OpFOrdLessThan"),
    ] {
        assert!(compile(&shader(more, true), false).unwrap_err().contains(op), "{more}");
        assert!(compile(&shader(more, false), false).is_ok());
    }
    let (mut mistyped, mut mixed) = (shader("", true), shader("", true));
    mistyped.wgsl = mistyped.wgsl.replace("x: f16", "x: f32").replace("f16(out[lane])", "out[0]");
    assert!(compile(&mistyped, false).unwrap_err().contains("set_a_element"));
    mixed.features.float16 = true;
    assert!(compile(&mixed, false).unwrap_err().contains("both"));
}

/// No software driver has bfloat16 or fragments of this size, so nothing else here sees these.
#[test]
fn kernels_for_nvidias_tensor_cores_are_valid_in_bfloat16() {
    let layout = FragmentLayout {
        lanes: [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0], [0, 0]],
        elements: [[0, 1], [0, 8], [8, 0], [0, 0]],
    };
    let programs = [support::linear(300, 200, 136), support::causal_attention(2, 200, 64)];
    for layouts in [Some(FragmentLayouts { accumulator: layout, a: layout }), None] {
        let plain = TensorCores::new([16; 3], [32; 2]).unwrap();
        let cores = TensorCores { bfloat16: true, rounds_bfloat16: true, layouts, ..plain };
        assert_valid(&compile(&probes::fragment_layouts(cores, true), false).unwrap());
        let target = Target {
            workgroup_bytes: 48 << 10,
            subgroup_size: Some(32),
            component_stores: true,
            tensor_cores: Some(cores),
            ..Target::BASELINE
        };
        let mut names_elements = false;
        for program in &programs {
            let text = program.to_string().replace("f32", "bf16").replace("exact", "bf16");
            let program = Program::decode(text.as_bytes()).unwrap();
            let plan = Plan::new(&program, &[], &target, &Config::default()).unwrap();
            let shader = &plan.dispatches().next().unwrap().shader;
            assert!(shader.features.bfloat16);
            names_elements |= shader.features.fragment_elements;
            assert_valid(&compile(shader, false).unwrap());
        }
        assert_eq!(names_elements, layouts.is_some());

        let in_two_parts = programs[0].to_string().replace("exact", "tf32");
        let program = Program::decode(in_two_parts.as_bytes()).unwrap();
        let plan = Plan::new(&program, &[], &target, &Config::default()).unwrap();
        let shader = &plan.dispatches().next().unwrap().shader;
        assert!(shader.wgsl.contains("low_bf16"));
        assert_valid(&compile(shader, false).unwrap());
    }
}

#[test]
fn oblong_matrices_get_the_sides_of_their_roles() {
    let text =
        support::linear(40, 40, 40).to_string().replace("f32", "f16").replace("exact", "f16");
    let program = Program::decode(text.as_bytes()).unwrap();
    for shape @ [m, n, k] in TensorCores::SHAPES {
        let tensor_cores = TensorCores::new(shape, [16, 32]);
        let target = Target { subgroup_size: Some(16), tensor_cores, ..Target::BASELINE };
        let plan = Plan::new(&program, &[], &target, &Config::default()).unwrap();
        let words = compile(&plan.dispatches().next().unwrap().shader, false).unwrap();
        assert_valid(&words);
        let constants = all(&words, Op::Constant);
        let value = |id: u32| constants.iter().find(|operands| operands[1] == id).unwrap()[2];
        let types = all(&words, Op::TypeCooperativeMatrixKHR);
        let mut found: Vec<_> = types.iter().map(|it| [it[5], it[3], it[4]].map(value)).collect();
        found.sort_unstable();
        assert_eq!(found, [[0, m, k], [1, k, n], [2, m, n]]);
    }
}
