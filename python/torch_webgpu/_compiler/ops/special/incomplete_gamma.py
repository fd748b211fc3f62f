"""The incomplete gamma function, and the gradients of Gamma and Dirichlet draws.

Each is an integral of a density from x outwards, over the tail that lies away from its bulk. In
the logarithm of the variable that integrand falls steadily, so one fixed quadrature serves every
argument where other libraries choose among several iterations.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from ...ir import high_ir
from ...ir.high_ir import Tensor
from ...ir.index import Indices
from ...ir.scalar import Scalar, apply, position, where, widened
from ..common import operand
from ..elementary import exp, log, log1p, power_series, sqrt
from ..gamma import FAR, digamma, digamma_remainder, lgamma, lgamma1p, stirling_remainder
from ..pointwise import is_infinite
from ..registry import Meta, aten, lowers

#: The step of the trapezoidal rule, and where it starts.
_RULES = {torch.float32: (1 / 8, -3), torch.float64: (1 / 16, -3.75)}


def _integral(
    out: Meta,
    reach: float,
    width: Callable[[Indices], Scalar],
    f: Callable[[Indices, Scalar], Scalar],
) -> Tensor:
    """∫ f(s) ds from 0 to `reach` widths. The nodes crowd double-exponentially towards zero."""
    dtype = widened(out.dtype)
    step, start = _RULES[dtype]

    def term(at: Indices, node: Indices) -> Scalar:
        t = position(node[0]).to(dtype) * step + start
        s = width(at) * exp(t - exp(-t))
        return f(at, s) * s * ((1 + exp(-t)) * step)

    return high_ir.reduce("add", out.shape, [math.ceil((math.log(reach) - start) / step)], term)


def _exp_tail(u: Scalar) -> Scalar:
    """eᵘ - 1 - u."""
    count = 15 if u.dtype == torch.float64 else 8
    near = u * u * power_series(u, [1 / math.factorial(k + 2) for k in range(count)])
    return where(abs(u) < 0.5, near, exp(u) - (1 + u))


class _Gamma:
    """The Gamma distribution of shape `a`, at `x`."""

    def __init__(self, out: Meta, a: Any, x: Any) -> None:
        self._out, self._arguments = out, (a, x)

    def at(self, at: Indices) -> tuple[Scalar, Scalar]:
        a, x = (operand(each, at, self._out.dtype) for each in self._arguments)
        return a, x

    def tail(self, factor: Callable[[Indices, Scalar], Scalar]) -> Tensor:
        """For x ≥ 1, the integral of `factor(u)` over t = x·eᵘ, in units of x times the density."""

        def width(at: Indices) -> Scalar:
            a, x = self.at(at)
            return 1 / (abs(x - a) + sqrt(x))

        def integrand(at: Indices, s: Scalar) -> Scalar:
            a, x = self.at(at)
            u = where(x < a, -s, s)
            return exp(-(abs(x - a) * s + x * _exp_tail(u))) * factor(at, u)

        return _integral(self._out, 64, width, integrand)


def _alternating(a: Scalar, x: Scalar, power: int) -> Scalar:
    """Σ (-x)ᵏ / (k! · (a + k)^power) from k = 1, for x < 1."""
    count = 19 if x.dtype == torch.float64 else 11
    divisors = [(a + k) * (a + k) if power == 2 else a + k for k in range(1, count)]
    return -x * power_series(-x, [1 / math.factorial(k) / d for k, d in enumerate(divisors, 1)])


def _log_ratio(x: Scalar, a: Scalar) -> Scalar:
    return where(x < 0.5 * a, log(x / a), log1p((x - a) / a))


def _x_times_density(a: Scalar, x: Scalar) -> Scalar:
    """For a large shape, no large terms may cancel in the exponent."""
    u = _log_ratio(x, a)
    excess = where(abs(u) < 0.5, a * _exp_tail(u), (x - a) - a * u)
    large = 0.5 * log(a / (2 * math.pi)) - excess - stirling_remainder(a)
    return exp(where(a < FAR, a * log(x) - x - lgamma(a), large))


def _incomplete(out: Meta, shape: Any, limit: Any, is_upper: bool) -> Tensor:
    gamma = _Gamma(out, shape, limit)
    tails = gamma.tail(lambda _, u: where(u.is_nan(), u, 1))

    def element(at: Indices) -> Scalar:
        a, x = gamma.at(at)
        log_leading = a * log(x) - lgamma1p(a)
        rest = exp(log_leading) * a * _alternating(a, x, 1)
        near = -apply("expm1", log_leading) - rest if is_upper else exp(log_leading) + rest
        tail = _x_times_density(a, x) * tails[at]
        value = where(x < 1, near, where((x < a) ^ is_upper, tail, 1 - tail))
        is_none, is_all = x.eq(0) | is_infinite(a), a.eq(0) | is_infinite(x)
        value = where(is_none, int(is_upper), where(is_all, int(not is_upper), value))
        is_undefined = (a.eq(0) & x.eq(0)) | (is_infinite(a) & is_infinite(x))
        return where((a >= 0) & (x >= 0) & ~is_undefined, value, math.nan)

    return out.of(element)


@lowers(aten.igamma.default)
def igamma(out: Meta, a: Any, x: Any) -> Tensor:
    return _incomplete(out, a, x, is_upper=False)


@lowers(aten.igammac.default)
def igammac(out: Meta, a: Any, x: Any) -> Tensor:
    return _incomplete(out, a, x, is_upper=True)


def _log_over_digamma(a: Scalar, x: Scalar) -> Scalar:
    """log x - ψ(a). For a large shape the two nearly cancel."""
    return where(a < FAR, log(x) - digamma(a), _log_ratio(x, a) + digamma_remainder(a))


@lowers(aten._standard_gamma_grad.default)
def gamma_gradient(out: Meta, shape: Tensor, draw: Tensor) -> Tensor:
    """How a draw moves with the shape while its quantile stays."""
    gamma = _Gamma(out, shape, draw)
    score = high_ir.compute(
        out.shape, widened(out.dtype), lambda at: _log_over_digamma(*gamma.at(at))
    )
    tails = gamma.tail(lambda at, u: score[at] + u)

    def element(at: Indices) -> Scalar:
        a, x = gamma.at(at)
        plain, squared = 1 / a + _alternating(a, x, 1), 1 / (a * a) + _alternating(a, x, 2)
        near = exp(x) * (squared - score[at] * plain)
        slope = where(x < 1, near, where(x < a, -tails[at], tails[at]))
        return where(x.eq(0), 0, x * slope)

    return out.of(element)


@lowers(aten._dirichlet_grad.default)
def dirichlet_gradient(out: Meta, draw: Tensor, shape: Tensor, totals: Tensor) -> Tensor:
    """The same for a Beta draw, divided by 1 - x. The variable is the logit."""

    def given(at: Indices) -> list[Scalar]:
        return [operand(each, at, out.dtype) for each in (draw, shape, totals)]

    def score_at(at: Indices) -> Scalar:
        x, a, total = given(at)
        excess = _log_over_digamma(a, a) - _log_over_digamma(total, total)
        return log(x) - _log_ratio(a, total) + excess

    score = high_ir.compute(out.shape, widened(out.dtype), score_at)

    def width(at: Indices) -> Scalar:
        x, a, total = given(at)
        return 1 / (abs(a - total * x) + sqrt(total * x * (1 - x)) + 1)

    def integrand(at: Indices, s: Scalar) -> Scalar:
        x, a, total = given(at)
        is_left = total * x < a
        near, far = where(is_left, x, 1 - x), where(is_left, 1 - x, x)
        drop = near * apply("expm1", -s)
        shrink = where(drop > -0.5, log1p(drop), log(far + near * exp(-s)))
        density = exp(-(where(is_left, a, total - a) * s + total * shrink))
        return density * where(is_left, s + shrink - score[at], score[at] - shrink)

    # A small shape has a long tail.
    tails = _integral(out, 1e7, width, integrand)
    return out.of(lambda at: given(at)[0] * tails[at])
