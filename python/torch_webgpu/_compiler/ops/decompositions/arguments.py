"""Arguments that eager refuses in its kernels, which tracing never reaches.

Left alone, each would give a value that means nothing.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._torch.private import keep_outcome
from .registry import aten

Check = Callable[..., None]


def _fits(value: Any, dtype: torch.dtype) -> None:
    if isinstance(value, Tensor | bool | torch.SymBool) or dtype == torch.bool or dtype.is_complex:
        return
    if isinstance(value, complex):
        if value.imag:
            raise RuntimeError(
                f"value cannot be converted to type {dtype} without overflow. "
                "Fix: use a complex dtype, or a real number."
            )
        value = value.real
    # A guard on a dynamic number would narrow its range, and ordinary ones fit a wide dtype.
    if not isinstance(value, int | float) and (dtype.itemsize > 2 or dtype == torch.bfloat16):
        return
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    if dtype.is_floating_point:
        is_infinite = isinstance(value, float) and math.isinf(value)
        overflows = not is_infinite and keep_outcome(abs(value) > limits.max)
    else:
        # A fraction is cut off, and a negative number wraps round in an unsigned dtype.
        low = limits.min or -limits.max
        overflows = keep_outcome(value <= low - 1) or keep_outcome(value >= limits.max + 1)
    if overflows:
        raise RuntimeError(
            f"value cannot be converted to type {dtype} without overflow. "
            f"Fix: use a wider dtype, or a number from {limits.min} to {limits.max}."
        )


def _full(size: Any, value: Any, dtype: torch.dtype | None = None, **options: Any) -> None:
    # One float is a number in tensor form, as `where` makes it, and eager lets that overflow.
    is_one = all(isinstance(length, int) and length == 1 for length in size)
    if dtype is not None and not (dtype.is_floating_point and is_one):
        _fits(value, dtype)


def _fill(x: Tensor, value: Any, dtype: torch.dtype | None = None, **options: Any) -> None:
    _full(x.shape, value, dtype or x.dtype)


def _index_add(x: Tensor, dim: int, ids: Tensor, source: Tensor, **options: Any) -> None:
    if not (x.dim() and source.dim()):
        return
    pairs = enumerate(zip(x.shape, source.shape, strict=False))
    others = (pair for at, pair in pairs if at != dim % x.dim())
    if x.dim() != source.dim() or any(keep_outcome(ours != theirs) for ours, theirs in others):
        raise RuntimeError(
            f"source of shape {list(source.shape)} must match the shape {list(x.shape)} but for "
            f"dimension {dim}. Fix: expand the source."
        )


def _bucketize(values: Any, boundaries: Tensor, **options: Any) -> None:
    if boundaries.dim() != 1:
        raise RuntimeError(
            f"boundaries must have 1 dimension, but has {boundaries.dim()}. "
            "Fix: use torch.searchsorted for several rows."
        )


def _uniform(x: Tensor, low: float = 0.0, high: float = 1.0, **options: Any) -> None:
    if keep_outcome(low > high):
        raise RuntimeError(f"uniform_ got the range from {low} to {high}. Fix: swap the two.")


def _bernoulli(x: Tensor, p: float = 0.5, **options: Any) -> None:
    if keep_outcome(p < 0) or keep_outcome(p > 1):
        raise RuntimeError(f"bernoulli got p={p}. Fix: pass a probability from 0 to 1.")


def _divisor_at(place: int) -> Check:
    def check(*args: Any, divisor_override: int | None = None, **options: Any) -> None:
        if (args[place] if len(args) > place else divisor_override) == 0:
            raise RuntimeError("divisor must be not zero. Fix: leave out divisor_override.")

    return check


def _bins(points: Tensor, bins: Any, **options: Any) -> None:
    if points.dim() < 2 or keep_outcome(points.shape[-1] != len(bins)):
        raise RuntimeError(
            f"histogramdd got bins for {len(bins)} dimensions, and points of shape "
            f"{list(points.shape)}. Fix: pass rows of points, and bins for each of their columns."
        )


CHECKS: dict[Any, Check] = {
    aten.full.default: _full,
    aten.full_like.default: _fill,
    aten.fill.Scalar: _fill,
    aten.masked_fill.Scalar: lambda x, mask, value: _fits(value, x.dtype),
    aten.index_fill.int_Scalar: lambda x, dim, ids, value: _fits(value, x.dtype),
    aten.scatter.value: lambda x, dim, ids, value: _fits(value, x.dtype),
    aten.constant_pad_nd.default: lambda x, pad, value=0: _fits(value, x.dtype),
    aten.index_add.default: _index_add,
    aten.bucketize.Tensor: _bucketize,
    aten.bucketize.Scalar: _bucketize,
    aten.uniform.default: _uniform,
    aten.bernoulli.p: _bernoulli,
    aten.avg_pool3d.default: _divisor_at(6),
    aten._histogramdd_bin_edges.default: _bins,
    aten._histogramdd_from_bin_cts.default: _bins,
    aten._histogramdd_from_bin_tensors.default: _bins,
}


def checked(check: Check, rule: Callable[..., Any] | None) -> Callable[..., Any]:
    """`rule` after `check`. Without a rule the op stays whole."""

    def run(*args: Any, **options: Any) -> Any:
        check(*args, **options)
        return rule(*args, **options) if rule else NotImplemented

    return run
