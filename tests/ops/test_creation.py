"""Ops that make a tensor from nothing."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    check,
    check_exact,
    compile_whole,
    counted,
    each_dtype,
    whole,
)

pytestmark = pytest.mark.slice


@each_dtype(DTYPES)
def test_constant_tensors(dtype):
    def fn(x):
        return {
            "zeros": torch.zeros(3, 5, dtype=dtype),
            "ones": torch.ones(7, dtype=dtype),
            "full": torch.full((2, 1, 3), 7, dtype=dtype),
            "0-d": torch.full((), 1, dtype=dtype),
            "no elements": torch.ones(0, 3, dtype=dtype),
            "tensor": torch.tensor([1, 0, 3, 0, 5], dtype=dtype) + x,
            "0-d tensor": torch.tensor(2, dtype=dtype) * x,
            "empty, then filled": torch.empty(3, 3, dtype=dtype).fill_(1),
            "zeros_like": torch.zeros_like(x.t()),
            "ones_like": torch.ones_like(x),
            "full_like": torch.full_like(x, 3),
            "new_ones": x.new_ones(2, 3),
        }

    check_exact(fn, whole(3, 5, dtype=dtype))


def test_extreme_fill_values():
    def fn():
        floats = [torch.full((3,), v, dtype=d) for v in (INF, -INF, NAN, 0.1) for d in FLOATS]
        limits = [torch.full((3,), torch.finfo(d).min, dtype=d) for d in FLOATS]
        longs = [torch.full((3,), v) for v in (-(2**63), 2**63 - 1, 2**53 + 1, -(2**32))]
        return floats, limits, longs, torch.full((3,), -(2**31), dtype=torch.int32)

    check_exact(fn)


def test_a_literal_tensor_is_the_callers_own():
    compiled = compile_whole(lambda x: (torch.tensor([[1.5, -2.0], [INF, 4.0]]), x + 1))
    compiled(whole(2))[0].zero_()
    assert compiled(whole(2))[0].tolist() == [[1.5, -2.0], [INF, 4.0]]


def test_empty_has_the_layout_asked_for():
    def fn(x):
        return torch.empty(3, 5, dtype=torch.int32), torch.empty_like(x.t()), x + 1

    plain, like, _ = compile_whole(fn)(whole(2, 7))
    assert (plain.dtype, plain.shape, plain.stride()) == (torch.int32, (3, 5), (5, 1))
    assert (like.dtype, like.shape, like.stride()) == (torch.float32, (7, 2), (1, 7))


@each_dtype(NUMBERS)
def test_arange(dtype):
    def fn():
        return {
            "end": torch.arange(1001, dtype=dtype),
            "start": torch.arange(-5, 12, dtype=dtype),
            "step": torch.arange(3, 100, 7, dtype=dtype),
            "downwards": torch.arange(10, -10, -3, dtype=dtype),
            "no elements": torch.arange(0, dtype=dtype),
            "causal mask": torch.arange(5, dtype=dtype)[:, None] >= torch.arange(7, dtype=dtype),
        }

    check_exact(fn)


def test_arange_beyond_32_bits():
    check_exact(lambda: (torch.arange(2**62, 2**62 + 9), torch.arange(-(2**50), 2**50, 2**45 + 1)))


def test_arange_with_a_fractional_step():
    check(lambda: (torch.arange(0, 1, 0.01), torch.arange(-2.5, 7.3, 0.7)), terms=2)


@each_dtype(FLOATS)
def test_randn_is_standard_normal(dtype):
    count = 100_001
    compiled = compile_whole(lambda: [torch.randn(count, dtype=dtype) for _ in range(2)])
    with counted() as rise:
        first, second = compiled()
        next_call, _ = compiled()
    assert rise["dispatches"] > 0
    assert (first.dtype, first.shape) == (dtype, (count,))

    x = first.double()
    five_sigma = 5 / count**0.5
    assert x.mean().item() == pytest.approx(0, abs=five_sigma)
    assert x.var().item() == pytest.approx(1, abs=five_sigma * 2**0.5)
    assert (x.abs() < 1).double().mean().item() == pytest.approx(0.6827, abs=five_sigma / 2)
    for other in (second, next_call, x.roll(1)):
        assert (x * other).mean().item() == pytest.approx(0, abs=five_sigma)


def test_randn_is_drawn_once_however_many_ops_read_it():
    def fn(x):
        noise = torch.randn(9, 9)
        return noise, noise.t() + x, noise.amax(0)

    noise, transposed, largest = compile_whole(fn)(torch.zeros(9, 9))
    assert torch.equal(transposed, noise.t())
    assert torch.equal(largest, noise.amax(0))
