"""Elementary functions and activations. WGSL promises little about them, so we test a lot."""

import math

import pytest
import torch
import torch.nn.functional as F

from support.helpers import (
    DTYPES,
    EPS,
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    check,
    check_exact,
    each_dtype,
    sample,
)

pytestmark = pytest.mark.slice


def elementary(x):
    return {
        "exp": x.exp(),
        "log": x.log(),
        "sqrt": x.sqrt(),
        "rsqrt": x.rsqrt(),
        "tanh": x.tanh(),
        "sigmoid": x.sigmoid(),
    }


def trigonometric(x):
    return {"sin": x.sin(), "cos": x.cos()}


def gelus(x):
    return {"erf": F.gelu(x), "tanh": F.gelu(x, approximate="tanh")}


def magnitudes(low, high, count=20_001):
    """Positive values, evenly spread over the exponents from `low` to `high`."""
    return torch.logspace(math.log10(low), math.log10(high), count, dtype=torch.float64).float()


def both_signs(x):
    return torch.cat([-x, x])


@each_dtype(DTYPES)
def test_every_dtype(dtype):
    x = (3 * sample(11, 13)).t().to(dtype)
    check(lambda x: elementary(x) | trigonometric(x), x, ulps=8, absolute=4 * EPS)


@each_dtype(NUMBERS)
def test_relu(dtype):
    check_exact(lambda x, y: (F.relu(x), y.relu_()), sample(7, 9, dtype=dtype), sample(dtype=dtype))


@each_dtype(FLOATS)
def test_nan_infinity_and_zero(dtype):
    def fn(x):
        return elementary(x) | trigonometric(x) | {"relu": x.relu(), "silu": F.silu(x)}

    check(fn, torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0], dtype=dtype), ulps=8)


@each_dtype(FLOATS)
def test_large_arguments_saturate(dtype):
    def fn(x):
        return {"exp": x.exp(), "tanh": x.tanh(), "sigmoid": x.sigmoid(), "silu": F.silu(x)}

    x = both_signs(magnitudes(200, torch.finfo(dtype).max / 4, 50)).to(dtype)
    check(lambda x: fn(x) | gelus(x), torch.cat([x, x.new_tensor([NAN])]))


def test_every_float16_value():
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16)

    def fn(x):
        return elementary(x) | trigonometric(x) | gelus(x) | {"silu": F.silu(x)}

    check(fn, x[x.isfinite()], in_float64=True, ulps=1, absolute=8 * EPS)


@pytest.mark.parametrize("fn", [torch.exp, torch.sigmoid, F.silu], ids=lambda fn: fn.__name__)
def test_accuracy_of_exponentials(fn):
    x = torch.cat([torch.linspace(-80, 88, 20_001), both_signs(magnitudes(1e-30, 1))])
    # Rounding x * log2(e) moves the result by up to |x| ulps.
    check(fn, x, in_float64=True, ulps=6 + x.abs())


def test_accuracy_of_log():
    near_one = 1 + both_signs(magnitudes(1e-7, 0.5))
    check(torch.log, torch.cat([magnitudes(1e-37, 1e38), near_one]), in_float64=True)


def test_accuracy_of_roots_and_division():
    def fn(x):
        return {"sqrt": x.sqrt(), "rsqrt": x.rsqrt(), "reciprocal": 1 / x}

    check(fn, magnitudes(1e-37, 1e37), in_float64=True)


def test_accuracy_of_tanh():
    x = torch.cat([both_signs(magnitudes(1e-30, 1e30)), torch.linspace(-10, 10, 20_001)])
    check(torch.tanh, x, in_float64=True, ulps=8)


@pytest.mark.parametrize("largest", [math.pi, 1e3, 1e6, 1e38])
def test_accuracy_of_sin_and_cos(largest):
    x = both_signs(magnitudes(largest / 1e6 if largest < 1e9 else 1e6, largest))
    check(trigonometric, x, in_float64=True, absolute=4 * EPS)


def test_sin_keeps_its_relative_accuracy_near_zero():
    check(torch.sin, both_signs(magnitudes(1e-30, 1)), in_float64=True)


def test_accuracy_of_gelu():
    x = torch.linspace(-12, 12, 40_001)
    # 1 + erf(x) cancels on the left, where only an error in units of x can be promised.
    check(gelus, x, in_float64=True, absolute=4 * EPS * x.abs())


def test_accuracy_of_pow():
    base, exponent = magnitudes(1e-4, 1e4, 301)[:, None], torch.linspace(-8, 8, 129)
    # As for exp, the error of exponent * log2(base) is amplified by its size.
    amplification = (exponent * base.log2()).abs()
    check(torch.pow, base, exponent, in_float64=True, ulps=8 + 3 * amplification)


def test_rotary_embedding_at_late_positions():
    def fn(positions, frequencies):
        return trigonometric(positions[:, None].float() * frequencies)

    frequencies = 1e6 ** -torch.linspace(0, 1, 32)
    check(fn, torch.arange(131_000, 131_072), frequencies, absolute=4 * EPS)
