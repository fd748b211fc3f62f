"""The gradients of `interpolate`, which eager autograd asks for as ops of their own.

Each pixel of the result mixed a few taps along each dimension, and gives them back their shares.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes, widened

#: Pixels of the source and their weights, by tap and pixel of the result. None is a weight of one.
Taps = tuple[Tensor, Tensor | None]


def _step(old: int, new: int, factor: float | None) -> float:
    return 1 / factor if factor else old / new


def _nearest(offset: float, at: Tensor, old: int, factor: float | None) -> Taps:
    new = at.shape[0]
    if factor and not offset and new in (old, 2 * old):
        factor = None
    return ((at + offset) * _step(old, new, factor)).long(), None


def _source(at: Tensor, old: int, factor: float | None, aligned: bool) -> Tensor:
    new = at.shape[0]
    if aligned:
        return at * ((old - 1) / (new - 1)) if new > 1 else at
    return (at + 0.5) * _step(old, new, factor) - 0.5


def _linear(aligned: bool, at: Tensor, old: int, factor: float | None) -> Taps:
    if factor and at.shape[0] == old:
        factor = None
    source = _source(at, old, factor, aligned).clamp(min=0)
    pixels, distances = _neighbours(source, 1)
    return pixels, 1 - distances


def _cubic(aligned: bool, at: Tensor, old: int, factor: float | None) -> Taps:
    (pixels, x), a = _neighbours(_source(at, old, factor, aligned), 2), -0.75
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return pixels, torch.where(x < 1, near, far)


def _neighbours(source: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """So many pixels on each side of each place, and how far from it they are."""
    pixels = source.floor() + torch.arange(1 - radius, 1 + radius, device=source.device)[:, None]
    return pixels.long(), (pixels - source).abs()


def _given_back(
    taps_of: Callable[..., Taps], grad: Tensor, shape: Sequence[int], factors: Sequence[Any]
) -> Tensor:
    total = widened(grad)
    for dim, factor in zip(range(2, grad.dim()), (*factors, None, None, None), strict=False):
        at = torch.arange(total.shape[dim], device=grad.device).to(total.dtype)
        sums = total.new_zeros(*total.shape[:dim], shape[dim], *total.shape[dim + 1 :])
        pixels, weights = taps_of(at, shape[dim], factor)
        if weights is not None:
            weights = weights.view(*weights.shape, *[1] * (grad.dim() - dim - 1))
            total = (total.unsqueeze(dim) * weights).flatten(dim, dim + 1)
        total = sums.index_add(dim, pixels.flatten().clamp(0, shape[dim] - 1), total)
    return total.to(grad.dtype)


def _nearest_backward(offset: float, grad: Tensor, new: Any, old: Any, *factors: Any) -> Tensor:
    return _given_back(functools.partial(_nearest, offset), grad, old, factors)


def _mixing_backward(
    taps_of: Callable[..., Taps], grad: Tensor, new: Any, old: Any, aligned: bool, *factors: Any
) -> Tensor:
    return _given_back(functools.partial(taps_of, aligned), grad, old, factors)


for _rank in (1, 2, 3):
    for _name, _offset in (("upsample_nearest", 0.0), ("_upsample_nearest_exact", 0.5)):
        _op = getattr(aten, f"{_name}{_rank}d_backward").default
        decomposes(_op)(functools.partial(_nearest_backward, _offset))
decomposes(
    aten.upsample_linear1d_backward.default,
    aten.upsample_bilinear2d_backward.default,
    aten.upsample_trilinear3d_backward.default,
)(functools.partial(_mixing_backward, _linear))
decomposes(aten.upsample_bicubic2d_backward.default)(functools.partial(_mixing_backward, _cubic))
