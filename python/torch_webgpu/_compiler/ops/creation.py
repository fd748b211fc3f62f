"""Tensors from nothing: constants and ranges."""

from collections.abc import Callable
from typing import Any

import torch

from ..ir import scalar
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, where
from .common import count, operand
from .registry import Meta, aten, lowers, prims


@lowers(aten.full, aten.full_like, aten.fill.Scalar)
def full(out: Meta, like: Any, value: Any, **options: Any) -> Tensor:
    return out.of(lambda _: value)


@lowers(aten.scalar_tensor)
def scalar_tensor(out: Meta, value: Any, **options: Any) -> Tensor:
    return out.of(lambda _: value)


@lowers(aten.empty, aten.empty_strided, aten.empty_permuted, aten.empty_like)
@lowers(aten.new_empty_strided, aten._efficientzerotensor)
def empty(out: Meta, *args: Any, **options: Any) -> Tensor:
    """Zeros, so that no call sees another's data."""
    return out.of(lambda _: 0)


def _progression(out: Meta, start: Any, step: Any) -> Tensor:
    def element(at: Indices) -> Scalar:
        dtype = scalar.widened(out.dtype)
        number = scalar.position(at[0]).to(dtype)
        number = number if step == 1 else number * step
        return number if start == 0 else number + start

    return out.of(element)


@lowers(aten.arange)
def arange(out: Meta, first: Any, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    return _progression(out, 0 if end is None else first, step)


@lowers(prims.iota)
def iota(out: Meta, length: Any, *, start: Any, step: Any, **options: Any) -> Tensor:
    return _progression(out, start, step)


def _evenly_spaced(out: Meta, start: Any, end: Any) -> Callable[[Indices], Scalar]:
    """Each half counts from its own end, so both ends are exact."""
    # Truncating to an integer shows any rounding, so that takes eager's float64.
    wide = scalar.widened(out.dtype) if out.dtype.is_floating_point else torch.float64
    first, last = (operand(each, (), out.dtype).to(out.dtype).to(wide) for each in (start, end))
    (steps,) = out.shape
    step = (last - first) / count(steps - 1, wide)

    def element(at: Indices) -> Scalar:
        done, left = scalar.position(at[0]), scalar.position(steps - 1 - at[0])
        return where(done < left, first + step * done.to(wide), last - step * left.to(wide))

    return element if steps != 1 else lambda _: first


@lowers(aten.linspace)
def linspace(out: Meta, start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    return out.of(_evenly_spaced(out, start, end))


@lowers(aten.logspace)
def logspace(
    out: Meta, start: Any, end: Any, steps: Any, base: Any = 10.0, **options: Any
) -> Tensor:
    if steps == 1:
        # Here eager does not round the exponent to the result's dtype.
        wide = scalar.widened(out.dtype) if out.dtype.is_floating_point else torch.float64
        return out.of(lambda _: _power(out, base, operand(start, (), wide)))
    exponent = _evenly_spaced(out, start, end)
    return out.of(lambda at: _power(out, base, exponent(at)))


def _power(out: Meta, base: Any, exponent: Scalar) -> Scalar:
    value = apply("pow", base, exponent)
    if out.dtype.is_floating_point:
        return value
    # A whole power that came out a rounding short must not be truncated to one less.
    nearest = apply("round", value)
    return where(abs(value - nearest) < abs(value) * 2.0**-50, nearest, value)
