"""Embedding bags (a gather of rows, then a scatter of each into its bag), and `max_norm`."""

import math
from enum import IntEnum

import torch
from torch import Tensor

from .indices import in_range
from .registry import aten, decomposes, widened


class Mode(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2


def _least(like: Tensor, bags: Tensor, places: Tensor) -> Tensor:
    """The least place in each bag, or zero. In int32, for which the GPU has atomics."""
    start = torch.zeros_like(like, dtype=torch.int32)
    return start.scatter_reduce(0, bags, places.int(), "amin", include_self=False)


def _checked_offsets(offsets: Tensor, count: int, length: int) -> Tensor:
    """A zero for each bag, whose use raises unless the bags follow each other from the start."""
    bags = torch.arange(count, device=offsets.device)
    last = offsets.shape[0] - 1
    starts = offsets[:count]
    ends = torch.where(bags < last, offsets[(bags + 1).clamp_max(last)], length)
    is_bad = (starts < 0) | (starts > ends) | (ends > length) | ((bags == 0) & (starts != 0))
    return in_range(is_bad.int(), 1)


@decomposes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, ...]:
    """Also each index's bag, each bag's size, and the row that each maximum came from.

    An index that counts for nothing goes to a spare bag after the last.
    """
    count = offsets.shape[0] - int(include_last_offset)
    places = torch.arange(indices.shape[0], device=indices.device)
    bags = torch.searchsorted(offsets.long(), places, right=True) - 1
    bags = torch.where(indices == padding_idx, count, bags)
    sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
    rows = widened(weight.index_select(0, indices))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    result, winners = rows.new_zeros(count + 1, weight.shape[1]), torch.zeros_like(sizes)
    if mode == Mode.MAX:
        spread = bags[:, None].expand_as(rows)
        # Eager starts from a bag's first row and takes what is greater, so a later NaN never wins.
        is_first = _least(sizes, bags, places)[bags] == places
        rows = torch.where(rows.isnan() & ~is_first[:, None], -math.inf, rows)
        result = result.scatter_reduce(0, spread, rows, "amax", include_self=False)
        is_best = (rows == result[bags]) | rows.isnan()
        candidates = torch.where(is_best, places[:, None], indices.shape[0])
        first = _least(result, spread, candidates)
        winners = torch.cat([indices, indices.new_zeros(1)])[first] * (sizes > 0)[:, None]
    else:
        result = result.index_add(0, bags, rows)
    if mode == Mode.MEAN:
        result = result / sizes.clamp_min(1)[:, None]
    extras = (each.to(indices.dtype) for each in (bags, sizes[:count], winners[:count]))
    is_good = _checked_offsets(offsets, count, indices.shape[0]) == 0
    return torch.where(is_good[:, None], result[:count], 0).to(weight.dtype), *extras


def _of_own_bag(by_bag: Tensor, bags: Tensor) -> Tensor:
    """For each index, its bag's row. The spare bag's is zero."""
    return torch.nn.functional.pad(by_bag, (0, 0, 0, 1)).index_select(0, bags)


@decomposes(aten._embedding_bag_backward.default)
def embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    shares = widened(grad)
    table = shares.new_zeros(num_weights, grad.shape[1])
    if mode == Mode.MAX:
        shares = torch.where(sizes[:, None] > 0, shares, 0)
        return table.scatter_add(0, winners.long(), shares).to(grad.dtype)
    if mode == Mode.MEAN:
        shares = shares / sizes.clamp_min(1)[:, None]
    shares = _of_own_bag(shares, bags)
    if per_sample_weights is not None:
        shares = shares * per_sample_weights[:, None]
    if sparse:
        rest = num_weights, padding_idx, scale_grad_by_freq
        found: Tensor = aten.embedding_sparse_backward(shares.to(grad.dtype), indices, *rest)
        return found
    if scale_grad_by_freq:
        counts = indices.new_zeros(num_weights).index_add(0, indices, torch.ones_like(indices))
        shares = shares / counts[indices][:, None]
    return table.index_add(0, indices, shares).to(grad.dtype)


@decomposes(aten._embedding_bag_per_sample_weights_backward.default)
def per_sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    products = widened(_of_own_bag(grad, bags)) * weight.index_select(0, indices)
    return products.sum(1).to(grad.dtype)


@decomposes(aten.embedding_renorm.default)
def embedding_renorm(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Shrinks the rows that `indices` name to at most `max_norm`."""
    rows = widened(weight[indices])
    norms = torch.linalg.vector_norm(rows, norm_type, dim=-1, keepdim=True)
    shrunk = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return weight.index_put((indices,), shrunk.to(weight.dtype))
