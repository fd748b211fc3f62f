"""Elementary functions, with C's branch cuts, in forms that neither cancel nor overflow.

The square root and the inverse functions follow Kahan's "Branch Cuts for Complex Elementary
Functions".
"""

import functools
import math
import operator
from typing import Any

import torch

from ...ir import complex_ir
from ...ir.complex_ir import ComplexScalar
from ...ir.high_ir import Tensor
from ...ir.index import Indices
from ...ir.scalar import Scalar, apply, where
from .. import elementary as real
from ..creation import linspace
from ..float_bits import copysign
from ..pointwise import is_infinite
from ..registry import Meta, aten
from .arithmetic import (
    complex_operand,
    constant,
    direction,
    divide,
    either,
    elementwise,
    is_near_overflow,
    longer_part,
    parts,
    reciprocal,
    result,
)
from .registry import lowers_complex

#: Beyond this, `exp(-x)` is lost beside `exp(x)` even in float64.
_FAR = 20


def _times(size: Scalar, factor: Scalar) -> Scalar:
    """On an axis a part is zero, however large the size."""
    return where(factor.eq(0), factor, size * factor)


@elementwise(aten.exp, arity=1)
def exp(z: ComplexScalar) -> ComplexScalar:
    # The size may overflow where its parts do not.
    is_large = z.real > math.log(torch.finfo(z.real.dtype).max) - 1
    first = real.exp(where(is_large, 0.5 * z.real, z.real))
    second, turn = where(is_large, first, 1), direction(z.imag)
    turn = complex_ir.where(z.real.eq(-math.inf) & turn.real.is_nan(), constant(0, z), turn)
    return ComplexScalar(first * turn.real * second, _times(second, _times(first, turn.imag)))


elementwise(aten.exp2, arity=1)(lambda z: exp(z * math.log(2)))
elementwise(aten.silu, arity=1)(lambda z: divide(z, exp(-z) + 1))
elementwise(aten.sigmoid, arity=1)(lambda z: reciprocal(exp(-z) + 1))


@elementwise(aten.expm1, arity=1)
def expm1(z: ComplexScalar) -> ComplexScalar:
    turn, half = direction(z.imag), apply("sin", 0.5 * z.imag)
    return ComplexScalar(
        apply("expm1", z.real) * turn.real - 2 * half * half, real.exp(z.real) * turn.imag
    )


@elementwise(aten.log, arity=1)
def log(z: ComplexScalar) -> ComplexScalar:
    long, short = longer_part(z), apply("min", abs(z.real), abs(z.imag))
    ratio = where(long.eq(0), 0, short / long)
    is_near_one = (long > 0.5) & (long < 2)
    excess = where(is_near_one, (long - 1) * (long + 1) + short * short, ratio * ratio)
    size = where(is_near_one, 0, real.log(long)) + 0.5 * real.log1p(excess)
    size = where(is_infinite(z.real) | is_infinite(z.imag), math.inf, size)
    return ComplexScalar(size, apply("atan2", z.imag, z.real))


elementwise(aten.log2, arity=1)(lambda z: log(z) * (1 / math.log(2)))
elementwise(aten.log10, arity=1)(lambda z: log(z) * (1 / math.log(10)))


@elementwise(aten.log1p, arity=1)
def log1p(z: ComplexScalar) -> ComplexScalar:
    plain, small = log(z + 1), 0.5 * real.log1p(z.real * (2 + z.real) + z.imag * z.imag)
    return ComplexScalar(where(longer_part(z) < 0.5, small, plain.real), plain.imag)


@elementwise(aten.sqrt, arity=1)
def sqrt(z: ComplexScalar) -> ComplexScalar:
    is_large = is_near_overflow(z)
    inner = z * either(is_large, 0.125, 2, z)
    long = real.sqrt(abs(inner.real) + real.hypot(inner.real, inner.imag))
    long = long * either(is_large, 2, 0.5, z)
    short = where(z.is_zero(), 0, abs(z.imag) / (2 * long))
    short = where(is_infinite(z.imag), math.inf, short)
    is_right = z.real >= 0
    return ComplexScalar(
        where(is_right, long, short), copysign(where(is_right, short, long), z.imag)
    )


elementwise(aten.rsqrt, arity=1)(lambda z: reciprocal(sqrt(z)))


@lowers_complex(aten.pow)
def power(out: Meta, base: Any, exponent: Any) -> Tensor:
    def element(at: Indices) -> ComplexScalar:
        z = complex_operand(base, at, out.dtype)
        # The exponents for which eager, too, uses plain arithmetic.
        if isinstance(exponent, int | float | complex):
            if exponent == 0:
                return constant(1, z)
            if exponent in (0.5, -0.5, 1, 2, 3, -1, -2):
                count = int(abs(exponent))
                found = functools.reduce(operator.mul, [z] * count) if count else sqrt(z)
                return found if exponent.real > 0 else reciprocal(found)
        if isinstance(base, int | float | complex) and base == 1:
            return z
        return exp(complex_operand(exponent, at, out.dtype) * log(z))

    return result(out, element)


