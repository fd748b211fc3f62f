"""Ops for which eager's own rounding of a half type is part of the answer."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import assert_close, check, compile_whole, each_dtype, sample

HALVES = [torch.float16, torch.bfloat16]


@each_dtype([torch.float32, *HALVES])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_soft_margin_loss_overflows_where_eager_does(dtype, reduction):
    def loss(x, target):
        return F.soft_margin_loss(x, target, reduction=reduction)

    def observe(fn, x):
        y = fn(x, target)
        return y.detach(), *torch.autograd.grad(y.sum(), x)

    target = torch.tensor([1, -1, 1, -1], dtype=dtype)
    for values in ([0.5, 2, -3, -20], [0.5, 2, -20, 100]):
        x = torch.tensor(values, dtype=dtype, requires_grad=True)
        for got, wanted in zip(observe(compile_whole(loss), x), observe(loss, x), strict=True):
            assert_close(got, wanted)


@each_dtype(HALVES)
@pytest.mark.parametrize("rank", [2, 3])
def test_bicubic_grid_sample(dtype, rank):
    def fn(x, grid):
        return [
            F.grid_sample(x, grid, "bicubic", padding, aligned)
            for padding, aligned in [("zeros", True), ("border", False), ("reflection", False)]
        ]

    x, grid = sample(2, 2, *[9] * rank, dtype=dtype), sample(2, *[5] * rank, rank, dtype=dtype)
    try:
        fn(x, grid)
    except RuntimeError:
        pytest.skip("this PyTorch has no such kernel")
    # Eager sums an image's taps in the half type.
    check(fn, x, grid, ulps=2, terms=4**rank)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sigmoid_and_silu_of_every_half(dtype):
    def fn(x):
        return x.sigmoid(), torch.nn.functional.silu(x)

    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    # A sigmoid that is subnormal in float32 may be flushed, before silu scales it by less than 128.
    check(fn, x, ulps=1, absolute=128 * torch.finfo(torch.float32).tiny)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gelu_and_the_gradients_of_every_half(dtype):
    def fn(x):
        aten, ones = torch.ops.aten, torch.ones_like(x)
        forms = [{"approximate": each} for each in ("none", "tanh")]
        return (
            *(aten.gelu(x, **form) for form in forms),
            *(aten.gelu_backward(ones, x, **form) for form in forms),
            aten.silu_backward(ones, x),
        )

    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    # Eager's own kernels disagree where a cube overflows. A gradient is a difference of two terms
    # near a fifth where it crosses zero, and the gate is good to 15 bits.
    check(fn, x[~(x.float().abs() > 1e12)], ulps=1, absolute=2**-17)


@each_dtype(HALVES[::-1])
def test_attention_rounds_its_weights_without_bias(dtype):
    """The mean of ones is one. Truncated weights would make it a unit in the last place less."""
    query, key = (sample(1, 2, 256, 16, dtype=dtype) / 2 for _ in "qk")
    ones = torch.ones_like(key)
    attention = compile_whole(lambda *args: F.scaled_dot_product_attention(*args), dynamic=False)
    assert torch.equal(attention(query, key, ones), ones)
