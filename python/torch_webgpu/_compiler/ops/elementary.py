"""Elementary functions that the scalar ops compose, in forms that neither cancel nor overflow."""

import functools
import math
from collections.abc import Sequence

import torch

from ..._torch import private
from ..ir.scalar import Operand, Scalar, apply, as_scalar, where
from .float_bits import copysign, sign_bit
from .pointwise import elementwise, is_infinite
from .registry import aten

exp, log, log1p, sqrt = (functools.partial(apply, op) for op in ("exp", "log", "log1p", "sqrt"))

#: Beyond this, 1 is lost beside x² even in float64.
_LARGE = 2.0**28


def power_series(x: Scalar, coefficients: Sequence[Operand]) -> Scalar:
    """By Horner's rule. The constant term comes first."""
    total = as_scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@elementwise(aten.tan, arity=1)
def tan(x: Scalar) -> Scalar:
    return apply("sin", x) / apply("cos", x)


@elementwise(aten.asin, arity=1)
def asin(x: Scalar) -> Scalar:
    return apply("atan2", x, sqrt((1 - x) * (1 + x)))


@elementwise(aten.acos, arity=1)
def acos(x: Scalar) -> Scalar:
    return apply("atan2", sqrt((1 - x) * (1 + x)), x)


@elementwise(aten.atan, arity=1)
def atan(x: Scalar) -> Scalar:
    return apply("atan2", x, 1)


@elementwise(aten.cosh, arity=1)
def cosh(x: Scalar) -> Scalar:
    # exp(x) overflows a little before half of it does.
    root = exp(0.5 * abs(x))
    return (0.5 * root) * root + 0.5 / (root * root)


@elementwise(aten.sinh, arity=1)
def sinh(x: Scalar) -> Scalar:
    grown = apply("expm1", abs(x))
    return copysign(where(abs(x) < 20, 0.5 * (grown + grown / (grown + 1)), cosh(x)), x)


@elementwise(aten.asinh, arity=1)
def asinh(x: Scalar) -> Scalar:
    near = log1p(abs(x) + x * x / (1 + sqrt(1 + x * x)))
    return copysign(where(abs(x) < _LARGE, near, log(abs(x)) + math.log(2)), x)


@elementwise(aten.acosh, arity=1)
def acosh(x: Scalar) -> Scalar:
    near = log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1))
    return where(x < _LARGE, near, log(x) + math.log(2))


@elementwise(aten.atanh, arity=1)
def atanh(x: Scalar) -> Scalar:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


@elementwise(aten.exp2, arity=1)
def exp2(x: Scalar) -> Scalar:
    # The error of a power grows with its exponent, unless that is whole.
    whole = apply("trunc", x)
    return apply("pow", 2, whole) * exp(where(is_infinite(x), 0, x - whole) * math.log(2))


def _logarithm(base: int, x: Scalar) -> Scalar:
    """The whole part is split off, so that a power of the base gives a whole number."""
    limit, scale = math.floor(-math.log(torch.finfo(x.dtype).tiny, base)), 1 / math.log(base)
    whole = apply("min", apply("max", apply("round", log(x) * scale), -limit), limit)
    return whole + log(x / apply("pow", base, whole)) * scale


elementwise(aten.log2, arity=1)(functools.partial(_logarithm, 2))
elementwise(aten.log10, arity=1)(functools.partial(_logarithm, 10))


@elementwise(aten.hypot, arity=2)
def hypot(x: Scalar, y: Scalar) -> Scalar:
    long, short = apply("max", abs(x), abs(y)), apply("min", abs(x), abs(y))
    ratio = where(long.eq(0), 0, short / long)
    return where(is_infinite(x) | is_infinite(y), math.inf, long * sqrt(1 + ratio * ratio))


@elementwise(aten.fmax, arity=2)
def fmax(x: Scalar, y: Scalar) -> Scalar:
    return where(y.is_nan() | (x > y), x, y)


@elementwise(aten.fmin, arity=2)
def fmin(x: Scalar, y: Scalar) -> Scalar:
    return where(y.is_nan() | (x < y), x, y)


@elementwise(aten.angle, arity=1)
def angle(x: Scalar) -> Scalar:
    # PyTorch's releases disagree on whether -0 is negative here.
    with private.unset_fake_temporarily():
        follows_sign_bit = bool(torch.tensor(-0.0, device="cpu").angle())
    is_negative = sign_bit(x) if follows_sign_bit else x < 0
    return where(x.is_nan(), x, where(is_negative, as_scalar(math.pi, x.dtype), 0))


@elementwise(aten.round.decimals, arity=1)
def round_to(x: Scalar, *, decimals: int) -> Scalar:
    if not x.dtype.is_floating_point:
        return x
    unit = 10.0 ** abs(decimals)
    return apply("round", x / unit) * unit if decimals < 0 else apply("round", x * unit) / unit
