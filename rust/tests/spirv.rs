//! The rewriting of naga's SPIR-V. These need no adapter.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use spirv::{MemoryAccess, MemorySemantics, Op};
use torch_webgpu::shader::spirv::{Options, compile};

const ALL: Options = Options { bfloat16: true, fragment_elements: true, checked: false };

/// A module that uses all that the passes touch, and then runs `more`.
fn module(more: &str) -> String {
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
    format!("{start} {more} }}")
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
        let words = compile(&module(more), Options { bfloat16, checked, ..ALL }).unwrap();
        assert_valid(&words);
        let floats = all(&words, Op::TypeFloat);
        let encoding = &floats.iter().find(|operands| operands[1] == 16).unwrap()[2..];
        assert_eq!(encoding, if bfloat16 { [0].as_slice() } else { &[] });
        assert!(checked || all(&words, Op::Function).len() == 1);
    }
}

#[test]
fn a_barrier_publishes_the_tile_that_a_fragment_is_loaded_from() {
    let words = compile(&module(""), ALL).unwrap();
    let id = all(&words, Op::ControlBarrier)[0][2];
    let bits = all(&words, Op::Constant).iter().find(|operands| operands[1] == id).unwrap()[2];
    let wanted = MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
    assert!(MemorySemantics::from_bits_retain(bits).contains(wanted));
    let shared = [MemoryAccess::NON_PRIVATE_POINTER.bits()];
    assert_eq!(all(&words, Op::CooperativeMatrixLoadKHR)[0][5..], shared);
    assert_eq!(all(&words, Op::Store).iter().filter(|operands| operands[2..] == shared).count(), 2);
}

#[test]
fn what_bfloat16_fragments_cannot_do_is_refused() {
    for (more, op) in [
        ("tile[0] = tile[1] + tile[2];", "OpFAdd"),
        ("tile[0] = abs(tile[1]);", "OpExtInst"),
        ("tile[0].x = f16(1.0);", "OpConstant"),
        ("out[0] = f32(tile[0].x < tile[1].x);", "OpFOrdLessThan"),
    ] {
        assert!(compile(&module(more), ALL).unwrap_err().contains(op), "{more}");
        assert!(compile(&module(more), Options { bfloat16: false, ..ALL }).is_ok());
    }
    let mistyped = module("").replace("x: f16", "x: f32").replace("f16(out[lane])", "out[lane]");
    assert!(compile(&mistyped, ALL).unwrap_err().contains("set_a_element"));
}
