"""The log of the gamma function, and its derivatives.

Each has an asymptotic series for large arguments, and reflects negative ones.
"""

import functools
import math
from collections.abc import Callable

import torch

from ..ir.high_ir import Tensor
from ..ir.scalar import Scalar, apply, as_scalar, where
from .chebyshev import Chebyshev
from .elementary import log, tan
from .pointwise import elementwise
from .registry import Meta, aten, lowers

#: From here on the asymptotic series reach the precision of float64.
_FAR = 10
#: The Bernoulli numbers B₂, B₄, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)

# Dividing out the roots at 1 and 2 keeps the relative error small beside them.
_LGAMMA = Chebyshev(lambda x: x.lgamma() / ((x - 1) * (x - 2)), 1, _FAR)


def _bernoulli_series(x: Scalar, factor: Callable[[int], float]) -> Scalar:
    """Σ factor(k) · Bₖ / xᵏ⁻² over k = 2, 4, ..."""
    numbers = _BERNOULLI if x.dtype == torch.float64 else _BERNOULLI[:4]
    *rest, last = (factor(2 * place) * number for place, number in enumerate(numbers, 1))
    total, step = as_scalar(last, x.dtype), 1 / (x * x)
    for coefficient in reversed(rest):
        total = total * step + coefficient
    return total


def _half_turns(x: Scalar) -> Scalar:
    """π·x less its whole multiples of π, which are taken off exactly."""
    return math.pi * (x - apply("round", x))


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & x.eq(apply("floor", x))


@elementwise(aten.lgamma, arity=1)
def lgamma(x: Scalar) -> Scalar:
    size = abs(x)
    is_small = size < 1
    near = _LGAMMA(where(is_small, size + 1, size)) * (size - 1) * where(is_small, size, size - 2)
    stirling = (size - 0.5) * (log(size) - 1) + (math.log(2 * math.pi) - 1) / 2
    far = stirling + _bernoulli_series(size, lambda k: 1 / (k * (k - 1))) / size
    positive = where(size < _FAR, near - where(is_small, log(size), 0), far)
    sine = abs(apply("sin", _half_turns(x)))
    reflected = -log(sine / math.pi) - (positive + log(size))
    return where(_is_pole(x), math.inf, where(x < 0, reflected, positive))


@elementwise(aten.digamma, arity=1)
def digamma(x: Scalar) -> Scalar:
    start = where(x < 0, 1 - x, x)
    far = start + _FAR
    value = log(far) - (0.5 + _bernoulli_series(far, lambda k: 1 / k) / far) / far
    for step in reversed(range(_FAR)):
        value = value - 1 / (start + step if step else start)
    reflected = where(_is_pole(x), math.nan, value - math.pi / tan(_half_turns(x)))
    return where(x < 0, reflected, value)


def _whole_power(x: Scalar, exponent: int) -> Scalar:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _hurwitz_zeta(order: int, x: Scalar) -> Scalar:
    """Σ (x + k)^-order over k = 0, 1, ... for a positive x, by the Euler-Maclaurin formula."""
    far = x + _FAR
    series = _bernoulli_series(far, lambda k: math.comb(order + k - 2, k) / (order - 1))
    total = _whole_power(1 / far, order - 1) * (1 / (order - 1) + (0.5 + series / far) / far)
    for step in reversed(range(_FAR)):
        total = total + _whole_power(1 / (x + step), order)
    return total


def _polygamma(n: int, x: Scalar) -> Scalar:
    if n == 0:
        return digamma(x)
    zeta, whole = functools.partial(_hurwitz_zeta, n + 1), apply("floor", x)
    # The terms of a negative x that lie below zero are those of 1 - fraction less those of 1 - x.
    below = (zeta((whole + 1) - x) - zeta(1 - x)) * (-1) ** (n + 1)
    total = zeta(where(x < 0, x - whole, x)) + where(x < 0, below, 0)
    factor = math.factorial(n) if n <= 170 else math.inf
    return where(_is_pole(x), math.inf, total) * (factor if n % 2 else -factor)


@lowers(aten.polygamma.default)
def polygamma(out: Meta, n: int, x: Tensor) -> Tensor:
    return out.of(lambda at: _polygamma(n, x[at].to(out.dtype)))
