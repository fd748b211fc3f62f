"""Rounding to the levels of a quantized dtype and back, as quantization-aware training does."""

from typing import Any

import torch
from torch import Tensor

from ...._torch.private import check_value
from .registry import aten, decomposes, widened


def _levels(x: Tensor, scale: Tensor, zero: Tensor | int) -> Tensor:
    """Eager multiplies by the reciprocal, which decides the ties."""
    return (widened(x) * scale.reciprocal()).round() + zero


def _quantized(
    x: Tensor, levels: Tensor, scale: Tensor, zero: Any, low: int, high: int
) -> tuple[Tensor, Tensor]:
    """The values, and where they were not clamped."""
    if low > high:
        raise RuntimeError("quant_min is above quant_max. Fix: swap the two.")
    clamped = torch.where(levels > low, levels, low).clamp(max=high)
    return ((clamped - zero) * scale).to(x.dtype), (levels >= low) & (levels <= high)


def _check_zero(zero: Tensor, low: int, high: int) -> None:
    is_level = ((zero >= low) & (zero <= high)).all()
    check_value(is_level, "zero_point must be between quant_min and quant_max", "clamp it")


@decomposes(aten.fake_quantize_per_tensor_affine_cachemask.default)
def per_tensor(x: Tensor, scale: float, zero: int, low: int, high: int) -> tuple[Tensor, Tensor]:
    if low <= high and not low <= zero <= high:
        raise RuntimeError("zero_point must be between quant_min and quant_max. Fix: clamp it.")
    step = x.new_full((), scale, dtype=torch.float32)
    return _quantized(x, _levels(x, step, zero), step, zero, low, high)


@decomposes(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def per_tensor_if_enabled(
    x: Tensor, scale: Tensor, zero: Tensor, is_enabled: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    scale, zero = scale.reshape(()).float(), zero.reshape(()).int()
    return _if_enabled(
        x, is_enabled, *_quantized(x, _levels(x, scale, zero), scale, zero, low, high)
    )


def _if_enabled(
    x: Tensor, is_enabled: Tensor, values: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    is_off = is_enabled.reshape(()) == 0
    return torch.where(is_off, x, values), mask | is_off


def _by_channel(x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    if any(each.shape != (x.shape[axis],) for each in vectors):
        raise RuntimeError(
            f"The scale and the zero point must be vectors of {x.shape[axis]} channels. "
            "Fix: give them one element for each channel along `axis`."
        )
    return [each.reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim())) for each in vectors]


@decomposes(aten.fake_quantize_per_channel_affine_cachemask.default)
def per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    scale, zero = _by_channel(x, axis, scale.float(), zero)
    if zero.is_floating_point():
        levels = (widened(x) * (1 / scale) + zero).round()
    else:
        _check_zero(zero, low, high)
        levels = _levels(x, scale, zero)
    return _quantized(x, levels, scale, zero, low, high)


@decomposes(
    aten.fake_quantize_per_tensor_affine_cachemask_backward.default,
    aten.fake_quantize_per_channel_affine_cachemask_backward.default,
)
def straight_through(grad: Tensor, mask: Tensor) -> Tensor:
    return grad * mask


def _learnt(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> Tensor:
    zero = zero.round().clamp(low, high)
    return _quantized(x, _levels(x, scale, zero), scale, zero, low, high)[0]


def _learnt_gradients(
    grad: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of learned step size quantization. The last two are not summed yet."""
    zero = zero.round().clamp(low, high)
    levels = _levels(x, scale, zero)
    steps, is_inside = levels.clamp(low, high) - zero, (levels >= low) & (levels <= high)
    by_scale = torch.where(is_inside, (steps * scale - x) * (1 / scale), steps)
    by_zero = torch.where(is_inside, 0, -scale)
    return grad * is_inside, grad * by_scale * factor, grad * by_zero * factor


@decomposes(aten._fake_quantize_learnable_per_tensor_affine.default)
def learnable_per_tensor(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float = 1.0
) -> Tensor:
    return _learnt(x, scale[0].float(), zero[0].float(), low, high)


@decomposes(aten._fake_quantize_learnable_per_tensor_affine_backward.default)
def learnable_per_tensor_backward(
    grad: Tensor, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, factor: float = 1.0
) -> tuple[Tensor, ...]:
    by_x, *others = _learnt_gradients(grad, x, scale[0], zero[0], low, high, factor)
    return by_x, *(each.sum()[None] for each in others)


@decomposes(aten._fake_quantize_learnable_per_channel_affine.default)
def learnable_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, factor: float = 1.0
) -> Tensor:
    scale, zero = _by_channel(x, axis, scale.float(), zero.float())
    return _learnt(x, scale, zero, low, high)


@decomposes(aten._fake_quantize_learnable_per_channel_affine_backward.default)
def learnable_per_channel_backward(
    grad: Tensor,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    axis: int,
    low: int,
    high: int,
    factor: float = 1.0,
) -> tuple[Tensor, ...]:
    scale, zero = _by_channel(x, axis, scale, zero)
    by_x, *others = _learnt_gradients(grad, x, scale, zero, low, high, factor)
    return by_x, *(each.sum_to_size(scale.shape).flatten() for each in others)


#: Eager raises any smaller scale to this.
_LEAST_SCALE = 6.1e-5


def _parameters(
    least: Tensor, most: Tensor, low: int, high: int, is_symmetric: bool
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point whose levels cover a range, and zero."""
    is_centred, half = (least < 0) & (most > 0) & is_symmetric, (high - low) // 2
    least = least.clamp(max=0)
    plain = (most.clamp(min=0) - least) / (high - low)
    centred = torch.maximum(-least / (half + 1), most / half) * ((2 * half + 1) / (high - low))
    scale = torch.where(is_centred, centred, plain)
    scale = torch.where((1 / scale).isinf(), 0.1, scale)
    zero = torch.where(is_centred, (low + high) / 2, low - least / scale)
    return scale.clamp(min=_LEAST_SCALE), zero.clamp(low, high).round().int()


@decomposes(aten._fused_moving_avg_obs_fq_helper_functional.default)
def observed(
    x: Tensor,
    observes: Tensor,
    quantizes: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    axis: int,
    is_per_channel: bool = False,
    is_symmetric: bool = False,
) -> Any:
    """Updates the moving averages of the extremes, and quantizes to the range between them."""
    rows = widened(x).movedim(axis, 0)[..., None].flatten(1) if is_per_channel else x.reshape(1, -1)
    if least.numel() != rows.shape[0]:
        return NotImplemented  # Eager would resize the observer's buffers.

    def averaged(old: Tensor, seen: Tensor) -> Tensor:
        seen = seen.reshape(old.shape)
        new = torch.where(old.isinf(), seen, old + rate * (seen - old))
        return torch.where(observes.reshape(()) == 0, old, new)

    least, most = averaged(least, rows.amin(1)), averaged(most, rows.amax(1))
    found = _parameters(least.flatten(), most.flatten(), low, high, is_symmetric)
    scale, zero = (
        torch.where(quantizes.reshape(()) == 0, old, new.reshape(old.shape).to(old.dtype))
        for old, new in zip((scale, zero), found, strict=True)
    )
    step, shift = _by_channel(x, axis, *found) if is_per_channel else (e[0] for e in found)
    results = _quantized(x, _levels(x, step, shift), step, shift, low, high)
    return *_if_enabled(x, quantizes, *results), least, most, scale, zero