@lowers_complex(aten.logspace)
def logspace(
    out: Meta, start: Any, end: Any, steps: Any, base: Any = 10.0, **options: Any
) -> Tensor:
    part = Meta(out.shape, out.dtype.to_real())
    exponents = (
        linspace(part, *ends, steps) for ends in zip(parts(start), parts(end), strict=True)
    )
    return power(out, base, complex_ir.of_parts(*exponents))


def _hyperbolic(x: Scalar, for_sinh: Scalar, for_cosh: Scalar) -> tuple[Scalar, Scalar]:
    """`sinh x` and `cosh x`, each times a factor that may keep it from overflowing."""
    is_far, root = abs(x) > _FAR, real.exp(0.5 * abs(x))
    rest = where(is_far, root, 1)
    odd = where(is_far, copysign(0.5 * root, x), real.sinh(x))
    even = where(is_far, 0.5 * root, real.cosh(x))
    return _times(rest, _times(odd, for_sinh)), _times(rest, _times(even, for_cosh))


@elementwise(aten.sinh, arity=1)
def sinh(z: ComplexScalar) -> ComplexScalar:
    turn = direction(z.imag)
    return ComplexScalar(*_hyperbolic(z.real, turn.real, turn.imag))


@elementwise(aten.cosh, arity=1)
def cosh(z: ComplexScalar) -> ComplexScalar:
    turn = direction(z.imag)
    return ComplexScalar(*reversed(_hyperbolic(z.real, turn.imag, turn.real)))


@elementwise(aten.tanh, arity=1)
def tanh(z: ComplexScalar) -> ComplexScalar:
    turn, odd = direction(z.imag), real.sinh(z.real)
    is_far, size = abs(z.real) > _FAR, odd * odd + turn.real * turn.real
    share = where(is_far, 4 * real.exp(-2 * abs(z.real)), 1 / size)
    along = where(is_far, apply("tanh", z.real), odd * real.sqrt(1 + odd * odd) / size)
    return ComplexScalar(along, turn.real * turn.imag * share)


elementwise(aten.sin, arity=1)(lambda z: sinh(z.times_i()).over_i())
elementwise(aten.cos, arity=1)(lambda z: cosh(z.times_i()))
elementwise(aten.tan, arity=1)(lambda z: tanh(z.times_i()).over_i())


def _arc_height(z: ComplexScalar, sinh_of_it: Scalar) -> Scalar:
    """The part of an inverse sine or cosine that grows as `log 2|z|`."""
    far = real.log(real.hypot(0.5 * z.real, 0.5 * z.imag)) + math.log(4)
    return where(is_near_overflow(z), far, real.asinh(abs(sinh_of_it)))


@elementwise(aten.asin, arity=1)
def asin(z: ComplexScalar) -> ComplexScalar:
    below, above = sqrt(-z + 1), sqrt(z + 1)
    across = where(is_near_overflow(z), abs(z.imag), (below * above).real)
    height = _arc_height(z, (below.conj() * above).imag)
    return ComplexScalar(apply("atan2", z.real, across), copysign(height, z.imag))


@elementwise(aten.acos, arity=1)
def acos(z: ComplexScalar) -> ComplexScalar:
    below, above = sqrt(-z + 1), sqrt(z + 1)
    angle = where(
        is_near_overflow(z),
        apply("atan2", abs(z.imag), z.real),
        2 * apply("atan2", below.real, above.real),
    )
    return ComplexScalar(angle, copysign(_arc_height(z, (below.conj() * above).imag), -z.imag))


@elementwise(aten.acosh, arity=1)
def acosh(z: ComplexScalar) -> ComplexScalar:
    turned = acos(z)
    return ComplexScalar(abs(turned.imag), copysign(turned.real, z.imag))


@elementwise(aten.atanh, arity=1)
def atanh(z: ComplexScalar) -> ComplexScalar:
    x, y = abs(z.real), z.imag
    gap, is_huge = real.hypot(1 - x, y), is_near_overflow(z)
    # Beside a pole the quotient of the squares would overflow.
    beside = 0.5 * (real.log(real.hypot(1 + x, y)) - real.log(gap))
    along = where(gap < 2.0**-20, beside, 0.25 * real.log1p(4 * (x / gap) / gap))
    across = 0.5 * apply("atan2", 2 * y, (1 - x) * (1 + x) - y * y)
    return ComplexScalar(
        copysign(where(is_huge, 0, along), z.real),
        copysign(where(is_huge, math.pi / 2, across), y),
    )


elementwise(aten.asinh, arity=1)(lambda z: asin(z.times_i()).over_i())
elementwise(aten.atan, arity=1)(lambda z: atanh(z.times_i()).over_i())
