"""Convolutions in half types, whose operands lie with their channels fastest."""

import json
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.helpers import check_exact, compile_whole, mismatch, whole
from support.without_gpu import compile_without_gpu

HALVES = [torch.float16, torch.bfloat16]


def convolve(x, weight, **options):
    """Clamping keeps every sum a small whole number, and so exact."""
    return F.conv2d(x, weight, padding=weight.shape[-1] // 2, **options).clamp(-1, 1)


#: From a tensor of 8 channels and the weights to another.
LAYERS = {
    "3x3": lambda x, w: convolve(x, w["3x3"]),
    "1x1": lambda x, w: convolve(x, w["1x1"]),
    "strided": lambda x, w: convolve(x, w["3x3"], stride=2),
    "groups": lambda x, w: convolve(x, w["3x3"][:, :4], groups=2),
    "depthwise": lambda x, w: convolve(x, w["3x3"][:, :1], groups=8),
    "transposed": lambda x, w: F.conv_transpose2d(x, w["3x3"], None, 2, 1).clamp(-1, 1),
    "residual": lambda x, w: (x + convolve(convolve(x, w["1x1"]), w["3x3"])).sign(),
    "cat": lambda x, w: torch.cat([x[:, :4], convolve(x, w["3x3"])[:, 4:]], 1),
    "pool": lambda x, w: F.max_pool2d(x, 3, 1, 1),
    "upsample": lambda x, w: F.interpolate(x, scale_factor=2),
    "over positions": lambda x, w: (x - x.amax((2, 3), keepdim=True)).sign() + 1,
    "over channels": lambda x, w: (x + x.sum(1, keepdim=True)).sign(),
    "linear": lambda x, w: (x.permute(0, 2, 3, 1) @ w["1x1"][..., 0, 0]).permute(0, 3, 1, 2).sign(),
}


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(30))
def test_any_chain_of_layers_has_eagers_values_and_strides(seed):
    pick = random.Random(seed)
    names, dtype = pick.sample(sorted(LAYERS), 4), pick.choice(HALVES)
    returned = pick.sample(range(6), pick.choice([0, 1, 2]))

    def fn(x, weights):
        results = [x]
        for name in ["3x3", *names, "1x1"]:
            results.append(LAYERS[name](results[-1], weights))
        return [results[number] for number in (*returned, -1)]

    x = whole(pick.choice([1, 2]), 8, *pick.choice([(1, 1), (3, 5), (4, 4)]), dtype=dtype, bound=1)
    x = x.contiguous(memory_format=pick.choice([torch.contiguous_format, torch.channels_last]))
    weights = {f"{n}x{n}": whole(8, 8, n, n, dtype=dtype, bound=1) for n in (1, 3)}
    check_exact(fn, x, weights, in_float64=True)


def test_half_convolutions_under_autocast():
    def fn(x, weight):
        with torch.autocast("cpu"):
            return convolve(convolve(x, weight), weight[:, :, :1, :1])

    check_exact(fn, whole(2, 4, 3, 5, bound=1), whole(4, 4, 3, 3, bound=1))


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def test_a_network_reorders_its_input_once_and_its_weights_beforehand():
    def block():
        return Residual(nn.Conv2d(16, 8, 1), nn.ReLU(), nn.Conv2d(8, 16, 3, padding=1))

    model = nn.Sequential(nn.Conv2d(8, 16, 3), block(), block(), nn.Conv2d(16, 8, 3)).half()
    program = json.loads(compile_without_gpu(model, torch.zeros(2, 8, 9, 9).half()).low_ir)
    bodies = [
        body for each in program["kernels"][program["preprocessing"] :] for body in each["bodies"]
    ]
    assert [body["family"] for body in bodies] == ["map"] + ["gemm"] * 6
    # Every GEMM stores along its columns, which are channels in all but the last.
    assert [body["axes"][2] for body in bodies[1:]] == [16, 8, 16, 8, 16, 2 * 5 * 5]
    for body in bodies[1:-1]:
        assert all([1, {"axis": 2}] in store["index"]["terms"] for store in body["stores"])


def test_a_channels_last_input_is_not_copied():
    x, weight = (
        torch.zeros(shape).half().contiguous(memory_format=torch.channels_last)
        for shape in [(2, 8, 9, 9), (16, 8, 3, 3)]
    )
    assert compile_without_gpu(F.conv2d, x, weight).counts["kernels"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(13))
def test_gradients_from_activations_that_are_saved_channels_last(seed):
    names = [sorted(LAYERS)[seed], random.Random(seed).choice(sorted(LAYERS))]

    def fn(x, weights):
        for name in ["3x3", *names]:
            x = LAYERS[name](x, weights)
        return convolve(x, weights["3x3"])

    def gradients(fn, dtype):
        x, *weights = leaves = [each.to(dtype).requires_grad_() for each in inputs]
        result = fn(x, dict(zip(["1x1", "3x3"], weights, strict=True)))
        return torch.autograd.grad(result, leaves, result.detach(), materialize_grads=True)

    # Weights with one element a row keep every gradient small, and so exact.
    picks = [F.one_hot(torch.randint(8 * n * n, (8,)), 8 * n * n).view(8, 8, n, n) for n in (1, 3)]
    inputs = [whole(2, 8, 3, 5, dtype=torch.int64, bound=1), *picks]
    actual, wanted = gradients(compile_whole(fn), torch.half), gradients(fn, torch.double)
    for got, expected in zip(actual, wanted, strict=True):
        assert not mismatch(got, expected, terms=30)
