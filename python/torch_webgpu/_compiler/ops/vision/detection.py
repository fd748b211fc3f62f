"""torchvision's ops on boxes: non-maximum suppression, RoI align and RoI pool."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ...ir import high_ir, index, scalar
from ...ir.high_ir import Tensor
from ...ir.index import Index, Indices, as_index
from ...ir.scalar import Scalar, apply, indirect, position, where
from ...ir.sizes import Shape, Size
from ..common import count, reshaped
from ..registry import Meta, lowers
from ..routines import routine
from ..scattering import summed
from ..unsupported import needed_bound

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
#: Which of the boxes, from best to worst, no better survivor overlaps by more than the threshold.
_library.define("survivors(Tensor boxes, float threshold) -> Tensor")
SURVIVORS = torch.ops.torch_webgpu.survivors.default

#: The routine keeps this many flags in a float.
_FLAGS = 24


@torch.library.register_fake(SURVIVORS, lib=_library)
def _traced(boxes: torch.Tensor, threshold: float) -> torch.Tensor:
    return boxes.new_empty(boxes.shape[0], dtype=torch.bool)


def _intersection_over_union(boxes: Tensor, one: Index, other: Index) -> Scalar:
    a, b = ([boxes[box, as_index(side)] for side in range(4)] for box in (one, other))
    width, height = (
        apply("max", apply("min", a[side + 2], b[side + 2]) - apply("max", a[side], b[side]), 0)
        for side in (0, 1)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (first + second - width * height)


def _float32_at_most(number: float) -> float:
    """Eager compares in float64, and so finds the float32 nearest to 0.3 above 0.3."""
    bits = scalar.bits_of(number, torch.float32)
    nearest, below = struct.unpack("<2f", struct.pack("<2I", bits, max(bits - 1, 0)))
    return float(below if nearest > number > 0 else nearest)


@lowers(SURVIVORS)
def survivors(out: Meta, boxes: Tensor, threshold: float) -> Tensor:
    total = boxes.shape[0]
    if total == 0:
        return out.of(lambda _: True)
    words = (total + _FLAGS - 1) // _FLAGS
    limit = threshold if boxes.dtype == torch.float64 else _float32_at_most(threshold)

    def flag(at: Indices, bit: Indices) -> Scalar:
        box, other = at[0], at[1] * _FLAGS + bit[0]
        overlap = _intersection_over_union(boxes, box.within(total), other.within(total))
        strikes = (position(box) < position(other)) & (overlap > limit)
        return strikes.to(torch.int32) << position(bit[0])

    flags = high_ir.reduce("add", (words * _FLAGS, words), (_FLAGS,), flag)
    none = high_ir.compute((1, words), torch.float32, lambda _: 0)
    given = reshaped(flags, (words, _FLAGS * words), torch.float32)
    struck = routine(out, "suppress", none, words, given)

    def survives(at: Indices) -> Scalar:
        word = struck[index.ZERO, at[0] // _FLAGS].to(torch.int32)
        return ((word >> position(at[0] % _FLAGS)) & 1).eq(0)

    return out.of(survives)


def _edges(rois: Tensor, roi: Index, axis: int, scale: float) -> tuple[Scalar, Scalar]:
    """Along the height, which is axis 0, or the width."""
    return rois[roi, as_index(2 - axis)] * scale, rois[roi, as_index(4 - axis)] * scale


def _image(rois: Tensor, roi: Index, images: Size) -> Index:
    return scalar.checked(rois[roi, index.ZERO].to(torch.int32), images)


@dataclass(frozen=True)
class _Alignment:
    """Each bin averages a grid of bilinear samples, which is a product of taps along each axis."""

    rois: Tensor
    scale: float
    ratio: int
    is_aligned: bool
    #: The most samples of a bin along one axis.
    samples: Size

    def taps(self, axis: int, bins: Size, length: Size) -> tuple[Tensor, Tensor]:
        """The pixel and the weight of each RoI, bin and tap. A negative weight means no tap."""
        shape = (self.rois.shape[0], bins, 2 * self.samples)
        roi, bin_, tap = index.axes(shape)
        start, end = (e - 0.5 * self.is_aligned for e in _edges(self.rois, roi, axis, self.scale))
        dtype = start.dtype
        size = (end - start if self.is_aligned else apply("max", end - start, 1)) / count(
            bins, dtype
        )
        grid = count(self.samples, dtype)
        grid = grid if self.ratio > 0 else apply("min", apply("ceil", size), grid)
        sample, last = position(tap // 2).to(dtype), count(length, dtype) - 1
        place = start + position(bin_).to(dtype) * size + (sample + 0.5) * size / grid
        is_absent = (place < -1) | (place > last + 1) | (sample >= grid)
        place = apply("min", apply("max", place, 0), last)
        low, is_high = apply("floor", place), position(tap % 2).eq(1)
        weight = where(is_high, place - low, 1 - (place - low)) / grid
        return (
            high_ir.compute(shape, torch.int32, lambda _: where(is_high, low + 1, low)),
            high_ir.compute(shape, dtype, lambda _: where(is_absent, -1, weight)),
        )


class _Samples:
    """Its points are RoI, channel, the bin's row and column, and a tap along each."""

    def __init__(self, alignment: _Alignment, images: Shape, bins: Shape) -> None:
        self._rois, self._images = alignment.rois, images
        self._taps = [alignment.taps(axis, bins[axis], images[2 + axis]) for axis in (0, 1)]
        self.window = (2 * alignment.samples,) * 2

    def pixel(self, at: Indices) -> Indices:
        places = (
            indirect(pixels[at[0], at[2 + axis], at[4 + axis]], self._images[2 + axis])
            for axis, (pixels, _) in enumerate(self._taps)
        )
        return _image(self._rois, at[0], self._images[0]), at[1], *places

    def weighted(self, at: Indices, value: Scalar) -> Scalar:
        down, across = (w[at[0], at[2 + n], at[4 + n]] for n, (_, w) in enumerate(self._taps))
        return where((down < 0) | (across < 0), 0, down * across * value)


