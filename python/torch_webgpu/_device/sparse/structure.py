"""Makes, moves, sorts and indexes sparse tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._torch.dispatch import Function, cpu_kernel
from ..._torch.layout import is_on_device
from ..._torch.private import OpOverload
from ..._torch.sparse import SPARSE_KEY, indices_of, sparse_cpu_kernel, values_of
from ..argument_checks import mixed_devices
from ..calls import overloads_of
from ..eager import kernel
from ..library import aten, implements

#: PyTorch has one kernel of these for the CPU and for CUDA, which only calls dense ops.
_ON_ANY_DEVICE = """
    _coalesced_ _dimI _dimV _indices _nnz _sparse_broadcast_to _sparse_coo_tensor_with_dims
    _sparse_coo_tensor_with_dims_and_tensors _to_dense _values any cat copy_ copy_sparse_to_sparse_
    dense_dim empty empty_like indices is_coalesced linalg_vector_norm mm mv narrow_copy native_norm
    norm permute resize_as_sparse_ sparse_dim sparse_resize_ sparse_resize_and_clear_ sum unsqueeze
    values view_as_complex view_as_real zero_
"""
#: Likewise, and they keep zero at zero. Each may also have a form that works in place.
_POINTWISE = """
    abs asin asinh atan atanh ceil conj_physical deg2rad erf erfinv expm1 floor frac isinf isnan
    isneginf isposinf log1p nan_to_num neg pow rad2deg relu round sgn sign signbit sin sinh sqrt tan
    tanh threshold_backward trunc
"""


def borrow(names: str, key: str) -> None:
    """Has the device run the CPU's kernels of these ops, for the sparse layout of `key`."""
    for op in (op for name in names.split() for op in overloads_of("aten", name)):
        if run := sparse_cpu_kernel(op, key):
            implements(op, keys=(key,))(run)


borrow(_ON_ANY_DEVICE + _POINTWISE + "_ ".join([*_POINTWISE.split(), ""]), SPARSE_KEY)
for _op in (aten._to_sparse.default, aten._to_sparse.sparse_dim):
    implements(_op)(cpu_kernel(_op))


def on_sparse(*ops: OpOverload) -> Callable[[Function], Function]:
    return implements(*ops, keys=(SPARSE_KEY,))


def check_on_device(op: OpOverload, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        if not is_on_device(x):
            raise mixed_devices(op, name, x)


def assembled(indices: Tensor, values: Tensor, shape: Sequence[int], is_coalesced: bool) -> Tensor:
    options = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device}
    result: Tensor = aten._sparse_coo_tensor_with_dims_and_tensors.default(
        len(indices), values.dim() - 1, shape, indices, values, is_coalesced=is_coalesced, **options
    )
    return result


def with_values(x: Tensor, values: Tensor) -> Tensor:
    return assembled(indices_of(x).clone(), values, x.shape, x.is_coalesced())


