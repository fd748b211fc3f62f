"""Transposed convolution, and the input's gradient of a strided one, by stride phases."""

import itertools
import json
import math
import random

import pytest
import torch
import torch.nn.functional as F

from support.helpers import INF, check_call, check_exact, compile_whole, whole
from support.without_gpu import compile_without_gpu
from torch_webgpu._compiler.ir import index, scalar
from torch_webgpu._compiler.ops.windows import transposed_windows


def holds(condition):
    """A condition on positions that are all known."""
    if isinstance(condition, scalar.Position):
        return condition.index.offset
    if isinstance(condition, scalar.Const):
        return condition.bits
    left, right = map(holds, condition.operands)
    return {"and": left and right, "le": left <= right, "lt": left < right}[condition.op]


def test_the_phases_hold_each_product_once_and_no_other():
    for stride, padding, dilation, taps in itertools.product(
        (2, 3, 4, 6), (0, 1, 5), (1, 2, 3, 4), (1, 2, 3, 5)
    ):
        windows = transposed_windows(stride, padding, dilation, taps, 13)
        for output in range(13):
            reaches = {tap: output + padding - tap * dilation for tap in range(taps)}
            wanted = [(tap, at // stride) for tap, at in reaches.items() if at % stride == 0]
            found = []
            for window in windows:
                phase, place, is_here = window.locate(index.as_index(output))
                for step in map(index.as_index, range(window.taps * holds(is_here))):
                    source, _ = window.source(phase, place, step)
                    found.append((window.tap(phase, step).offset, source.offset))
            assert found == wanted, (stride, padding, dilation, taps, output)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("seed", range(24))
def test_any_geometry_and_its_gradients(seed):
    """Sums of small whole numbers are exact, so they equal those in float64."""
    pick = random.Random(seed).choice
    rank, dtype = 1 + seed % 3, pick([torch.float32, torch.float16, torch.bfloat16])
    groups, inputs, outputs = pick([(1, 3, 5), (1, 8, 4), (2, 4, 3), (4, 1, 1), (3, 1, 2)])
    stride, dilation, taps, sides = (
        [pick(options) for _ in range(rank)]
        for options in [(1, 2, 2, 3, 4), (1, 1, 2, 3), (1, 2, 3, 3, 4), (1, 2, 3, 5)]
    )
    spans = zip(stride, dilation, taps, sides, strict=True)
    padding = [pick(range(min(3, ((n - 1) * s + (k - 1) * d) // 2 + 1))) for s, d, k, n in spans]
    extra = [pick(range(step)) for step in stride]

    def fn(x, weight, bias):
        y = torch.convolution(x, weight, bias, stride, padding, dilation, True, extra, groups)
        # The plain convolution that goes back has this one as its input's gradient.
        backward = torch.ops.aten.convolution_backward
        geometry = stride, padding, dilation, False, [0] * rank, groups
        return y, *backward(x, y.sign(), weight, None, *geometry, [True, True, False])[:2]

    shapes = (2, groups * inputs, *sides), (groups * inputs, outputs, *taps), (groups * outputs,)
    check_exact(fn, *(whole(*shape, dtype=dtype, bound=1) for shape in shapes), in_float64=True)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_one_program_serves_all_sizes(dtype):
    def fn(x, weight):
        return F.conv_transpose2d(x, weight, stride=(2, 3), padding=1, output_padding=(1, 0))

    compiled, weight = compile_whole(fn), whole(4, 6, 3, 4, dtype=dtype)
    for number, shape in enumerate([(2, 4, 5, 7), (3, 4, 8, 2)]):
        x = whole(*shape, dtype=dtype)
        for dim in (0, 2, 3) * (number == 0):
            torch._dynamo.mark_dynamic(x, dim)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            check_call(compiled, fn, x, weight, ulps=0)


def test_an_infinite_weight_reaches_only_its_own_outputs():
    weight = torch.ones(2, 2, 2)
    weight[0, 0, 0] = INF
    check_exact(lambda *a: F.conv_transpose1d(*a, stride=3), torch.ones(1, 2, 4), weight)


@pytest.mark.parametrize(("taps", "kernels"), [(1, 2), (3, 3), (4, 2)])
def test_no_more_products_than_the_forward_convolution_has(taps, kernels):
    def fn(x, weight):
        return F.conv_transpose2d(x, weight, None, 2, (taps - 1) // 2, taps % 2)

    x, weight = torch.zeros(2, 8, 16, 16), torch.zeros(8, 16, taps, taps)
    found = json.loads(compile_without_gpu(fn, x, weight).low_ir)["kernels"]
    gemms = [body for kernel in found for body in kernel["bodies"] if body["family"] == "gemm"]
    assert sum(math.prod(body["axes"]) for body in gemms) == x.numel() * 16 * taps**2
    assert len(found) <= kernels
