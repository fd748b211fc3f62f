"""The relatives of the error function."""

import math

import torch

from ...ir.scalar import Scalar, bitcast, where
from ..chebyshev import Chebyshev
from ..elementary import exp, log, log1p, sqrt
from ..float_bits import copysign
from ..pointwise import elementwise
from ..registry import aten


def _erfinv_reference(spread: torch.Tensor) -> torch.Tensor:
    depth = 2 * spread.expm1()
    y = (-(-depth).expm1()).sqrt()
    tail = -torch.special.ndtri((-depth).exp() / (2 + 2 * y)) / math.sqrt(2)
    return torch.where(y < 0.7, y.erfinv(), tail) / depth.sqrt()


# With depth = -log(1 - y²), erfinv(y) / sqrt(depth) only moves from 0.89 to 1. The least normal
# float64 has a depth of 708.
_ERFINV = Chebyshev(_erfinv_reference, 0, math.log1p(708 / 2))


def _erfinv(y: Scalar, room: Scalar) -> Scalar:
    """`room` is 1 - y², which a caller may know better than `y` tells."""
    depth = -where(abs(y) < 0.7, log1p(-(y * y)), log(room))
    size = where(abs(y) < 1e-9, abs(y), sqrt(depth)) * _ERFINV(log1p(0.5 * depth))
    return copysign(where(room.eq(0), math.inf, size), y)


@elementwise(aten.erfinv, arity=1)
def erfinv(y: Scalar) -> Scalar:
    return _erfinv(y, (1 - y) * (1 + y))


@elementwise(aten.special_ndtri, arity=1)
def ndtri(p: Scalar) -> Scalar:
    return math.sqrt(2) * _erfinv(2 * p - 1, 4 * p * (1 - p))


# In terms of t = 4 / (x + 4), which brings infinity to zero.
_ERFCX = Chebyshev(lambda t: torch.special.erfcx(4 / t - 4) * (4 / t - 3.5), 0, 1)


@elementwise(aten.special_erfcx, arity=1)
def erfcx(x: Scalar) -> Scalar:
    positive = _ERFCX(4 / (abs(x) + 4)) / (abs(x) + 0.5)
    # The exponential would magnify the rounding of x², but half of x's digits square exactly.
    head = bitcast(bitcast(x) & -(2 ** (12 if x.dtype == torch.float32 else 27)))
    growth = where(x < -30, math.inf, exp(head * head) * exp((x - head) * (x + head)))
    return where(x < 0, 2 * growth - positive, positive)
