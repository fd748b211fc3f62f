"""The GEMV whose one row stays in registers, with and without a norm before it."""

import random

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole, mismatch, sample, whole
from support.packed import packed_linear
from support.schedules import run_with
from torch_webgpu import _native
from torch_webgpu._packed.ggml import BLOCKS


def needs_subgroups():
    if not _native.limits()[2]:
        pytest.skip("it is the default only with subgroups")


def any_schedule(pick, inputs):
    """Its workgroups' columns need not be a power of two, nor a whole number of vectors."""
    lanes = pick([each for each in (8, 32, 64, 128) if 64 * each >= inputs])
    sizes = {"threads": 128, "lanes": lanes, "columns": pick([1, 2]), "rounds": pick([1, 3, 6])}
    return {"stationary_gemv": sizes}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format", BLOCKS)
def test_packed_weights(format, seed):
    pick = random.Random(f"{format}{seed}").choice
    inputs, dtype = pick([256, 1280] if "K" in format else [96, 1184]), pick([torch.half, None])
    layer, plain = packed_linear(format, inputs, pick([2, 37, 200]), dtype or torch.float32)
    x, schedule = sample(1, inputs).to(dtype), any_schedule(pick, inputs)
    result, (name,) = run_with(compile_whole(layer, dynamic=False), x, schedule=schedule)
    assert not mismatch(result, plain(x.double()), terms=inputs)
    assert name.startswith("stationary GEMV")


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(8))
def test_a_batch_of_plain_weights(seed):
    pick = random.Random(seed).choice
    inputs, dtype = pick([40, 520]), pick([torch.half, torch.bfloat16])
    x, weights = whole(3, 1, inputs, dtype=dtype), whole(4, pick([9, 52]), inputs, dtype=dtype)
    chosen, schedule = torch.tensor([3, 0, 3]), any_schedule(pick, inputs)
    compiled = compile_whole(lambda x, weights, chosen: x @ weights[chosen].mT, dynamic=False)
    result, (name,) = run_with(compiled, x, weights, chosen, schedule=schedule)
    assert torch.equal(result, (x.double() @ weights[chosen].double().mT).to(dtype))
    assert name.startswith("stationary GEMV")


@pytest.mark.slow
@pytest.mark.parametrize("norm", [F.rms_norm, F.layer_norm], ids=lambda norm: norm.__name__)
def test_a_norm_and_a_gate_take_one_dispatch(norm):
    def mlp(x, gain, gate, up):
        x = norm(x, x.shape[-1:], gain, eps=1e-6)
        return F.silu(gate(x)) * up(x)

    layers, plain = zip(*(packed_linear(each, 2304, 21) for each in ("Q4_1", "Q4_0")), strict=True)
    x, gain = sample(1, 2304), sample(2304)
    schedule = {"stationary_gemv": {"threads": 128, "lanes": 64, "columns": 2, "rounds": 3}}
    compiled = compile_whole(mlp, dynamic=False)
    result, (name,) = run_with(compiled, x, gain, *layers, schedule=schedule)
    assert not mismatch(result, mlp(x.double(), gain.double(), *plain), terms=2 * 2304)
    assert name.startswith("stationary GEMV")


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_products_of_any_widths_share_a_dispatch_and_a_norm(dtype):
    def products(x, *weights):
        x = x * x.float().abs().amax(-1, keepdim=True).to(x.dtype)
        return [x @ each.T for each in weights]

    needs_subgroups()
    x, weights = whole(1, 4096, dtype=dtype), [whole(n, 4096, dtype=dtype) for n in (300, 10, 64)]
    results, (name,) = run_with(compile_whole(products, dynamic=False), x, *weights)
    exact = products(x.double(), *(each.double() for each in weights))
    for result, expected in zip(results, exact, strict=True):
        assert torch.equal(result, expected.to(dtype))
    assert name.startswith("stationary GEMV")
