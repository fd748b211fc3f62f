"""Ops on the representation of a number: its sign bit, its exponent, its bytes."""

import functools
import math
import operator
from collections.abc import Sequence

import torch

from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, bitcast, position, where
from .common import operand, replaced
from .pointwise import elementwise, is_infinite, predicate
from .registry import Meta, aten, lowers

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
#: The difference between the exponent biases of float32 and float16, in float16's exponent field.
_HALF_REBIAS = (127 - 15) << 10


def _magnitude(bits: Scalar) -> Scalar:
    return bits & torch.iinfo(bits.dtype).max


def ordered(x: Scalar) -> Scalar:
    """An integer that sorts as `x` does, with NaN last and both zeros equal."""
    if not x.dtype.is_floating_point:
        return x.to(torch.int32) if x.dtype == torch.bool else x
    bits = bitcast(x)
    signed = where(bits < 0, -_magnitude(bits), bits)
    return where(x.is_nan(), torch.iinfo(bits.dtype).max, signed)


def to_bits(x: Scalar, dtype: torch.dtype) -> Scalar:
    """An element of `dtype` as the signed integer with the same bytes."""
    if not dtype.is_floating_point:
        return x.to(_INTEGERS[dtype.itemsize])
    bits = bitcast(x)
    if dtype != torch.float16:
        return bits >> 16 if dtype == torch.bfloat16 else bits
    shifted = _magnitude(bits) >> 13
    finite = where(abs(x) < 2.0**-14, (abs(x) * 2.0**24).to(torch.int32), shifted - _HALF_REBIAS)
    return where(abs(x) < math.inf, finite, shifted & 0x7FFF) | ((bits >> 16) & -0x8000)


def from_bits(bits: Scalar, dtype: torch.dtype) -> Scalar:
    """The element of `dtype` that the low bytes of an integer spell."""
    bits = bits.to(_INTEGERS[dtype.itemsize])
    if not dtype.is_floating_point:
        return bits.to(dtype)
    if dtype != torch.float16:
        return bitcast(bits << 16 if dtype == torch.bfloat16 else bits)
    size = bits & 0x7FFF
    normal = (size + where(size < 0x7C00, position(_HALF_REBIAS), 2 * _HALF_REBIAS)) << 13
    subnormal = bitcast(size.to(torch.float32) * 2.0**-24)
    return bitcast(where(size < 0x400, subnormal, normal) | (bits & -(2**31)))


@lowers(aten.view.dtype)
def view_as_dtype(out: Meta, x: Tensor, dtype: torch.dtype) -> Tensor:
    """The last dimension takes up any change of width. Low bytes come first."""
    old, new = x.dtype.itemsize, dtype.itemsize

    def split(at: Indices) -> Scalar:
        bits = to_bits(x[replaced(at, -1, at[-1] // (old // new))], x.dtype)
        return bits >> position(at[-1] % (old // new) * (8 * new)).to(bits.dtype)

    def part(at: Indices, number: int) -> Scalar:
        bits = to_bits(x[replaced(at, -1, at[-1] * (new // old) + number)], x.dtype)
        unsigned: Scalar = bits.to(torch.int64 if new == 8 else torch.int32) & (256**old - 1)
        return unsigned << (8 * old * number)

    def bits(at: Indices) -> Scalar:
        if new <= old:
            return split(at) if new < old else to_bits(x[at], x.dtype)
        return functools.reduce(operator.or_, (part(at, n) for n in range(new // old)))

    return out.of(lambda at: from_bits(bits(at), dtype))


@predicate(aten.signbit)
def sign_bit(x: Scalar) -> Scalar:
    return (bitcast(x) if x.dtype.is_floating_point else x) < 0


@elementwise(aten.copysign, arity=2)
def copysign(x: Scalar, sign: Scalar) -> Scalar:
    return where(sign_bit(sign), -abs(x), abs(x))


@lowers(aten.nextafter)
def nextafter(out: Meta, start: Tensor, goal: Tensor) -> Tensor:
    """On integers throughout, since a GPU may flush the subnormals next to zero."""

    def element(at: Indices) -> Scalar:
        x, y = (operand(each, at, out.dtype).to(out.dtype) for each in (start, goal))
        bits, rises = to_bits(x, out.dtype), ordered(x) < ordered(y)
        stepped = where(rises ^ sign_bit(x), bits + 1, bits - 1)
        least = (to_bits(y, out.dtype) & -(2 ** (8 * out.dtype.itemsize - 1))) | 1
        moved = from_bits(where(ordered(x).eq(0), least, stepped), out.dtype)
        return where(x.is_nan(), x, where(y.is_nan() | ordered(x).eq(ordered(y)), y, moved))

    return out.of(element)


def _frexp(x: Scalar) -> tuple[Scalar, Scalar]:
    info = torch.finfo(x.dtype)
    digits, lowest = -round(math.log2(info.eps)), round(math.log2(info.tiny))
    size = _magnitude(bitcast(x))
    # A subnormal is its own bits, read as an integer, times the least float.
    is_subnormal = size < 2**digits
    normal = where(is_subnormal, bitcast(size.to(x.dtype)), size)
    exponent = (normal >> digits) + lowest + is_subnormal.to(size.dtype) * (lowest - digits)
    mantissa = bitcast((normal & (2**digits - 1)) | (-lowest << digits))
    is_special = size.eq(0) | is_infinite(x) | x.is_nan()
    return where(is_special, x, copysign(mantissa, x)), where(is_special, 0, exponent)


@lowers(aten.frexp.Tensor)
def frexp(outs: Sequence[Meta], x: Tensor) -> tuple[Tensor, Tensor]:
    return outs[0].of(lambda at: _frexp(x[at])[0]), outs[1].of(lambda at: _frexp(x[at])[1])
