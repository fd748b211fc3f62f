"""Indices that eager refuses, and that PyTorch's tracing or its rules would let through."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...._torch import private
from .registry import aten, decomposes


def _select(x: Tensor, dim: int, position: int) -> Any:
    size = x.shape[dim]
    if private.keep_outcome(position < -size) or private.keep_outcome(position >= size):
        raise IndexError(
            f"Index {private.estimate(position)} is out of range for dimension {dim}, of size "
            f"{private.estimate(size)}. Fix: pass a smaller index, or a larger tensor."
        )
    return NotImplemented


def _select_scatter(base: Tensor, source: Tensor, dim: int, position: int) -> Any:
    size = base.shape[dim]
    if private.keep_outcome(position >= -size) and private.keep_outcome(position < size):
        return NotImplemented
    _select(base, dim, position)
    # The answer depends on the data, so the GPU checks the index.
    ids = torch.full((1,), position, dtype=torch.int64, device=base.device)
    source = source.to(base.dtype).unsqueeze(dim)
    return aten.index_put(base, [*[None] * (dim % base.dim()), ids], source)


#: Rules for ops that we lower ourselves, and that stay whole once their index is known to fit.
CHECKS: dict[Any, Callable[..., Any]] = {
    aten.select.int: _select,
    aten.select_scatter.default: _select_scatter,
}


def in_range(ids: Tensor, size: int) -> Tensor:
    """`ids`, whose every use raises IndexError unless it lies in `0..size`."""
    zeros = ids.new_zeros(()).expand(size)
    return ids + zeros.index_select(0, ids.flatten()).view(ids.shape)


def _without_wrapping(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """These ops take no negative index, and PyTorch's rules would count it from the end."""

    def checked(x: Tensor, dim: int, ids: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return rule(x, dim, torch.where(ids < 0, torch.iinfo(ids.dtype).max, ids), *args, **kwargs)

    return checked


def _with_wrapping(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """These ops take a negative index, and PyTorch's rules pass it to one that does not."""

    def wrapped(x: Tensor, dim: int, ids: Tensor, value: Any) -> Tensor:
        size = x.shape[dim] if x.dim() else 1
        # To keep other strides the rule of 2.11 writes in place, which no decomposition may.
        filled = rule(x.contiguous(), dim, torch.where(ids < 0, ids + size, ids), value)
        return filled if x.is_contiguous() else aten.copy(torch.empty_like(x), filled)

    return wrapped


def _within_planes(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTorch's rules for unpooling would let an index reach into the next plane."""

    def checked(x: Tensor, ids: Tensor, output_size: Sequence[int], *args: Any) -> Tensor:
        return rule(x, in_range(ids, math.prod(output_size)), output_size, *args)

    return checked


for _amend, _ops in (
    (_without_wrapping, [aten.index_add.default, aten.index_copy.default]),
    (_with_wrapping, [aten.index_fill.int_Scalar, aten.index_fill.int_Tensor]),
    (_within_planes, [aten.max_unpool2d.default, aten.max_unpool3d.default]),
):
    for _op, _rule in private.get_decompositions(_ops).items():
        decomposes(_op)(_amend(_rule))
