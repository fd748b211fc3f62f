"""Reductions over consecutive segments: a scatter of each element into its segment."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...._torch.private import check_value
from .registry import aten, decomposes, widened

#: Each reduction's name as a scatter, and where it starts.
_REDUCTIONS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "amax": ("amax", -math.inf),
    "min": ("amin", math.inf),
    "amin": ("amin", math.inf),
}


class Segments:
    """What lies before the first segment or after the last goes to a spare one at that end."""

    def __init__(self, data: Tensor, lengths: Tensor | None, offsets: Tensor | None) -> None:
        if offsets is None:
            assert lengths is not None
            offsets = pad(lengths.cumsum(-1), (1, 0))
        self._axis = offsets.dim() - 1
        self._count = offsets.shape[-1] - 1
        places = torch.arange(data.shape[self._axis], device=data.device)
        places = places.expand(*offsets.shape[:-1], -1)
        ids = torch.searchsorted(offsets.long().contiguous(), places.contiguous(), right=True)
        inner = (..., *[None] * (data.dim() - offsets.dim()))
        self._ids, self.lengths = ids[inner].expand_as(data), offsets.diff()[inner]

    def reduce(self, values: Tensor, how: str, start: float) -> Tensor:
        shape = list(values.shape)
        shape[self._axis] = self._count + 2
        totals = values.new_full(shape, start).scatter_reduce(self._axis, self._ids, values, how)
        return totals.narrow(self._axis, 1, self._count)

    def spread(self, by_segment: Tensor) -> Tensor:
        """For each element its segment's value, or zero."""
        ends = (0, 0) * (by_segment.dim() - 1 - self._axis) + (1, 1)
        return pad(by_segment, ends).gather(self._axis, self._ids)

    def count(self, mask: Tensor) -> Tensor:
        """For each element, the hits in its segment."""
        return self.spread(self.reduce(mask.int(), "sum", 0))


@decomposes(aten.segment_reduce.default)
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    if offsets is None and lengths is not None and not unsafe:
        is_valid = (lengths >= 0).all() & (lengths.sum(-1) == data.shape[axis]).all()
        check_value(
            is_valid,
            "lengths must not be negative, and must sum to the size",
            "count each element once",
        )
    segments, (how, start) = Segments(data, lengths, offsets), _REDUCTIONS[reduce]
    result = segments.reduce(widened(data), how, start if initial is None else initial)
    if reduce == "mean":
        result = result / (segments.lengths if initial is None else segments.lengths.clamp_min(1))
    return result.to(data.dtype).clone(memory_format=torch.contiguous_format)


@decomposes(aten._segment_reduce_backward.default)
def segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: float | None = None,
) -> Tensor:
    segments, how = Segments(data, lengths, offsets), _REDUCTIONS[reduce][0]
    x, grad = widened(data), widened(grad)
    share = segments.spread(grad / segments.lengths if reduce == "mean" else grad)
    if how == "prod":
        # A zero or a NaN cannot be divided out of the product.
        is_zero, is_nan = x == 0, x.isnan()
        is_stuck = is_zero | is_nan
        rest = segments.reduce(torch.where(is_stuck, 1, x), how, 1 if initial is None else initial)
        others = segments.spread(rest) * (segments.count(is_zero) <= is_zero)
        others = torch.where(segments.count(is_nan) > is_nan, math.nan, others)
        share = share * torch.where(is_stuck, others, segments.spread(output) / x)
    elif how != "sum":
        is_best = (x == segments.spread(output)) | x.isnan()
        # Eager splits only a positive gradient among ties.
        share = torch.where(share > 0, share / segments.count(is_best), share)
        share = torch.where(is_best, share, 0)
    return share.to(data.dtype)