def _alignment(
    rois: Tensor, scale: float, ratio: int, aligned: bool, bound: Size | None
) -> _Alignment:
    samples = ratio if ratio > 0 else needed_bound(bound, "pass a positive sampling_ratio")
    return _Alignment(rois, scale, ratio, aligned, samples)


@lowers("torchvision.roi_align.default")
def roi_align(
    out: Meta,
    x: Tensor,
    rois: Tensor,
    scale: float,
    height: Size,
    width: Size,
    ratio: int,
    aligned: bool,
    bound: Size | None = None,
) -> Tensor:
    samples = _Samples(_alignment(rois, scale, ratio, aligned, bound), x.shape, (height, width))

    def term(at: Indices, taps: Indices) -> Scalar:
        return samples.weighted((*at, *taps), x[samples.pixel((*at, *taps))])

    return out.of(high_ir.reduce("add", out.shape, samples.window, term).__getitem__)


@lowers("torchvision._roi_align_backward.default")
def roi_align_backward(
    out: Meta, grad: Tensor, rois: Tensor, scale: float, *rest: int, bound: Size | None = None
) -> Tensor:
    *_, ratio, aligned = rest
    alignment = _alignment(rois, scale, ratio, bool(aligned), bound)
    samples = _Samples(alignment, out.shape, grad.shape[2:])
    domain = (*grad.shape, *samples.window)
    return summed(
        out.shape, out.dtype, domain, samples.pixel, lambda at: samples.weighted(at, grad[at[:4]])
    )


def _bin_edges(rois: Tensor, axis: int, scale: float, bins: Size, length: Size) -> Tensor:
    """The first pixel of each RoI's bins, and the one after their last."""

    def edge(at: Indices) -> Scalar:
        start, end = (_round_half_away(each) for each in _edges(rois, at[0], axis, scale))
        size = apply("max", end - start + 1, 1) / count(bins, start.dtype)
        place = position(at[1] + at[2]).to(start.dtype) * size
        place = where(position(at[2]).eq(0), apply("floor", place), apply("ceil", place)) + start
        return apply("min", apply("max", place, 0), count(length, start.dtype))

    return high_ir.compute((rois.shape[0], bins, 2), torch.int32, edge)


def _round_half_away(x: Scalar) -> Scalar:
    whole = apply("trunc", x)
    return whole + apply("trunc", 2 * (x - whole))


@lowers("torchvision.roi_pool.default")
def roi_pool(
    outs: Sequence[Meta],
    x: Tensor,
    rois: Tensor,
    scale: float,
    *bins: Size,
    bound: Size | None = None,
) -> tuple[Tensor, Tensor]:
    window = (needed_bound(bound, "use roi_align with a positive sampling_ratio"),) * 2
    shape, image = outs[0].shape, x.shape[2:]
    edges = [_bin_edges(rois, axis, scale, bins[axis], image[axis]) for axis in (0, 1)]
    lowest = -torch.finfo(torch.float32).max

    def place(at: Indices, steps: Indices) -> tuple[Indices, Scalar]:
        """A pixel of a bin's window, and whether it is in the bin."""
        places: list[Index] = []
        inside: Scalar = scalar.TRUE
        for axis, step in enumerate(steps):
            first, end = (edges[axis][at[0], at[2 + axis], as_index(side)] for side in (0, 1))
            places.append(indirect(first + position(step), image[axis]))
            inside &= first + position(step) < end
        return tuple(places), inside

    def candidate(at: Indices, steps: Indices) -> Scalar:
        """Eager passes over a NaN."""
        pixel, inside = place(at, steps)
        value = x[(_image(rois, at[0], x.shape[0]), at[1], *pixel)]
        return where(inside & (value > lowest), value, -math.inf)

    best = high_ir.reduce("max", shape, window, candidate)

    def place_of_best(at: Indices, steps: Indices) -> Scalar:
        flat = position(index.flatten(place(at, steps)[0], image))
        return where(candidate(at, steps).eq(best[at]), flat, torch.iinfo(torch.int32).max)

    def value(at: Indices) -> Scalar:
        is_filled = place(at, (index.ZERO, index.ZERO))[1]
        return where(is_filled, apply("max", best[at], lowest), 0)

    first = high_ir.reduce("min", shape, window, place_of_best)
    return outs[0].of(value), outs[1].of(lambda at: where(best[at] > lowest, first[at], -1))


@lowers("torchvision._roi_pool_backward.default")
def roi_pool_backward(out: Meta, grad: Tensor, rois: Tensor, argmax: Tensor, *_: Size) -> Tensor:
    def pixel(at: Indices) -> Indices:
        place = indirect(argmax[at], out.shape[2] * out.shape[3])
        return _image(rois, at[0], out.shape[0]), at[1], *index.unflatten(place, out.shape[2:])

    return summed(
        out.shape, out.dtype, grad.shape, pixel, lambda at: where(argmax[at] < 0, 0, grad[at])
    )
