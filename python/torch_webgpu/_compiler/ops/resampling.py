"""Antialiased resizing and its gradient: a filter as wide as the step, one dimension at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..ir import high_ir, scalar
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, apply, indirect, position, where
from ..ir.sizes import Size
from .common import Rows, converted, count, replaced
from .registry import Meta, aten, lowers
from .scattering import summed
from .unsupported import Unsupported

Curve = Callable[[Scalar], Scalar]


def cubic(distance: Scalar, sharpness: float, dtype: torch.dtype) -> Scalar:
    """The weight that cubic convolution gives a pixel up to two away, worked out in `dtype`."""
    a, x = sharpness, abs(distance).to(dtype)

    def polynomial(first: float, *coefficients: float) -> Scalar:
        value = scalar.as_scalar(first, dtype)
        for coefficient in coefficients:
            value = ((value * x).to(dtype) + coefficient).to(dtype)
        return value

    return where(x < 1, polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a))


def _sinc(x: Scalar) -> Scalar:
    return where(x.eq(0), 1, apply("sin", math.pi * x) / (math.pi * x))


#: Each filter's radius, and its curve inside that.
_FILTERS: dict[str, tuple[int, Curve]] = {
    "bilinear": (1, lambda x: 1 - abs(x)),
    "bicubic": (2, lambda x: cubic(x, -0.5, x.dtype)),
    "lanczos": (3, lambda x: _sinc(x) * _sinc(x / 3)),
}


class Taps:
    """Which of `old` pixels each of `new` pixels mixes, and with what weights."""

    def __init__(
        self,
        name: str,
        old: Size,
        new: Size,
        aligned: bool,
        factor: float | None,
        wide: torch.dtype,
    ) -> None:
        radius, curve = _FILTERS[name]
        longest: Size
        if factor and not aligned:
            step, longest = scalar.as_scalar(1 / factor, wide), math.ceil(1 / factor)
        elif aligned and new == 1:
            step, longest = scalar.as_scalar(0, wide), 1
        else:
            top, bottom = old - int(aligned), new - int(aligned)
            step, longest = count(top, wide) / count(bottom, wide), top // bottom + 1
        self._old, self._step, self.length = old, step, 2 * radius * longest + 1
        stretch = apply("max", step, 1)
        self._reach = radius * stretch

        def raw(at: Indices) -> Scalar:
            pixel = self._first(at[0]) + position(at[1])
            distance = (pixel.to(wide) - self._centre(at[0]) + 0.5) / stretch
            return where((pixel < position(old)) & (abs(distance) < radius), curve(distance), 0)

        total = Rows((new, self.length), 1).reduce("add", raw)
        self.weights = high_ir.compute(
            (new, self.length),
            wide,
            lambda at: where(total[at[:1]].eq(0), 0, raw(at) / total[at[:1]]),
        )

    def _centre(self, i: Index) -> Scalar:
        return (position(i).to(self._step.dtype) + 0.5) * self._step

    def _first(self, i: Index) -> Scalar:
        return apply("max", (self._centre(i) - self._reach + 0.5).to(torch.int32), 0)

    def source(self, at: Indices, dim: int, tap: Index) -> Indices:
        return replaced(at, dim, indirect(self._first(at[dim]) + position(tap), self._old))

    def weighted(self, value: Scalar, i: Index, tap: Index) -> Scalar:
        """A spare tap must not spread a NaN."""
        return where(self.weights[i, tap].eq(0), 0, value * self.weights[i, tap])


def _resize(name: str, out: Meta, x: Tensor, size: Any, aligned: bool, *factors: Any) -> Tensor:
    if not x.dtype.is_floating_point:
        raise Unsupported("eager resizes integers in fixed point", "convert the image to float32")
    wide = scalar.widened(x.dtype)

    def along(x: Tensor, dim: int, factor: float | None) -> Tensor:
        if x.shape[dim] == out.shape[dim]:
            return x
        taps = Taps(name, x.shape[dim], out.shape[dim], aligned, factor, wide)
        return high_ir.reduce(
            "add",
            replaced(x.shape, dim, out.shape[dim]),
            [taps.length],
            lambda at, tap: taps.weighted(x[taps.source(at, dim, tap[0])], at[dim], tap[0]),
        )

    height, width, *_ = (*factors, None, None)
    return converted(along(along(x, 3, width), 2, height), out.dtype)


def _resize_backward(
    name: str, out: Meta, grad: Tensor, new: Any, old: Any, aligned: bool, *factors: Any
) -> Tensor:
    wide = scalar.widened(grad.dtype)

    def along(grad: Tensor, dim: int, factor: float | None) -> Tensor:
        if grad.shape[dim] == out.shape[dim]:
            return grad
        taps = Taps(name, out.shape[dim], grad.shape[dim], aligned, factor, wide)
        return summed(
            replaced(grad.shape, dim, out.shape[dim]),
            wide,
            (*grad.shape, taps.length),
            lambda at: taps.source(at[:-1], dim, at[-1]),
            lambda at: taps.weighted(grad[at[:-1]], at[dim], at[-1]),
        )

    height, width, *_ = (*factors, None, None)
    return converted(along(along(grad, 2, height), 3, width), out.dtype)


for _name in _FILTERS:
    # The Lanczos filter is newer than the oldest PyTorch that we support.
    if hasattr(aten, _op := f"_upsample_{_name}2d_aa"):
        lowers(getattr(aten, _op).default)(functools.partial(_resize, _name))
        lowers(getattr(aten, f"{_op}_backward").default)(functools.partial(_resize_backward, _name))
