"""A short Fourier transform as straight-line code, which one thread runs in its registers."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from ...ir.scalar import Scalar

#: The real and the imaginary part. `None` is a part that is known to be zero.
Parts: TypeAlias = tuple[Scalar | None, Scalar | None]


def transformed(x: Sequence[Parts], sign: int) -> list[Parts]:
    """Σₛ x[s] · exp(sign · 2πi·s·q / n) for each q, by Cooley and Tukey's recursion."""
    n = len(x)
    factor = next((p for p in (4, *range(2, n)) if p < n and n % p == 0), None)
    if factor is None:
        return [_total([_turned(x[s], sign * s * q, n) for s in range(n)]) for q in range(n)]
    rest = n // factor
    inner = [transformed(x[s::factor], sign) for s in range(factor)]
    outer = [
        transformed([_turned(inner[s][k], sign * s * k, n) for s in range(factor)], sign)
        for k in range(rest)
    ]
    return [outer[q % rest][q // rest] for q in range(n)]


def _turned(z: Parts, step: int, order: int) -> Parts:
    """A turn by a multiple of a right angle multiplies nothing."""
    quarters, rest = divmod(4 * step, order)
    root = cmath.exp(2j * math.pi * (step % order) / order) if rest else 1j ** (quarters % 4)
    (x, y), c, s = z, root.real, root.imag
    return _add(_times(x, c), _times(y, -s)), _add(_times(x, s), _times(y, c))


def _times(x: Scalar | None, factor: float) -> Scalar | None:
    if x is None or factor == 0:
        return None
    # With the sign outside, the terms of q and of n - q share their products.
    scaled = x if abs(factor) == 1 else x * abs(factor)
    return scaled if factor > 0 else -scaled


def _add(x: Scalar | None, y: Scalar | None) -> Scalar | None:
    return y if x is None else x if y is None else x + y


def _total(terms: Sequence[Parts]) -> Parts:
    real, imag = (functools.reduce(_add, parts) for parts in zip(*terms, strict=True))
    return real, imag
