"""The shaders of a few graphs on several kinds of GPU, so that a change shows what it does to them.

A snapshot has each dispatch's schedule with a digest of its WGSL, since the texts are long. To see
how one differs, save both with `dump.py`. `EXPECTTEST_ACCEPT=1 pytest tests/shaders` rewrites
the files.
"""

import hashlib
import json
import re
from pathlib import Path

import expecttest
import pytest

from support.graphs import NAMES, program
from support.targets import TARGETS
from torch_webgpu import _native


def plan(name, target, config="{}"):
    low_ir, symbols = program(name)
    return _native.Program(low_ir).plan(symbols, json.dumps(TARGETS[target]), config)


def assert_unchanged(file, text):
    path = Path(__file__).with_name("snapshots") / file
    if expecttest.ACCEPT:
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8"), "if that is meant, run with EXPECTTEST_ACCEPT=1"


@pytest.mark.parametrize("target", TARGETS)
def test_the_shaders_are_unchanged(target):
    lines = [
        f"{hashlib.sha256(wgsl.encode()).hexdigest()[:8]} {name}: {schedule}\n"
        for name in NAMES
        for schedule, wgsl, _ in plan(name, target)[0]
    ]
    assert_unchanged(f"{target}.txt", "".join(lines))


@pytest.mark.parametrize(
    ("name", "target"), [("softmax", "subgroups"), ("linear_gelu_bf16", "tensor_cores")]
)
def test_two_shaders_in_full(name, target):
    assert_unchanged(f"{name}.wgsl", plan(name, target)[0][0][1])


@pytest.mark.parametrize("target", TARGETS)
def test_every_candidate_fits_in_shared_memory(target):
    limit = TARGETS[target].get("workgroup_bytes", 16 << 10)
    for name in NAMES:
        configs = [json.loads(each) for kernel in plan(name, target)[1] for each in kernel]
        for config in {json.dumps({"schedule": each["schedule"]}) for each in configs}:
            assert all(size <= limit for *_, size in plan(name, target, config)[0]), config


@pytest.mark.parametrize("name", ["linear_gelu_f32", "causal_attention_f16"])
def test_metal_loads_its_matrices_from_arrays_of_scalars(name):
    low_ir, symbols = program(name)
    ((wgsl, _, msl, _),) = _native.Program(low_ir).translate(
        symbols, json.dumps(TARGETS["apple_m"])
    )
    assert "simdgroup_multiply_accumulate" in msl
    arrays = set(re.findall(r"coop(?:Load|Store)\w*[<(].*?&(\w+)\[", wgsl))
    assert arrays and arrays <= {"shared_f16", "shared_f32"}
