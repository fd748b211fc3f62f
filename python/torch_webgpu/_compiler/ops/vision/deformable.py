"""torchvision's deformable convolution: bilinear samples at learnt offsets, and then a GEMM.

A sample's coordinates are image, channel, the kernel's row and column, and the result's two.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ...ir import high_ir, index
from ...ir.high_ir import Tensor
from ...ir.index import Index, Indices, as_index
from ...ir.scalar import Scalar, apply, as_scalar, indirect, position, where
from ...ir.sizes import Size
from ..common import Rows, count
from ..matmul import Contraction
from ..registry import Meta, lowers
from ..scattering import summed

_CORNERS = [(as_index(down), as_index(across)) for down in (0, 1) for across in (0, 1)]


class _Sampler:
    def __init__(
        self, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, *options: Any
    ) -> None:
        *self._geometry, self.groups, offset_groups, use_mask = options
        self._x, self._offset, self._mask = x, offset, mask if use_mask else None
        self.kernel, self.places = weight.shape[2:], offset.shape[2:]
        self.shape = (*x.shape[:2], *self.kernel, *self.places)
        #: The channels that share their offsets.
        self.sharers: Size = x.shape[1] // offset_groups
        self.taps = (offset_groups, *self.kernel)

    def _tap(self, at: Indices) -> Index:
        return index.flatten((at[1] // self.sharers, *at[2:4]), self.taps)

    def scale(self, at: Indices, value: Scalar) -> Scalar:
        return value if self._mask is None else value * self._mask[(at[0], self._tap(at), *at[4:])]

    def _along(self, at: Indices, axis: int, side: Index) -> tuple[Index, Scalar, Scalar]:
        """The pixel on one side of a sample, whether there is one, and its weight."""
        stride, padding, dilation = self._geometry[axis::2]
        moved = self._offset[(at[0], self._tap(at) * 2 + axis, *at[4:])]
        regular = position(at[4 + axis] * stride + at[2 + axis] * dilation) - position(padding)
        place, length = regular.to(moved.dtype) + moved, self._x.shape[2 + axis]
        low = apply("floor", place)
        pixel = low + position(side).to(place.dtype)
        is_outside = (pixel < 0) | (pixel >= count(length, place.dtype))
        weight = where(position(side).eq(0), 1 - (place - low), place - low)
        return indirect(pixel.to(torch.int32), length), is_outside, weight

    def pixel(self, at: Indices, corner: Indices) -> Indices:
        return *at[:2], *(self._along(at, axis, side)[0] for axis, side in enumerate(corner))

    def weighted(
        self, at: Indices, corner: Indices, value: Scalar, by: Index | None = None
    ) -> Scalar:
        """With `by`, the weight's derivative along that axis."""
        for axis, side in enumerate(corner):
            _, is_outside, weight = self._along(at, axis, side)
            if by is not None:
                slope = (2 * position(side) - 1).to(weight.dtype)
                weight = where(position(by).eq(axis), slope, weight)
            value = where(is_outside, as_scalar(0, value.dtype), value * weight)
        return value

    def sample(self, at: Indices, by: Index | None = None) -> Scalar:
        terms = (self.weighted(at, each, self._x[self.pixel(at, each)], by) for each in _CORNERS)
        return functools.reduce(operator.add, terms)

    def columns(self) -> Tensor:
        return high_ir.compute(
            self.shape, self._x.dtype, lambda at: self.scale(at, self.sample(at))
        )


@lowers("torchvision.deform_conv2d.default")
def deform_conv2d(
    out: Meta, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor:
    sampler = _Sampler(x, weight, offset, mask, *options)
    columns, inputs, outputs = sampler.columns(), weight.shape[1], weight.shape[0] // sampler.groups
    product = Contraction(
        [(sampler.groups,), (outputs,), (x.shape[0], *sampler.places), weight.shape[1:]],
        lambda group, row, k: weight[(group[0] * outputs + row[0], *k)],
        lambda group, at, k: columns[(at[0], group[0] * inputs + k[0], *k[1:], *at[1:])],
    )
    return out.of(
        lambda at: product([at[1] // outputs], [at[1] % outputs], (at[0], *at[2:])) + bias[at[1:2]]
    )


@lowers("torchvision._deform_conv2d_backward.default")
def deform_conv2d_backward(
    outs: Sequence[Meta],
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *options: Any,
) -> tuple[Tensor, ...]:
    sampler = _Sampler(x, weight, offset, mask, *options)
    columns, inputs, outputs = sampler.columns(), weight.shape[1], weight.shape[0] // sampler.groups
    groups, places = (sampler.groups,), (x.shape[0], *sampler.places)
    by_column = Contraction(
        [groups, weight.shape[1:], places, (outputs,)],
        lambda group, row, k: weight[(group[0] * outputs + k[0], *row)],
        lambda group, at, k: grad[(at[0], group[0] * outputs + k[0], *at[1:])],
    )
    by_weight = Contraction(
        [groups, (outputs,), weight.shape[1:], places],
        lambda group, row, at: grad[(at[0], group[0] * outputs + row[0], *at[1:])],
        lambda group, k, at: columns[(at[0], group[0] * inputs + k[0], *k[1:], *at[1:])],
    )

    def incoming(at: Indices) -> Scalar:
        return by_column([at[1] // inputs], (at[1] % inputs, *at[2:4]), (at[0], *at[4:]))

    def sample_of(at: Indices, tap: Index, sharer: Indices) -> Indices:
        group, *kernel = index.unflatten(tap, sampler.taps)
        return at[0], group * sampler.sharers + sharer[0], *kernel, *at[2:]

    def offset_term(at: Indices, sharer: Indices) -> Scalar:
        sample = sample_of(at, at[1] // 2, sharer)
        return sampler.scale(sample, incoming(sample)) * sampler.sample(sample, by=at[1] % 2)

    def mask_term(at: Indices, sharer: Indices) -> Scalar:
        sample = sample_of(at, at[1], sharer)
        return incoming(sample) * sampler.sample(sample)

    def over_sharers(out: Meta, term: Any) -> Tensor:
        return out.of(high_ir.reduce("add", out.shape, [sampler.sharers], term).__getitem__)

    return (
        summed(
            x.shape,
            x.dtype,
            (*sampler.shape, 2, 2),
            lambda at: sampler.pixel(at[:6], at[6:]),
            lambda at: sampler.weighted(at[:6], at[6:], sampler.scale(at[:6], incoming(at[:6]))),
        ),
        outs[1].of(lambda at: by_weight([at[0] // outputs], [at[0] % outputs], at[1:])),
        over_sharers(outs[2], offset_term),
        over_sharers(outs[3], mask_term) if options[-1] else outs[3].of(lambda _: 0),
        outs[4].of(Rows(grad.shape, (0, 2, 3)).reduce("add", grad.__getitem__).__getitem__),
    )
