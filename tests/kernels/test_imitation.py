"""The schedules of another vendor's GPU, on an adapter that `shaders/imitate.py` has imitate it."""

import json
import os

import pytest
import torch
import torch.nn.functional as F

from support.graphs import NAMES, graphs, program
from support.helpers import compile_whole, each_dtype, mismatch, sample, whole
from support.schedules import run_with
from torch_webgpu import _native

IMITATED = json.loads(os.environ.get("_TORCH_WEBGPU_IMITATE", "null"))
pytestmark = pytest.mark.skipif(IMITATED is None, reason="needs a target to imitate")
CORES = (IMITATED or {}).get("tensor_cores")
on_tensor_cores = pytest.mark.skipif(not CORES, reason="needs tensor cores")


def results(fn, args):
    outputs = fn(*args)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    if not args[0].requires_grad:
        return outputs
    return torch.autograd.grad(outputs, args, outputs[0].detach())


@pytest.mark.parametrize("name", NAMES)
def test_the_snapshots_graphs(name):
    fn, args = graphs()[name]
    for each in args:
        each.detach().copy_(
            sample(*each.shape) if each.is_floating_point() else torch.randint(512, each.shape)
        )
    got, ran = run_with(results, compile_whole(fn), args)
    precise = [
        each.detach().double().requires_grad_(each.requires_grad)
        if each.is_floating_point()
        else each
        for each in args
    ]
    terms = max(length for each in args for length in each.shape)
    for actual, expected in zip(got, results(fn, precise), strict=True):
        assert not mismatch(actual, expected, terms=terms)

    low_ir, symbols = program(name)
    planned, _ = _native.Program(low_ir).plan(symbols, json.dumps(IMITATED))
    assert {schedule for schedule, *_ in planned} <= set(ran)


@on_tensor_cores
@each_dtype([torch.float16, torch.float32])
@pytest.mark.parametrize("order", ["nn", "tt"])
def test_ragged_products(order, dtype):
    if dtype == torch.float32 and not CORES.get("float32"):
        pytest.skip("needs tensor cores for float32")
    a, b = whole(67, 45, dtype=dtype), whole(45, 41, dtype=dtype)
    if order == "tt":
        a, b = (each.t().contiguous().t() for each in (a, b))
    schedule = {"tile": [64, 32], "step": 16, "cores": {"tensor": {"subgroups": [2, 1]}}}
    got, ran = run_with(compile_whole(torch.mm), a, b, schedule={"gemm": schedule})
    assert torch.equal(got, (a.double() @ b.double()).to(dtype))
    assert "64x32x16 tiles, 2x1 subgroups on tensor cores" in ran[0]


@on_tensor_cores
def test_attention_whose_row_max_keeps_rising():
    """Its output is rescaled at each step, which takes its fragments through workgroup memory."""
    query, value = torch.ones(1, 1, 37, 16).half(), sample(1, 1, 50, 16).half()
    key = (torch.arange(50.0) / 4).half()[:, None].expand(1, 1, 50, 16).contiguous()
    schedule = {"tile": [32, 16], "keys": 16, "cores": {"tensor": {"subgroups": [2, 1]}}}
    attend = compile_whole(lambda *operands: F.scaled_dot_product_attention(*operands))
    got, ran = run_with(attend, query, key, value, schedule={"flash": schedule})
    expected = F.scaled_dot_product_attention(query.double(), key.double(), value.double())
    assert not mismatch(got, expected, terms=50)
    assert "16 keys x 16 columns, 2x1 subgroups on tensor cores" in ran[0]
