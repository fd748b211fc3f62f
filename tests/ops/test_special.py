"""Functions composed from the scalar ops, against float64, and on their poles."""

import math

import pytest
import torch
from torch import special

from support.dtypes import skip_unless_computed
from support.helpers import INF, NAN, check, check_exact, each_dtype

WIDE = [torch.float32, torch.float64]
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0]


def spread(low, high, dtype):
    """Both signs of magnitudes from `low` to `high`, dense round one."""
    sizes = torch.logspace(math.log10(low), math.log10(high), 999, dtype=torch.float64)
    sizes = torch.cat([sizes, torch.linspace(0.01, min(high, 12), 1000, dtype=torch.float64)])
    return torch.cat([sizes, -sizes]).to(dtype)


def each_of(*functions):
    return lambda x: {function.__name__: function(x) for function in functions}


def check_accuracy(fn, x, **tolerance):
    skip_unless_computed(x.dtype)
    check(fn, torch.cat([x, x.new_tensor(EDGES)]), in_float64=True, **tolerance)


@each_dtype(WIDE)
def test_inverse_and_logarithmic(dtype):
    fn = each_of(torch.asin, torch.acos, torch.atan, torch.asinh, torch.acosh, torch.atanh)
    check_accuracy(
        lambda x: fn(x) | each_of(torch.log2, torch.log10)(x), spread(1e-30, 1e37, dtype), ulps=8
    )


@each_dtype(WIDE)
def test_growing(dtype):
    check_accuracy(
        each_of(torch.sinh, torch.cosh, torch.tan, torch.exp2), spread(1e-30, 89, dtype), ulps=8
    )


def test_powers_of_the_base_have_whole_logarithms():
    twos, tens = 2.0 ** torch.arange(-126, 128), torch.tensor([10.0**n for n in range(11)])
    check_exact(lambda x, y: (x.log2(), y.log10()), twos, tens)


@each_dtype(WIDE)
def test_inverse_error_functions(dtype):
    small = spread(1e-30, 0.999, dtype)
    check_accuracy(each_of(torch.erfinv, special.ndtri), torch.cat([small, 1 - small]), ulps=16)


@each_dtype(WIDE)
def test_scaled_and_bessel(dtype):
    check_accuracy(each_of(special.i0e, special.i1e), spread(1e-30, 1e30, dtype), ulps=16)
    # Eager's float64 rounds x² before the exponential, which magnifies that by x².
    ulps = 16 if dtype == torch.float32 else 16 + 9**2
    x = spread(1e-30, 9, dtype)
    torch.compiler.reset()
    check(each_of(torch.i0, special.i1, special.erfcx), x, in_float64=True, ulps=ulps)


@each_dtype(WIDE)
def test_gamma(dtype):
    x = spread(1e-30, 1e30, dtype)
    check_accuracy(torch.lgamma, x[x > 0], ulps=32)
    # Near a root the terms cancel: logs and reciprocals that add up to about ten.
    absolute = 4 * 10 * torch.finfo(dtype).eps
    x = spread(1e-9, 1e4, dtype)
    x = x[x.frac() > -0.75]  # Eager loses digits as it nears a pole from above.
    check_accuracy(each_of(torch.lgamma, torch.digamma), x, ulps=32, absolute=absolute)


@pytest.mark.parametrize("order", [1, 2, 9])
def test_polygamma(order):
    x = torch.cat([torch.logspace(-2, 3, 200), -0.3 - torch.arange(20)])
    check(lambda x: x.polygamma(order), x, in_float64=True, ulps=8 * (order + 1))


@each_dtype([torch.float32, torch.float16, torch.bfloat16])
def test_pairs_of_edge_values(dtype):
    def fn(x, y):
        exact = (torch.fmax, torch.fmin, torch.copysign, torch.hypot)
        return [each(x, y) for each in exact], x.signbit(), x.angle(), x.frexp()

    x = torch.tensor([*EDGES, 3e4, -1e-3], dtype=dtype)
    check(fn, x[:, None], x)
    integers = torch.int32 if dtype == torch.float32 else torch.int16
    check_exact(lambda x, y: x.nextafter(y).view(integers), x[1:, None], x[1:])


def test_view_as_another_dtype():
    def fn(words, halves):
        wider = halves.view(torch.float16), halves.view(torch.bfloat16), halves.view(torch.int64)
        narrower = words.view(torch.uint8), words.view(torch.int32), words.view(torch.float32)
        doubled = halves * 2
        shared = doubled, doubled.view(torch.int32), doubled[1:].view(torch.int8)
        return [each.clone() for each in (*wider, *narrower)], shared

    words = torch.randn(5, 6).view(torch.int64)
    check_exact(fn, words, torch.arange(-(2**15), 2**15).to(torch.int16).view(-1, 8))


@each_dtype([torch.float32, torch.float16])
def test_evenly_spaced(dtype):
    def fn(x):
        spaced = torch.linspace(-2, 7.5, x.shape[0], dtype=dtype)
        return x + spaced, torch.logspace(0, 3, 4, dtype=dtype), torch.linspace(3, 4, 1)

    check(fn, torch.zeros(11, dtype=dtype), dynamic=True, ulps=8)


@each_dtype(WIDE)
def test_a_kernel_that_branches_on_constants_alone_still_rounds(dtype):
    """A driver that knew every value in it would cancel the sums that do the rounding."""

    def fn():
        x = torch.linspace(2, -3, 4, dtype=dtype)
        return 3.0**x, (x + 2.0**60 - 2.0**60) * x.sin(), x.round() * x.exp()

    skip_unless_computed(dtype)
    # An error in the exponent grows by its size times log 3.
    check(fn, ulps=8 + 3 * 3 * math.log(3))
