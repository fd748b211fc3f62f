"""The log of the gamma function, its derivatives, and the Hurwitz zeta function.

Each has an asymptotic series for large arguments, and reflects negative ones.
"""

import math
from collections.abc import Callable

import torch

from ..ir.high_ir import Tensor
from ..ir.scalar import Operand, Scalar, apply, where
from .chebyshev import Chebyshev
from .elementary import log, power_series, tan
from .pointwise import elementwise
from .registry import Meta, aten, lowers

#: From here on the asymptotic series reach the precision of float64.
FAR = 10
#: The Bernoulli numbers B₂, B₄, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)

# Dividing out the roots at 1 and 2 keeps the relative error small beside them.
_LGAMMA = Chebyshev(lambda x: x.lgamma() / ((x - 1) * (x - 2)), 1, FAR)


def _bernoulli_series(x: Scalar, factor: Callable[[int], Scalar | float]) -> Scalar:
    """Σ factor(k) · Bₖ / xᵏ⁻² over k = 2, 4, ..."""
    numbers = _BERNOULLI if x.dtype == torch.float64 else _BERNOULLI[:4]
    return power_series(1 / (x * x), [factor(2 * k) * b for k, b in enumerate(numbers, 1)])


def _half_turns(x: Scalar) -> Scalar:
    """π·x less its whole multiples of π, which are taken off exactly."""
    return math.pi * (x - apply("round", x))


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & x.eq(apply("floor", x))


def stirling_remainder(x: Scalar) -> Scalar:
    """What Stirling's formula lacks of lgamma, from `FAR` on."""
    return _bernoulli_series(x, lambda k: 1 / (k * (k - 1))) / x


def digamma_remainder(x: Scalar) -> Scalar:
    """log x - digamma(x), from `FAR` on."""
    return (0.5 + _bernoulli_series(x, lambda k: 1 / k) / x) / x


def lgamma1p(x: Scalar) -> Scalar:
    """lgamma(1 + x) for x ≥ 0, without rounding that sum."""
    return where(x < 1, _LGAMMA(x + 1) * x * (x - 1), lgamma(x + 1))


@elementwise(aten.lgamma, arity=1)
def lgamma(x: Scalar) -> Scalar:
    size = abs(x)
    is_small = size < 1
    near = _LGAMMA(where(is_small, size + 1, size)) * (size - 1) * where(is_small, size, size - 2)
    stirling = (size - 0.5) * (log(size) - 1) + (math.log(2 * math.pi) - 1) / 2
    far = stirling + stirling_remainder(size)
    positive = where(size < FAR, near - where(is_small, log(size), 0), far)
    sine = abs(apply("sin", _half_turns(x)))
    reflected = -log(sine / math.pi) - (positive + log(size))
    return where(_is_pole(x), math.inf, where(x < 0, reflected, positive))


@elementwise(aten.digamma, arity=1)
def digamma(x: Scalar) -> Scalar:
    start = where(x < 0, 1 - x, x)
    far = start + FAR
    value = log(far) - digamma_remainder(far)
    for step in reversed(range(FAR)):
        value = value - 1 / (start + step if step else start)
    reflected = where(_is_pole(x), math.nan, value - math.pi / tan(_half_turns(x)))
    return where(x < 0, reflected, value)


def _whole_power(x: Scalar, exponent: int) -> Scalar:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _hurwitz_zeta(order: int | Scalar, x: Scalar) -> Scalar:
    """Σ (x + k)^-order over k = 0, 1, ... for a positive x, by the Euler-Maclaurin formula."""

    def term(base: Scalar, order: int | Scalar) -> Scalar:
        return (
            _whole_power(1 / base, order) if isinstance(order, int) else apply("pow", base, -order)
        )

    def rising(k: int) -> Scalar | float:
        return math.prod((order + step for step in range(1, k - 1)), start=order) / math.factorial(
            k
        )

    far = x + FAR
    leading = term(far, order - 1)
    total = leading * (1 / (order - 1) + (0.5 + _bernoulli_series(far, rising) / far) / far)
    total = where(leading.eq(0), 0, total)
    for step in reversed(range(FAR)):
        total = total + term(x + step, order)
    return total


def _zeta_of_any_sign(order: int | Scalar, sign: Operand, x: Scalar) -> Scalar:
    """`sign` is that of a negative number to the power of `order`."""
    whole = apply("floor", x)
    # The terms of a negative x that lie below zero are those of 1 - fraction less those of 1 - x.
    below = (_hurwitz_zeta(order, (whole + 1) - x) - _hurwitz_zeta(order, 1 - x)) * sign
    total = _hurwitz_zeta(order, where(x < 0, x - whole, x)) + where(x < 0, below, 0)
    return where(_is_pole(x), math.inf, total)


@elementwise(aten.special_zeta, arity=2)
def zeta(order: Scalar, x: Scalar) -> Scalar:
    value = _zeta_of_any_sign(order, apply("pow", -1, order), x)
    return where(order.eq(1), math.inf, where(order < 1, math.nan, value))


def _polygamma(n: int, x: Scalar) -> Scalar:
    if n == 0:
        return digamma(x)
    factor = math.factorial(n) if n <= 170 else math.inf
    return _zeta_of_any_sign(n + 1, (-1) ** (n + 1), x) * (factor if n % 2 else -factor)


@lowers(aten.polygamma.default)
def polygamma(out: Meta, n: int, x: Tensor) -> Tensor:
    return out.of(lambda at: _polygamma(n, x[at].to(out.dtype)))
