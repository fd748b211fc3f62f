"""Histograms in any number of dimensions: a search among each one's edges, then a scatter."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...._torch.private import check_value
from .registry import aten, decomposes


def _even_edges(values: Tensor, bins: int, bounds: Sequence[float] | None) -> Tensor:
    if bounds is None and values.numel():
        low, high = values.amin(), values.amax()
        check_value(low.isfinite() & high.isfinite(), "the range is not finite", "pass a range")
    else:
        low, high = (values.new_full((), bound) for bound in bounds or (0, 1))
    margin = (low == high) * 0.5
    low, high = low - margin, high + margin
    places, step = torch.arange(bins + 1, device=values.device), (high - low) / bins
    # Each half counts from its own end, so that both ends are exact.
    return torch.where(places < (bins + 1) // 2, low + step * places, high - step * (bins - places))


@decomposes(aten._histogramdd_bin_edges.default)
def bin_edges(
    points: Tensor,
    bins: Sequence[int],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> list[Tensor]:
    return [
        _even_edges(points[..., dim], count, range and range[2 * dim : 2 * dim + 2])
        for dim, count in enumerate(bins)
    ]


@decomposes(aten._histogramdd_from_bin_tensors.default)
def from_edges(
    points: Tensor, bins: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """A point outside the edges goes to a spare bin after the last."""
    shape, points = [edges.shape[0] - 1 for edges in bins], points.flatten(0, -2)
    place = points.new_zeros(points.shape[0], dtype=torch.int64)
    is_inside, volume = torch.ones_like(place, dtype=torch.bool), points.new_ones(())
    for values, edges, count in zip(points.unbind(1), bins, shape, strict=True):
        after = torch.searchsorted(edges.contiguous(), values.contiguous(), right=True)
        place = place * count + (after - 1).clamp_max(count - 1)  # The last bin is closed.
        is_inside = is_inside & (values >= edges[0]) & (values <= edges[-1])
        volume = volume[..., None] * edges.diff()
    spare = math.prod(shape)
    shares = torch.ones_like(place, dtype=torch.int32) if weight is None else weight.flatten()
    totals = shares.new_zeros(spare + 1).index_add(0, torch.where(is_inside, place, spare), shares)
    totals = totals[:spare].reshape(shape).to(points.dtype)
    return totals / totals.sum() / volume if density else totals.clone()


@decomposes(aten._histogramdd_from_bin_cts.default)
def from_counts(
    points: Tensor,
    bins: Sequence[int],
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:
    return from_edges(points, bin_edges(points, bins, range=range), weight=weight, density=density)


@decomposes(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def histogram(
    x: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    edges = bins.clone() if isinstance(bins, Tensor) else _even_edges(x, bins, range)
    return from_edges(x.flatten()[:, None], [edges], weight=weight, density=density), edges
