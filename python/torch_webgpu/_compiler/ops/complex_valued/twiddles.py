"""Roots of unity, computed on the GPU from whole fractions of a turn.

The nearest quarter turn is taken off in integers, so an angle is rounded only once it is below
π/4. Each root is then as exact as the dtype allows at any length, and those on an axis are exact.
"""

import math

import torch

from ...ir.complex_ir import ComplexScalar
from ...ir.scalar import Scalar, apply, as_scalar, where
from ...ir.sizes import Size
from ..common import count


def _direction(angle: Scalar) -> ComplexScalar:
    """Taylor's series, which up to π/4 needs a fraction of the code of a general sine."""
    square = angle * angle
    cosine = sine = as_scalar(1, angle.dtype)
    for k in range(18 if angle.dtype == torch.float64 else 10, 0, -2):
        cosine = 1 - square * (1 / (k * (k - 1))) * cosine
        sine = 1 - square * (1 / (k * (k + 1))) * sine
    return ComplexScalar(cosine, angle * sine)


def root_of_unity(step: Scalar, order: Size, dtype: torch.dtype) -> ComplexScalar:
    """`exp(2πi · step / order)`. Four times `step` must fit its integer dtype."""
    rest, quarters = 4 * step, as_scalar(0, step.dtype)
    whole = as_scalar(order, step.dtype)
    quarter = count(order, dtype)
    # An integer division could fault, and would keep a table from being computed only once. A float
    # quotient may be a little off, which a second round takes up.
    for _ in range(2):
        more = apply("round", rest.to(dtype) / quarter).to(step.dtype)
        rest, quarters = rest - more * whole, quarters + more
    small = _direction(rest.to(dtype) / quarter * (math.pi / 2))
    is_odd, is_opposite = (quarters & 1).eq(1), (quarters & 2).eq(2)
    real, imag = where(is_odd, -small.imag, small.real), where(is_odd, small.real, small.imag)
    return ComplexScalar(where(is_opposite, -real, real), where(is_opposite, -imag, imag))
