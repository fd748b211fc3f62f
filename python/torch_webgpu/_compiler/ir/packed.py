"""Recognizes packed weights among scalar expressions, so that schedules can read them fast."""

from __future__ import annotations

import torch

from .enums import Precision, Role
from .high_ir import Source
from .scalar import (
    PRECISIONS,
    Apply,
    Cast,
    Dequantize,
    Read,
    Scalar,
    Select,
    Unpack,
    as_scalar,
    walk,
    where,
)


def is_packed(value: Scalar) -> bool:
    """Whether it is a `Dequantize`, perhaps rounded or gathered."""
    while isinstance(value, Cast | Select):
        value = value.value if isinstance(value, Cast) else value.yes
    return isinstance(value, Dequantize)


def as_operand(b: Scalar, precision: Precision) -> Scalar:
    """The `b` of a contraction as a `Dequantize`, if it is a packed weight.

    Its rounding to `precision` goes: tensor cores do that themselves, and a GEMV need not.
    """
    found = _dequantize(b, precision)
    return b if found is None else found


def _dequantize(value: Scalar, precision: Precision) -> Dequantize | None:
    value = _unrounded(value, precision)
    if isinstance(value, Dequantize):
        return value
    if isinstance(value, Select) and value.no is as_scalar(0, value.no.exact):
        # A gather gives zero at a bad index, and so does a scale of zero.
        if (found := _dequantize(value.yes, precision)) is None:
            return None
        offset = None if found.offset is None else where(value.condition, found.offset, 0)
        return Dequantize(found.exact, found.code, where(value.condition, found.scale, 0), offset)
    return _spelled_out(value, precision)


def _spelled_out(value: Scalar, precision: Precision) -> Dequantize | None:
    """`(code - zero) * scale` in PyTorch's own ops, as torchao writes it. Each step is optional."""
    scale, zero = as_scalar(1, torch.float32), None
    if isinstance(value, Apply) and value.op == "mul":
        scaled, scale = value.operands
        value = _unrounded(scaled, precision)
    if isinstance(value, Apply) and value.op == "sub":
        value, zero = value.operands
    if not _is_code(code := _widened(value)):
        return None
    if zero is None:
        return Dequantize(torch.float32, code, scale, None)
    if precision == "exact":
        # Sums with a large offset cancel, which costs bits that only float32 would miss.
        return Dequantize(torch.float32, code - zero, scale, None)
    return Dequantize(torch.float32, code, scale, -_widened(zero) * scale)


def _unrounded(value: Scalar, precision: Precision) -> Scalar:
    is_rounded = isinstance(value, Cast) and PRECISIONS.get(value.exact) == precision
    if is_rounded and isinstance(value, Cast) and value.value.dtype == torch.float32:
        return value.value
    return value


def _widened(value: Scalar) -> Scalar:
    """The same float, without the casts of a small integer that change nothing."""
    inner = value
    while isinstance(inner, Cast) and (inner.exact.itemsize > 1 or _is_int4(inner)):
        inner = inner.value
    is_byte = isinstance(inner, Read) and inner.exact in (torch.int8, torch.uint8)
    is_nibble = isinstance(inner, Unpack) and inner.field == "i4"
    return inner.to(torch.float32) if is_byte or is_nibble else value


def _is_int4(cast: Cast) -> bool:
    return cast.exact == torch.int8 and isinstance(cast.value, Unpack)


def _is_code(value: Scalar) -> bool:
    """Whether it comes from one field of a weight, or from one byte of it."""
    if isinstance(value, Unpack):
        return True
    reads = [each for each in walk([value]) if isinstance(each, Read)]
    return len(reads) == 1 and all(
        isinstance(read.tensor, Source)
        and read.tensor.role == Role.WEIGHT
        and read.exact in (torch.int8, torch.uint8)
        for read in reads
    )
