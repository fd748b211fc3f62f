"""Resizing by pixel area, as OpenCV defines it: a few weighted taps, one dimension at a time.

Which pixels are read depends on how the sizes round in float64, so the taps are listed at compile
time, and each size compiles afresh.
"""

import ctypes
import math
from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor

from .registry import aten, decomposes, widened

#: Pixels, each with its weight.
Taps = list[tuple[int, float]]

#: A smaller overlap counts as none.
_SLIVER = 1e-3


def _overlaps(place: int, old: int, step: float) -> Taps:
    start, end = place * step, min((place + 1) * step, old)
    pixels = range(math.floor(start), math.ceil(end))
    shares = ((pixel, min(pixel + 1, end) - max(pixel, start)) for pixel in pixels)
    return [(pixel, share / (end - start)) for pixel, share in shares if share > _SLIVER]


def _neighbours(place: int, old: int, factor: float) -> Taps:
    pixel = math.floor(place * (1 / factor))
    if pixel >= old - 1:
        return [(old - 1, 1.0)]
    # Eager rounds this once, to float32, so a share just short of one becomes none.
    beyond = ctypes.c_float(max(float(place + 1 - (pixel + 1) * Fraction(factor)), 0)).value % 1
    return [(pixel, 1 - beyond), (pixel + 1, beyond)]


def _lengthened(taps: Taps, length: int) -> Taps:
    """Splits the first tap, since one of no weight would turn an infinity into NaN."""
    (pixel, weight), parts = taps[0], length - len(taps) + 1
    return [(pixel, weight / parts)] * parts + taps[1:]


def _mixed(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    """Resizes the last dimension."""
    most = max(map(len, taps))
    rows = [_lengthened(each, most) for each in taps]
    pixels = torch.as_tensor([[tap[0] for tap in row] for row in rows], device=x.device)
    shares = [[tap[1] for tap in row] for row in rows]
    weights = torch.as_tensor(shares, dtype=x.dtype, device=x.device)
    return (x[..., pixels] * weights).sum(-1)


def resize_by_area(
    x: Tensor, size: Sequence[int], by_height: float | None = None, by_width: float | None = None
) -> Tensor:
    if not x.dtype.is_floating_point:
        return NotImplemented  # type: ignore[no-any-return]
    old, new = [int(n) for n in x.shape[2:]], [int(n) for n in size]
    factors = [by or n / o for by, n, o in zip((by_height, by_width), new, old, strict=True)]
    result = widened(x)
    for before, after, factor in reversed(list(zip(old, new, factors, strict=True))):
        # If either dimension grows, both mix two pixels at most.
        taps = [
            _neighbours(i, before, factor) if max(factors) > 1 else _overlaps(i, before, 1 / factor)
            for i in range(after)
        ]
        result = (result if factor == 1 or old == new else _mixed(result, taps)).mT
    return result.to(x.dtype).clone(memory_format=torch.contiguous_format)


# Newer than the oldest PyTorch that we support.
if hasattr(aten, "_upsample_inter_area2d"):
    decomposes(aten._upsample_inter_area2d.default)(resize_by_area)
