"""Handwritten attention in terms of the fused op. AOTAutograd traces these functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ...ops.attention import MaskMode

#: A mask is added to the scores, or says which of them to fill, or which not to.
MaskKind = Literal["add", "hide", "keep"]

#: Adding a score to a float32 this low changes nothing.
ABSORBING = -1e30
#: From here on, a half type rounds a sum so coarsely that the weights show it.
_COARSE = 256.0
_FLOAT32 = torch.finfo(torch.float32)


@dataclass(frozen=True)
class Mask:
    """All of it has four dimensions, which broadcast to those of the scores."""

    bias: Tensor
    #: How the op applies `bias` to the scores.
    mask_mode: MaskMode
    #: The rows that are -inf throughout, whose weights the op's backward takes for zeros.
    undefined: Tensor | None = None
    #: Each row's largest bias, if every mask is added.
    row_max: Tensor | None = None


def combine_masks(
    masks: Sequence[tuple[MaskKind, Tensor]], dtype: torch.dtype | None, has_finite_fill: bool
) -> Mask:
    bias = masks[0][1].new_zeros((), dtype=dtype or torch.float32)
    fills = []
    for number, (kind, given) in enumerate(masks):
        mask = _in_four_dimensions(given.detach())
        if kind == "add":
            bias = bias + mask.to(bias.dtype) if number else mask.to(bias.dtype)
        else:
            fills.append(mask if kind == "hide" else ~mask)
            bias = torch.where(fills[-1], -math.inf, bias)
    if has_finite_fill:
        # A row that is filled throughout weighs all keys alike, and a small number keeps its total.
        is_uniform = fills[0].all(-1, keepdim=True)
        bias = torch.where(is_uniform, 1, torch.where(fills[0], ABSORBING, bias))
        return Mask(bias, MaskMode.FILLED)
    row_max = bias.amax(-1, keepdim=True).float()
    if bias.dtype != torch.float32:
        bias = _rounding_alike(bias, row_max)
    if not fills:
        return Mask(bias, MaskMode.ADDED, row_max == -math.inf, row_max)
    if len(fills) == len(masks):
        return Mask(bias, MaskMode.HIDDEN, row_max == -math.inf)
    is_hidden = functools.reduce(torch.logical_or, fills) & (bias == -math.inf)
    # Infinity spoils a row just as the mask's own NaN would.
    bias = torch.where(is_hidden, math.nan, torch.where(bias.isnan(), math.inf, bias))
    return Mask(bias, MaskMode.MIXED, row_max == -math.inf)


def _rounding_alike(bias: Tensor, row_max: Tensor) -> Tensor:
    """Shifts each row of large numbers to where float32 rounds as coarsely as the half type did.

    A softmax does not see the shift, but the scores are then absorbed as they were in eager.
    """
    ratio = torch.finfo(bias.dtype).eps / _FLOAT32.eps
    shifted = (bias - row_max) + (row_max * ratio).clamp(_FLOAT32.min, _FLOAT32.max)
    return torch.where((row_max.abs() >= _COARSE) & row_max.isfinite(), shifted, bias)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Mask | None,
    scale: float,
    factors: Sequence[tuple[Any, bool]],
    *,
    scores_dtype: torch.dtype,
    dtype: torch.dtype,
) -> Tensor:
    """`key` has a column for each key. The dtypes are those that the two matmuls ran in."""
    shape, common = query.shape, torch.promote_types(scores_dtype, dtype)
    query = query.to(scores_dtype).to(common)
    for factor, divides in factors:
        query = query / factor if divides else query * factor
    query = _in_four_dimensions(query.to(common))
    key, value = (
        each.to(common).expand(*query.shape[:2], -1, -1)
        for each in (key.mT.to(scores_dtype), value.to(dtype))
    )
    result = (
        _fused(query, key, value, None, scale)
        if mask is None
        else _masked(query, key, value, mask, scale)
    )
    # A copy, since the op saves its result for backward and the model may write to a matmul's.
    return result.reshape(shape).to(dtype).clone(memory_format=torch.contiguous_format)


def _masked(query: Tensor, key: Tensor, value: Tensor, mask: Mask, scale: float) -> Tensor:
    if mask.undefined is None:
        return _fused(query, key, value, mask, scale)

    # The NaN weights of an undefined row reach the gradient of all values. They reach those of the
    # queries and keys through a sum, but not through a fill.
    if mask.row_max is None and value.requires_grad:
        spoiled = mask.undefined.any(-2, keepdim=True)
        value = _scale_gradient(value, torch.where(spoiled, math.nan, 1.0))
    result = _fused(query, key, value, mask, scale)
    if mask.row_max is not None and result.requires_grad:
        # An absorbing bias also absorbs the log of a row's total, so the op's backward takes each
        # weight for one. Its gradients are linear in both the weights and the row's own gradient.
        bias = mask.bias
        ties = (bias == bias.amax(-1, keepdim=True)).float().mean(-1, keepdim=True) * key.shape[2]
        factor = torch.where(mask.row_max < 0, 1 / ties, 1.0)
        result = _scale_gradient(result, torch.where(mask.undefined, math.nan, factor))
    return result


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Mask | None, scale: float) -> Tensor:
    bias = None if mask is None else mask.bias.expand(*query.shape[:3], key.shape[2])
    mask_mode = float(MaskMode.ADDED if mask is None else mask.mask_mode)
    op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    result: Tensor = op(query, key, value, mask_mode, attn_mask=bias, scale=scale)[0]
    return result


def _in_four_dimensions(tensor: Tensor) -> Tensor:
    return tensor[(None,) * (4 - tensor.dim())]


class _ScaleGradient(torch.autograd.Function):
    """The identity, whose gradient is multiplied by a factor."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, factor: Tensor) -> Tensor:
        context.save_for_backward(factor)
        return tensor.view_as(tensor)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (gradient * context.saved_tensors[0]).to(gradient.dtype), None


_scale_gradient = _ScaleGradient.apply
