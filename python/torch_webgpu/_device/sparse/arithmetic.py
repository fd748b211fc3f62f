"""Sums and elementwise products in which a tensor is sparse."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._torch.private import OpOverload
from ..._torch.sparse import indices_of, values_of
from ..library import aten
from .structure import assembled, check_on_device, on_sparse, values_at, with_values


def _is_sparse(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_sparse


def _is_number(x: Any) -> bool:
    return not isinstance(x, Tensor) or not (x.dim() or x.is_sparse)


def _check_addends(x: Tensor, other: Any) -> None:
    if not _is_sparse(other):
        raise RuntimeError("add(sparse, dense) is not supported. Fix: put the dense tensor first.")
    check_on_device(aten.add.Tensor, self=x, other=other)
    if x.shape != other.shape or (x.is_sparse and x.sparse_dim() != other.sparse_dim()):
        raise RuntimeError(
            f"A sparse tensor of shape {list(other.shape)} cannot be added to one of shape "
            f"{list(x.shape)}. Fix: give both the same shape and number of sparse dimensions."
        )


def _scaled(values: Tensor, alpha: Any, dtype: torch.dtype) -> Tensor:
    scaled = values.to(dtype) if alpha == 1 else values.to(dtype) * alpha
    _check_cast(scaled.dtype, dtype)
    return scaled


def _check_cast(result: torch.dtype, wanted: torch.dtype) -> None:
    if not torch.can_cast(result, wanted):
        raise RuntimeError(
            f"result type {result} can't be cast to the desired output type {wanted}. "
            "Fix: convert the tensors first."
        )


def add(x: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    _check_addends(x, other)
    dtype = torch.promote_types(x.dtype, other.dtype)
    if not x.is_sparse:
        return add_(x.to(dtype, copy=True), other, alpha=alpha)
    indices = torch.cat([indices_of(x), indices_of(other)], 1)
    values = torch.cat([values_of(x).to(dtype), _scaled(values_of(other), alpha, dtype)])
    total = assembled(indices, values, x.shape, is_coalesced=False)
    # A momentum buffer would otherwise grow with every step.
    is_long = len(values) > math.prod(x.shape[: len(indices)])
    return total.coalesce() if is_long or (x.is_coalesced() and other.is_coalesced()) else total


def add_(x: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    """Of a dense tensor, this touches only the places that `other` names."""
    if x.is_sparse:
        return _store(x, add(x, other, alpha=alpha))
    _check_addends(x, other)
    _check_cast(other.dtype, x.dtype)
    indices, values = indices_of(other), _scaled(values_of(other), alpha, x.dtype)
    if not len(indices):
        return x.add_(values.sum(0, dtype=x.dtype))
    return x.index_put_(tuple(indices), values, accumulate=True)


def _subtracting(adding: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def sub(x: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
        return adding(x, other, alpha=-alpha)

    return sub


def mul(x: Any, other: Any) -> Tensor:
    x, other = (x, other) if _is_sparse(x) else (other, x)
    if _is_number(other):
        return with_values(x, values_of(x) * other)
    check_on_device(aten.mul.Tensor, self=x, other=other)
    shape = torch.broadcast_shapes(x.shape, other.shape)
    x = _broadcast(x, shape)
    other = _broadcast(other, shape) if other.is_sparse else other.expand(shape)
    if other.is_sparse:
        # Only the places that both have remain, so that an infinity meets no absent zero.
        x, present = x.coalesce(), torch.ones_like(values_of(other), dtype=torch.int32)
        hits = values_at(with_values(other, present), indices_of(x))
        kept = hits.unsqueeze(-1).flatten(1).any(1).nonzero()[:, 0]
        x = assembled(indices_of(x)[:, kept], values_of(x)[kept], shape, is_coalesced=True)
    return with_values(x, values_of(x) * values_at(other, indices_of(x)))


def _broadcast(x: Tensor, shape: torch.Size) -> Tensor:
    return x if x.shape == shape else aten._sparse_broadcast_to(x, shape)


def div(x: Any, divisor: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not _is_number(divisor):
        raise RuntimeError(
            "Sparse division requires a scalar or zero-dim dense tensor divisor. "
            "Fix: multiply by the reciprocal, or use to_dense()."
        )
    x = x.coalesce() if rounding_mode else x
    return with_values(x, values_of(x).div(divisor, rounding_mode=rounding_mode))


def _store(out: Tensor, value: Tensor) -> Tensor:
    _check_cast(value.dtype, out.dtype)
    if out.is_sparse:
        return out.copy_(value.to(out.dtype) if value.is_sparse else value.to_sparse())
    return out.resize_(value.shape).copy_(value.to_dense())


def in_place(functional: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def update(x: Tensor, *args: Any, **options: Any) -> Tensor:
        value = functional(x, *args, **options)
        if value.shape != x.shape:
            raise RuntimeError(
                f"output with shape {list(x.shape)} doesn't match the broadcast shape "
                f"{list(value.shape)}. Fix: use the op that is not in place."
            )
        return _store(x, value)

    return update


def register(
    functional: Callable[..., Tensor],
    ops: tuple[OpOverload, OpOverload, OpOverload],
    update: Callable[..., Tensor] | None = None,
) -> None:
    """`ops` are the functional one, the one that works in place, and the one with `out`."""

    def writing(*args: Any, out: Tensor, **options: Any) -> Tensor:
        return _store(out, functional(*args, **options))

    for op, run in zip(ops, (functional, update or in_place(functional), writing), strict=True):
        on_sparse(op)(run)


register(add, (aten.add.Tensor, aten.add_.Tensor, aten.add.out), add_)
register(_subtracting(add), (aten.sub.Tensor, aten.sub_.Tensor, aten.sub.out), _subtracting(add_))
register(mul, (aten.mul.Tensor, aten.mul_.Tensor, aten.mul.out))
register(div, (aten.div.Tensor, aten.div_.Tensor, aten.div.out))
register(div, (aten.div.Tensor_mode, aten.div_.Tensor_mode, aten.div.out_mode))
register(
    functools.partial(div, rounding_mode="floor"),
    (aten.floor_divide.default, aten.floor_divide_.Tensor, aten.floor_divide.out),
)


@on_sparse(aten._sparse_sum_backward.default)
def sum_backward(grad: Tensor, x: Tensor, dims: list[int]) -> Tensor:
    x, summed = x.coalesce(), {dim % x.dim() for dim in dims}
    indices, values = indices_of(x), values_of(x)
    kept = [dim for dim in range(len(indices)) if dim not in summed]
    shares = values_at(grad, indices[kept] if kept else indices[:0])
    for dim in sorted(summed - set(range(len(indices)))):
        shares = shares.unsqueeze(1 + dim - len(indices))
    return with_values(x, shares.expand_as(values).contiguous())
