"""The Bessel functions I, J, Y and K of orders 0 and 1, and their relatives.

Near zero each is a power series or a fit to one. Further out it is an elementary function times an
amplitude that is smooth in 1 / x, and so a short polynomial.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch

from ...ir.scalar import Scalar, apply, where
from ..chebyshev import Chebyshev
from ..elementary import exp, log, power_series, sqrt
from ..float_bits import copysign
from ..pointwise import elementwise, is_infinite
from ..registry import aten

_SEAM = 2
_EULER = 0.5772156649015329


def _hankel_integral(order: float, z: torch.Tensor) -> torch.Tensor:
    """The mean of (1 + u·z/2)^(order - ½) over u ~ Gamma(order + ½), by the trapezoidal rule."""
    t = torch.arange(-80, 80, dtype=torch.float64, device="cpu") / 16
    log_u = t - (-t).exp()
    weights = ((order + 0.5) * log_u - log_u.exp()).exp() * (1 + (-t).exp())
    values = ((order - 0.5) * (log_u.exp() * z[:, None] / 2).log1p()).exp()
    return (values * weights).sum(1) / weights.sum()


class _Amplitudes:
    """Of one order, for x beyond the seam."""

    def __init__(self, order: float) -> None:
        def fit(function: Callable[[torch.Tensor], torch.Tensor]) -> Chebyshev:
            return Chebyshev(function, 0, 1 / _SEAM)

        self._decaying = fit(lambda r: _hankel_integral(order, r))
        self._in_phase = fit(lambda r: _hankel_integral(order, 1j * r).real)
        # The one keeps it from vanishing, since a fit's error is relative to its mean.
        self._quadrature = fit(lambda r: _hankel_integral(order, 1j * r).imag + 1 / 4)

    def decaying(self, x: Scalar) -> Scalar:
        """Kᵥ(x) · eˣ · sqrt(2x / π)."""
        return self._decaying(1 / x)

    def waves(self, x: Scalar) -> tuple[Scalar, Scalar]:
        """The two parts of (P + iQ) · exp(i·(x - π/4)) · √2. No multiple of π rounds the phase."""
        p, q = self._in_phase(1 / x), self._quadrature(1 / x) - 1 / 4
        sine, cosine = apply("sin", x), apply("cos", x)
        along, across = cosine + sine, sine - cosine
        return p * along - q * across, p * across + q * along


_FAR = _Amplitudes(0), _Amplitudes(1)
_AIRY = _Amplitudes(1 / 3)


def _terms(x: Scalar) -> range:
    return range(13 if x.dtype == torch.float64 else 8)


def _ascending(order: int, sign: int, x: Scalar, factor: Callable[[int], float]) -> Scalar:
    """With factors of one it is J for a sign of -1, and I for +1."""
    terms = [factor(k) / (math.factorial(k) * math.factorial(k + order)) for k in _terms(x)]
    total = power_series(x * x * (sign / 4), terms)
    return total * (0.5 * x) if order else total


def _logarithmic(order: int, sign: int, x: Scalar) -> Scalar:
    """What Y and K have beside a pole."""

    def digammas(k: int) -> float:
        return sum(1 / j for n in (k, k + order) for j in range(1, n + 1)) / 2 - _EULER

    leading = log(0.5 * x) * _ascending(order, sign, x, lambda _: 1)
    leading = where(x.eq(0), 0, leading) if order else leading
    return leading - _ascending(order, sign, x, digammas)


def _far_j_and_y(order: int, x: Scalar) -> Sequence[Scalar]:
    real, imaginary = _FAR[order].waves(x)
    parts = (imaginary, -real) if order else (real, imaginary)
    return [part * apply("rsqrt", x) * math.pi**-0.5 for part in parts]


def _first_kind(order: int, x: Scalar) -> Scalar:
    far = _far_j_and_y(order, abs(x))[0]
    far = where(x < 0, -far, far) if order else far
    return where(abs(x) < _SEAM, _ascending(order, -1, x, lambda _: 1), far)


def _second_kind(order: int, x: Scalar) -> Scalar:
    near = _logarithmic(order, -1, x) - 1 / abs(x) if order else _logarithmic(order, -1, x)
    return where(x < _SEAM, near * (2 / math.pi), _far_j_and_y(order, x)[1])


def _modified(order: int, is_scaled: bool, x: Scalar) -> Scalar:
    near = _logarithmic(order, 1, x) + 1 / abs(x) if order else -_logarithmic(order, 1, x)
    far = _FAR[order].decaying(x) * apply("rsqrt", x) * math.sqrt(math.pi / 2)
    return (
        where(x < _SEAM, near * exp(x), far) if is_scaled else where(x < _SEAM, near, far * exp(-x))
    )


for _order in (0, 1):
    for _name, _formula in {
        "bessel_j": functools.partial(_first_kind, _order),
        "bessel_y": functools.partial(_second_kind, _order),
        "modified_bessel_k": functools.partial(_modified, _order, False),
        "scaled_modified_bessel_k": functools.partial(_modified, _order, True),
    }.items():
        elementwise(getattr(aten, f"special_{_name}{_order}"), arity=1)(_formula)


@elementwise(aten.special_airy_ai, arity=1)
def airy_ai(x: Scalar) -> Scalar:
    def series(first: float, shift: int) -> Scalar:
        terms = [first]
        for k in _terms(x):
            terms.append(terms[-1] / ((3 * k + 2 + shift) * (3 * k + 3 + shift)))
        return power_series(x * x * x, terms)

    near = series(3 ** (-2 / 3) / math.gamma(2 / 3), 0)
    near -= x * series(3 ** (-1 / 3) / math.gamma(1 / 3), 1)
    zeta = abs(x) * sqrt(abs(x)) * (2 / 3)
    far = where(x < 0, _AIRY.waves(zeta)[0] * math.sqrt(2), _AIRY.decaying(zeta) * exp(-zeta))
    far *= apply("rsqrt", sqrt(abs(x))) * (0.5 / math.sqrt(math.pi))
    return where(is_infinite(x), math.nan, where(zeta < _SEAM, near, far))


@elementwise(aten.special_spherical_bessel_j0, arity=1)
def spherical_bessel_j0(x: Scalar) -> Scalar:
    # A GPU's sine has only an absolute accuracy.
    near = power_series(-(x * x), [1 / math.factorial(2 * k + 1) for k in _terms(x)])
    return where(abs(x) < 1, near, where(is_infinite(x), 0, apply("sin", x) / x))


_I_SEAM = 8
# Each near fit is flattened by the decay that the far one shows.
_I0_NEAR = Chebyshev(lambda x: torch.special.i0e(x) * (1 + x), 0, _I_SEAM)
_I1_NEAR = Chebyshev(lambda x: torch.special.i1e(x) * (1 + x) ** 2 / x, 0, _I_SEAM)
_I0_FAR = Chebyshev(lambda r: torch.special.i0e(1 / r) * r.rsqrt(), 0, 1 / _I_SEAM)
_I1_FAR = Chebyshev(lambda r: torch.special.i1e(1 / r) * r.rsqrt(), 0, 1 / _I_SEAM)


@elementwise(aten.special_i0e, arity=1)
def i0e(x: Scalar) -> Scalar:
    x = abs(x)
    return where(x < _I_SEAM, _I0_NEAR(x) / (1 + x), _I0_FAR(1 / x) * apply("rsqrt", x))


@elementwise(aten.special_i1e, arity=1)
def i1e(x: Scalar) -> Scalar:
    size = abs(x)
    near = _I1_NEAR(size) * size / ((1 + size) * (1 + size))
    return copysign(where(size < _I_SEAM, near, _I1_FAR(1 / size) * apply("rsqrt", size)), x)


@elementwise(aten.i0, aten.special_modified_bessel_i0, arity=1)
def i0(x: Scalar) -> Scalar:
    return exp(abs(x)) * i0e(x)


@elementwise(aten.special_i1, aten.special_modified_bessel_i1, arity=1)
def i1(x: Scalar) -> Scalar:
    return exp(abs(x)) * i1e(x)
