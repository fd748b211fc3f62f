"""Chromium's WGSL compiler is stricter than naga, and must accept what the emitter writes."""

import json
import os
from pathlib import Path

import pytest

_COMPILE = """async () => {
  const adapter = await navigator.gpu.requestAdapter();
  const device = await adapter.requestDevice({requiredFeatures: ["subgroups"]});
  const shaders = await (await fetch("/shaders.json", {cache: "no-store"})).json();
  device.pushErrorScope("validation");
  const checks = Object.entries(shaders).map(async ([name, code]) => {
    const strict = code.replace("diagnostic(off,", "diagnostic(warning,");
    const {messages} = await device.createShaderModule({code: strict}).getCompilationInfo();
    // `opaque` gives every thread the same value, which Tint cannot tell.
    const isFalseAlarm = messages.some(({message}) => message.includes("value of 'opaque"));
    const isFault = ({type, message}) =>
      type === "error" || (message.includes("subgroup uniform control flow") && !isFalseAlarm);
    return messages.filter(isFault).map(({lineNum, message}) =>
      `${name}:${lineNum}: ${message}: ${code.split("\\n")[lineNum - 1]}`);
  });
  return (await Promise.all(checks)).flat().sort();
}"""


def errors_in(chromium, site, shaders):
    (site / "shaders.json").write_text(json.dumps(shaders))
    return chromium.evaluate(_COMPILE)


def test_a_barrier_that_naga_allows_is_caught(chromium, site):
    divergent = """@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
        if i == 0u { workgroupBarrier(); }
    }"""
    assert "uniform control flow" in errors_in(chromium, site, {"divergent": divergent})[0]


def test_a_divergent_shuffle_is_caught_though_the_player_allows_it(chromium, site):
    def shuffling(bound):
        return f"""enable subgroups; diagnostic(off, subgroup_uniformity); var<private> zero: u32;
        fn opaque(bits: u32) -> u32 {{ return bits | zero; }}
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {{
            if {bound} == 0u {{ _ = subgroupShuffleXor(i, 1u); }}
        }}"""

    [error] = errors_in(chromium, site, {"bad": shuffling("i"), "good": shuffling("opaque(1u)")})
    assert error.startswith("bad:")


def test_every_shader_of_the_suite_is_accepted(chromium, site):
    folder = os.environ.get("_TORCH_WEBGPU_SHADER_DIR")
    if folder is None:
        pytest.skip("`make test` collects the shaders of the other tests")
    shaders = {path.name: path.read_text() for path in Path(folder).glob("*.wgsl")}
    assert len(shaders) > 1000, "`make test-shaders` collects the shaders"
    assert errors_in(chromium, site, shaders)[:20] == []
