"""Depthwise convolutions and their gradients, with the thread coarsening that large ones get."""

import json

import pytest
import torch
import torch.nn.functional as F

from support.helpers import check_exact, compile_whole, whole
from support.without_gpu import compile_without_gpu
from torch_webgpu._compiler.api import Limits
from torch_webgpu._compiler.passes import coarsening

#: The input's shape, the weight's, and the options.
CASES = {
    "ragged runs": ((2, 4, 3, 11), (4, 1, 3, 3), {"padding": 1}),
    "whole runs": ((1, 8, 5, 10), (8, 1, 5, 5), {"padding": 2}),
    "no padding": ((2, 4, 4, 13), (4, 1, 3, 3), {}),
    "strided": ((2, 4, 9, 21), (4, 1, 5, 5), {"padding": 2, "stride": 2}),
    "dilated": ((1, 4, 6, 9), (4, 1, 3, 3), {"padding": 2, "dilation": 2}),
    "odd channels": ((3, 3, 4, 9), (3, 1, 3, 3), {"padding": 1}),
    "a multiplier": ((2, 4, 3, 9), (8, 1, 3, 3), {"padding": 1}),
    "one position": ((2, 4, 1, 1), (4, 1, 3, 3), {"padding": 1}),
    "one dimension": ((2, 4, 19), (4, 1, 11), {"padding": 5}),
    "three dimensions": ((1, 4, 2, 3, 9), (4, 1, 2, 2, 3), {"padding": 1}),
}


@pytest.fixture(autouse=True)
def small_kernels_are_coarsened(monkeypatch):
    monkeypatch.setattr(coarsening, "FEWEST_POINTS", 1)


def with_gradients(fn, *leaves):
    leaves = [each.detach().requires_grad_() for each in leaves]
    result = fn(*leaves)
    pattern = (torch.arange(result.numel()) % 3 - 1).reshape(result.shape).to(result.dtype)
    return result, *torch.autograd.grad(result, leaves, pattern)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("shape", "kernel", "options"), CASES.values(), ids=CASES)
def test_values_and_gradients(shape, kernel, options, dtype, dynamic):
    convolve = getattr(F, f"conv{len(shape) - 2}d")

    def fn(x, weight):
        return convolve(x, weight, groups=shape[1], **options).clamp(min=-2.5)

    x, weight = (whole(*each, dtype=dtype, bound=1) for each in (shape, kernel))
    x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    for dim in range(2, x.dim()) if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, dim)
    compiled = compile_whole(fn, dynamic=dynamic or None)
    actual = with_gradients(compiled, x, weight)
    for got, wanted in zip(actual, with_gradients(fn, x.double(), weight.double()), strict=True):
        assert torch.equal(got.double(), wanted)


@pytest.mark.slow
def test_an_infinity_beyond_a_tap_does_not_reach_its_gradient():
    x, weight = whole(1, 4, 3, 13), whole(4, 1, 3, 3)
    x[..., -1] = torch.inf

    def fn(x, weight):
        return F.conv2d(x, weight, groups=4)

    actual, wanted = (with_gradients(each, x, weight)[2] for each in (compile_whole(fn), fn))
    assert torch.equal(actual[..., :2], wanted[..., :2])
    assert actual[..., :2].isfinite().all()


@pytest.mark.slow
def test_other_windows_are_coarsened_too():
    check_exact(lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=1) + x, whole(2, 3, 11, 6))


@pytest.mark.no_gpu
@pytest.mark.parametrize("backward", [False, True])
def test_neighbours_share_their_loads(backward):
    x = torch.zeros(2, 8, 14, 14).half().contiguous(memory_format=torch.channels_last)
    weight = torch.zeros(8, 1, 7, 7).half().requires_grad_()

    def fn(x, weight):
        return F.conv2d(x, weight, padding=3, groups=8)

    compiled = compile_without_gpu(fn, x, weight, backward=backward, limits=Limits(16, 2**27))
    bodies = (body for each in json.loads(compiled.low_ir)["kernels"] for body in each["bodies"])
    body = max(bodies, key=lambda each: len(each["values"]))
    loads = sum("load" in value for value in body["values"])
    assert len(body["stores"]) == 7
    # A run of 7 meets 13 inputs in each row of taps. Alone, each product would take two loads.
    assert loads <= (7 + 13 + 6 if backward else 49 + 7 * (13 + 6))
