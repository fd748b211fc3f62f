"""Float32 sums and extremes as integers, which give the same bits in any order.

A sum's terms become multiples of one unit, chosen from its largest term so that the total fits an
int64. That leaves at least seven more bits than a float has, and the total is rounded only once.
"""

import math

import torch

from ..ir.scalar import Scalar, apply, as_scalar, bitcast, where
from ..ir.sizes import Size

_FRACTION_BITS = 23
_INFINITY = 0x7F800000
_BIAS = 127


def magnitude(x: Scalar) -> Scalar:
    """An integer that grows with `abs(x)`, and is largest for NaN."""
    return bitcast(x) & (2**31 - 1)


def _exponent(size: Scalar) -> Scalar:
    """Subnormals share that of the least normal number."""
    return apply("max", size >> _FRACTION_BITS, 1)


def spare_bits(terms: Size) -> int:
    """How far below the largest term's last place the unit can lie."""
    count_bits = terms.bit_length() if isinstance(terms, int) else 31
    return 63 - count_bits - (_FRACTION_BITS + 1)


def encoded(x: Scalar, largest: Scalar, spare: int) -> Scalar:
    """`x` as a term of a sum in which the largest `magnitude` is `largest`."""
    size, is_negative = magnitude(x), bitcast(x) < 0
    digits = (size - ((_exponent(size) - 1) << _FRACTION_BITS)).to(torch.int64) << spare
    gap = apply("max", _exponent(largest) - _exponent(size), 0).to(torch.int64)
    kept = digits >> gap
    # The last bit remembers what was cut off, so that a sum of two rounds as it does in floats.
    kept |= (~(kept << gap).eq(digits)).to(torch.int64)
    # Beside an infinity nothing else matters. Each word then counts those of one sign.
    count = size.eq(_INFINITY).to(torch.int64)
    infinite = where(is_negative, count << 32, count)
    return where(largest < _INFINITY, where(is_negative, -kept, kept), infinite)


def decoded(total: Scalar, largest: Scalar, spare: int) -> Scalar:
    """The float that a sum of `encoded` terms stands for."""
    finite = scaled(total.to(torch.float32), _exponent(largest) - (_BIAS + _FRACTION_BITS + spare))
    only_rises, only_falls = (total >> 32).eq(0), (total << 32).eq(0)
    infinite = where(only_rises, _float(math.inf), where(only_falls, _float(-math.inf), math.nan))
    return where(largest < _INFINITY, finite, where(largest > _INFINITY, math.nan, infinite))


def _float(number: float) -> Scalar:
    return as_scalar(number, torch.float32)


def scaled(x: Scalar, exponent: Scalar) -> Scalar:
    """`x · 2 ** exponent` for an int32 of any size, in steps that are each a normal number."""
    info = torch.finfo(x.dtype)
    bias, digits = 1 - round(math.log2(info.tiny)), -round(math.log2(info.eps))
    bits = torch.int32 if x.dtype == torch.float32 else torch.int64
    for _ in range(3):
        step = apply("min", apply("max", exponent, 1 - bias), bias)
        x, exponent = x * bitcast((step + bias).to(bits) << digits), exponent - step
    return x


def ranked(x: Scalar, nan_is_least: bool) -> Scalar:
    """An int32 that sorts as `x` does. Unlike a float, it tells the zeros apart, and no NaNs."""
    return where(x.is_nan(), -(2**31) if nan_is_least else 2**31 - 1, _flipped(bitcast(x)))


def unranked(rank: Scalar) -> Scalar:
    return bitcast(_flipped(rank))


def _flipped(bits: Scalar) -> Scalar:
    return where(bits < 0, bits ^ (2**31 - 1), bits)