def _flat(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Each entry's place, in row-major order."""
    if math.prod(shape[: len(indices)]) >= 2**63:
        raise RuntimeError(
            f"A sparse tensor of shape {list(shape)} has more places than int64 can count. "
            "Fix: give it a smaller shape."
        )
    places = indices.new_zeros(indices.shape[1])
    for row, size in zip(indices, shape, strict=False):
        places = torch.add(row, places, alpha=size)
    return places


def values_at(x: Tensor, indices: Tensor) -> Tensor:
    """The elements of a dense or a sparse tensor at the places that the columns name."""
    if not x.is_sparse:
        return x[tuple(indices)] if len(indices) else x.expand(indices.shape[1], *x.shape).clone()
    if x.sparse_dim() != len(indices):
        raise RuntimeError(
            f"The two sparse tensors have {x.sparse_dim()} and {len(indices)} sparse dimensions. "
            "Fix: give them the same number, with to_dense().to_sparse(sparse_dim)."
        )
    x = x.coalesce()
    values = values_of(x)
    if not len(values):
        return values.new_zeros(indices.shape[1], *values.shape[1:])
    present, wanted = _flat(indices_of(x), x.shape), _flat(indices, x.shape)
    found = torch.searchsorted(present, wanted).clamp_max(len(present) - 1)
    is_absent = present[found] != wanted
    return values[found].masked_fill(is_absent.view(-1, *[1] * x.dense_dim()), 0)


@on_sparse(aten._to_copy.default, aten.clone.default)
def to_copy(
    x: Tensor, *, dtype: torch.dtype | None = None, device: torch.device | None = None, **_: Any
) -> Tensor:
    indices = indices_of(x).to(device=device, copy=True)
    values = values_of(x).to(device=device, dtype=dtype, copy=True)
    return assembled(indices, values, x.shape, x.is_coalesced())


@on_sparse(aten._coalesce.default)
def coalesce(x: Tensor) -> Tensor:
    indices, values = indices_of(x), values_of(x)
    if len(values) < 2:
        return assembled(indices.clone(), values.clone(), x.shape, is_coalesced=True)
    places, groups = _flat(indices, x.shape).unique(return_inverse=True)
    sums = values.new_zeros(len(places), *values.shape[1:]).index_add_(0, groups, values)
    kept = indices.new_empty(len(indices), len(places)).index_copy_(1, groups, indices)
    return assembled(kept, sums, x.shape, is_coalesced=True)


@on_sparse(aten.sparse_mask.default)
def sparse_mask(x: Tensor, mask: Tensor) -> Tensor:
    check_on_device(aten.sparse_mask.default, self=x, mask=mask)
    if x.shape != mask.shape or not mask.is_sparse:
        raise RuntimeError(
            f"sparse_mask got a mask of shape {list(mask.shape)} and layout {mask.layout}. "
            f"Fix: pass a sparse one of shape {list(x.shape)}."
        )
    return with_values(mask, values_at(x, indices_of(mask)))


@on_sparse(aten.index_select.default)
def index_select(x: Tensor, dim: int, ids: Tensor) -> Tensor:
    check_on_device(aten.index_select.default, self=x, index=ids)
    size, shape, indices, values = x.size(dim), list(x.shape), indices_of(x), values_of(x)
    dim %= x.dim()
    if ids.dim() != 1 or ids.dtype != torch.int64 or ((ids < -size) | (ids >= size)).any():
        raise IndexError(
            f"index_select got bad indices for dimension {dim} of a sparse tensor. "
            f"Fix: pass a vector of int64 from {-size} to {size - 1}."
        )
    shape[dim], ids = len(ids), torch.where(ids < 0, ids + size, ids)
    if dim >= len(indices):
        values = values.index_select(1 + dim - len(indices), ids)
        return assembled(indices.clone(), values, shape, is_coalesced=False)
    # Sorted by this dimension, the entries that each index picks lie in a run.
    keys, order = indices[dim].sort(stable=True)
    ends = torch.searchsorted(keys, ids, right=True)
    counts = ends - torch.searchsorted(keys, ids)
    owners = torch.repeat_interleave(counts)
    picked = order[torch.arange(len(owners), device=ids.device) + (ends - counts.cumsum(0))[owners]]
    indices = indices.index_select(1, picked)
    indices[dim] = owners
    return assembled(indices, values.index_select(0, picked), shape, is_coalesced=False)


_dense_bag_backward = kernel(aten._embedding_bag_backward.default)


@implements(aten._embedding_bag_backward.default)
def embedding_bag_backward(grad: Tensor, ids: Tensor, *rest: Any) -> Any:
    offsets, bags, sizes, _, rows, by_frequency, mode, is_sparse, weights, *padding = rest
    if not is_sparse:
        return _dense_bag_backward(grad, ids, *rest)
    # An index that counts for nothing is in a spare bag after the last.
    kept = (bags < len(grad)).nonzero()[:, 0]
    weights = None if weights is None else weights[kept]
    return aten._embedding_bag_sparse_backward(
        grad, ids[kept], offsets, bags[kept], sizes, rows, by_frequency, mode, weights, *padding
    )
