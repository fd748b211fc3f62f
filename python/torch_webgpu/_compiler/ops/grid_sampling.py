"""Sampling an image or a volume at places that a grid names, and the gradients of that."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch

from ..ir import high_ir, index, scalar
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, apply, as_scalar, indirect, where
from ..ir.sizes import Size
from .common import chosen, count
from .pooling import over_window
from .registry import Meta, aten, lowers
from .resampling import cubic
from .scattering import summed


class Mode(IntEnum):
    LINEAR = 0
    NEAREST = 1
    CUBIC = 2


class Padding(IntEnum):
    ZEROS = 0
    BORDER = 1
    REFLECTION = 2


CUBIC_SHARPNESS = -0.75
_TAPS = {Mode.LINEAR: 2, Mode.NEAREST: 1, Mode.CUBIC: 4}


@dataclass(frozen=True)
class Tap:
    """One neighbour along one dimension."""

    place: Index
    is_inside: Scalar
    weight: Scalar
    #: The derivative of the weight by the grid's coordinate.
    slope: Scalar


def _cubic_slope(distance: Scalar) -> Scalar:
    a, size = CUBIC_SHARPNESS, abs(distance)
    near, far = (3 * (a + 2) * size - 2 * (a + 3)) * size, ((3 * size - 10) * size + 8) * a
    slope = where(size < 1, near, far)
    return where(distance < 0, -slope, slope)


class Sampler:
    def __init__(self, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> None:
        self._x, self._grid, self._aligned = x, grid, aligned
        self._mode, self._padding = Mode(mode), Padding(padding)
        self.window = (_TAPS[self._mode],) * (x.rank - 2)
        # Only eager's cubic kernel for volumes widens a half type.
        is_wide = self._mode == Mode.CUBIC and x.rank == 5
        self._precision = scalar.widened(x.dtype) if is_wide else x.dtype

    def _rounded(self, place: Scalar) -> Scalar:
        """Eager keeps coordinates in a half type, and that decides which pixels it reads."""
        return place.to(self._precision)

    def _padded(self, place: Scalar, size: Size) -> tuple[Scalar, Scalar]:
        """A coordinate brought into the image, and the derivative of that."""
        slope, last = as_scalar(1, place.dtype), count(size - 1, place.dtype)
        if self._padding == Padding.ZEROS:
            return place, slope
        if self._padding == Padding.REFLECTION:
            edge, span = (0, last) if self._aligned else (-0.5, last + 1)
            phase = apply("rem", abs(self._rounded(place - edge)), 2 * span)
            slope = where((place < edge) ^ (phase >= span), -slope, slope)
            mirrored = self._rounded(where(phase < span, phase, 2 * span - phase) + edge)
            place = where(span.eq(0), 0, mirrored)
        # A NaN goes to the first pixel.
        clipped = where(place > 0, apply("min", place, last), 0)
        return clipped, where((place > 0) & (place < last), slope, 0)

    def _tap(self, coordinate: Scalar, size: Size, number: Index) -> Tap:
        stretch = count(size - 1 if self._aligned else size, coordinate.dtype) * 0.5
        place = self._rounded(self._rounded(coordinate + 1) * stretch)
        place = place if self._aligned else self._rounded(place - 0.5)
        if self._mode == Mode.CUBIC:
            pixel = apply("floor", place) + scalar.position(number - 1).to(place.dtype)
            weight = cubic(place - pixel, CUBIC_SHARPNESS, self._precision)
            slope = _cubic_slope(place - pixel) * stretch
            pixel = self._padded(pixel, size)[0]
        else:
            place, slope = self._padded(place, size)
            if self._mode == Mode.NEAREST:
                pixel = apply("round", place)
                weight, slope = as_scalar(1, place.dtype), as_scalar(0, place.dtype)
            else:
                low = apply("floor", place)
                pixel = chosen(number, [low, low + 1])
                weight = chosen(number, [1 - (place - low), place - low])
                slope = chosen(number, [-slope, slope]) * stretch
        is_inside = (pixel >= 0) & (pixel < count(size, pixel.dtype))
        return Tap(indirect(pixel.to(torch.int32), size), is_inside, weight, slope)

    def taps(self, at: Indices, corner: Indices) -> list[Tap]:
        """For an element of the result. The grid lists its coordinates last dimension first."""
        wide, last = scalar.widened(self._x.dtype), len(corner) - 1
        return [
            self._tap(self._grid[(at[0], *at[2:], index.as_index(last - dim))].to(wide), *each)
            for dim, each in enumerate(zip(self._x.shape[2:], corner, strict=True))
        ]

    def pixel(self, at: Indices, taps: Sequence[Tap]) -> Scalar:
        return _if_inside(taps, self._x[_place(at, taps)])


def _place(at: Indices, taps: Sequence[Tap]) -> Indices:
    return (*at[:2], *(tap.place for tap in taps))


def _if_inside(taps: Sequence[Tap], value: Scalar) -> Scalar:
    return where(functools.reduce(operator.and_, (tap.is_inside for tap in taps)), value, 0)


def _weighted(value: Scalar, taps: Sequence[Tap]) -> Scalar:
    return math.prod((tap.weight for tap in taps), start=value)


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(
    out: Meta, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool
) -> Tensor:
    sampler = Sampler(x, grid, mode, padding, aligned)

    def element(at: Indices, corner: Indices) -> Scalar:
        taps = sampler.taps(at, corner)
        return _weighted(sampler.pixel(at, taps), taps)

    return out.of(over_window("add", out.shape, sampler.window, element))


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    outs: Sequence[Meta | None],
    grad: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    aligned: bool,
    output_mask: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    sampler, rank = Sampler(x, grid, mode, padding, aligned), x.rank

    def locate(point: Indices) -> Indices:
        return _place(point, sampler.taps(point[:rank], point[rank:]))

    def share(point: Indices) -> Scalar:
        taps = sampler.taps(point[:rank], point[rank:])
        return _if_inside(taps, _weighted(grad[point[:rank]], taps))

    def pull(grid_at: Indices, inner: Indices) -> Scalar:
        at = (grid_at[0], inner[0], *grid_at[1:-1])
        taps = sampler.taps(at, inner[1:])
        slopes = [_weighted(tap.slope, [t for t in taps if t is not tap]) for tap in taps]
        return grad[at] * sampler.pixel(at, taps) * chosen(grid_at[-1], slopes[::-1])

    by_grid = high_ir.reduce("add", grid.shape, (x.shape[1], *sampler.window), pull)
    return (
        summed(x.shape, x.dtype, (*grad.shape, *sampler.window), locate, share),
        Meta(grid.shape, grid.dtype).of(by_grid.__getitem__),
    )
