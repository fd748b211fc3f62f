"""The orthogonal polynomials, each as the three-term recurrence that a routine runs."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...ir import high_ir, index, sizes
from ...ir.high_ir import Tensor
from ...ir.host import HostValue
from ...ir.index import Indices
from ...ir.scalar import Operand, Scalar, apply, as_scalar, where, widened
from ...ir.sizes import Size
from ..common import chosen, operand
from ..registry import Meta, aten, lowers
from ..routines import routine
from ..unsupported import Unsupported, needed_bound

#: A factor's value at k = 0, and its slope.
Linear = tuple[Operand, Operand]


class Recurrence(NamedTuple):
    """c·pₖ₊₁ = a·pₖ + b·pₖ₋₁, from p₀ = 1."""

    first: Scalar
    a: Linear
    b: Linear
    c: Linear = (1, 0)


def _chebyshev(slope: int, shift: int, x: Scalar) -> Recurrence:
    return Recurrence(slope * x + shift, (2 * x, 0), (-1, 0))


def _shifted(recurrence: Callable[[Scalar], Recurrence], x: Scalar) -> Recurrence:
    return recurrence(x + x - 1)


RECURRENCES: dict[str, Callable[[Scalar], Recurrence]] = {
    "hermite_polynomial_h": lambda x: Recurrence(2 * x, (2 * x, 0), (0, -2)),
    "hermite_polynomial_he": lambda x: Recurrence(x, (x, 0), (0, -1)),
    "laguerre_polynomial_l": lambda x: Recurrence(1 - x, (1 - x, 2), (0, -1), (1, 1)),
    "legendre_polynomial_p": lambda x: Recurrence(x, (x, 2 * x), (0, -1), (1, 1)),
}
for _kind, _first in {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}.items():
    RECURRENCES[f"chebyshev_polynomial_{_kind}"] = _plain = functools.partial(_chebyshev, *_first)
    RECURRENCES[f"shifted_chebyshev_polynomial_{_kind}"] = functools.partial(_shifted, _plain)


def _polynomial(name: str, out: Meta, x: Any, n: Any, bound: Size | None = None) -> Tensor:
    if isinstance(n, HostValue):
        raise Unsupported("its degree is a float that varies", "pass an int")
    if isinstance(n, Tensor):
        highest = needed_bound(bound, "pass the degree as a Python int")
    else:
        highest = sizes.maximum(int(n) if isinstance(n, int | float) else n, 1)
    dtype = widened(out.dtype)

    def degree(at: Indices) -> Scalar:
        return apply("trunc", operand(n, at, dtype))

    def start(at: Indices) -> Scalar:
        element = index.unflatten(at[0], out.shape)
        first, *factors = RECURRENCES[name](operand(x, element, dtype))
        rows = first, 1, degree(element), *(each for factor in factors for each in factor)
        return chosen(at[1], [as_scalar(row, dtype) for row in rows])

    columns = high_ir.compute((sizes.product(out.shape), 9), dtype, start)
    end = routine(out, "recurrence", columns, highest - 1, None)

    def element(at: Indices) -> Scalar:
        value = end[index.flatten(at, out.shape), index.ZERO]
        if name.startswith("hermite"):
            # Eager gives up where it expects an overflow.
            value = where(degree(at) > (128 if dtype == torch.float32 else 512), math.nan, value)
        return where(degree(at) >= 1, value, (degree(at) >= 0).to(dtype))

    return out.of(element)


for _name in RECURRENCES:
    lowers(getattr(aten, f"special_{_name}"))(functools.partial(_polynomial, _name))
