"""The ops over lists of tensors that optimizers use. Each becomes plain ops, which then fuse."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes, widened

_ELEMENTWISE = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub
    tan tanh trunc
"""


def _with_factor(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, first, second, value=1: op(x, first, second, value=value)


def _with_tensor_factors(op: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    def rule(xs: Any, firsts: Any, seconds: Any, factors: Tensor) -> list[Tensor]:
        parts = zip(xs, firsts, seconds, factors.unbind(), strict=True)
        return [x + factor * op(first, second) for x, first, second, factor in parts]

    return rule


def _each(function: Callable[..., Tensor]) -> Callable[..., list[Tensor]]:
    """An argument that is no list goes to every call."""

    def rule(*args: Any, **kwargs: Any) -> list[Tensor]:
        count = next(len(each) for each in args if isinstance(each, Sequence))
        columns = (each if isinstance(each, Sequence) else [each] * count for each in args)
        return [function(*row, **kwargs) for row in zip(*columns, strict=True)]

    return rule


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _ELEMENTWISE.split()},
    "addcdiv": _with_factor(torch.addcdiv),
    "addcmul": _with_factor(torch.addcmul),
    "copy": aten.copy,
    "max": torch.max,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}
for _name, _function in _FUNCTIONS.items():
    _packet = getattr(aten, f"_foreach_{_name}")
    _overloads = (getattr(_packet, each) for each in _packet.overloads() if "out" not in each)
    decomposes(*_overloads)(_each(_function))
decomposes(aten._foreach_addcmul.Tensor)(_with_tensor_factors(torch.mul))
decomposes(aten._foreach_addcdiv.Tensor)(_with_tensor_factors(torch.div))


def _adam(is_decoupled: bool) -> Callable[..., tuple[list[Tensor], ...]]:
    def step(
        state: Sequence[Any],
        *,
        lr: Tensor,
        beta1: float,
        beta2: float,
        weight_decay: float,
        eps: float,
        amsgrad: bool,
        maximize: bool,
        grad_scale: Tensor | None = None,
        found_inf: Tensor | None = None,
    ) -> list[Tensor]:
        *before, count = state
        weight, stored, mean, square, peak = map(widened, before)
        if grad_scale is not None:
            stored = stored / grad_scale.reshape(())
        gradient = -stored if maximize else stored
        if is_decoupled:
            weight = weight - lr * weight_decay * weight
        elif weight_decay:
            gradient = gradient + weight_decay * weight
        mean = beta1 * mean + (1 - beta1) * gradient
        square = beta2 * square + (1 - beta2) * gradient * gradient
        peak = torch.maximum(peak, square) if amsgrad else square
        spread = peak.sqrt() / _bias(beta2, count).sqrt() + eps
        weight = weight - lr / _bias(beta1, count) * mean / spread
        after = zip((weight, stored, mean, square, peak), before, strict=True)
        if found_inf is None:
            return [new.to(old.dtype) for new, old in after]
        return [
            torch.where(found_inf.reshape(()) == 1, old, new.to(old.dtype)) for new, old in after
        ]

    def rule(*lists: Sequence[Tensor], **options: Any) -> tuple[list[Tensor], ...]:
        *first, peaks, counts = lists
        rows = zip(*first, peaks or first[-1], counts, strict=True)
        *columns, new_peaks = map(list, zip(*(step(row, **options) for row in rows), strict=True))
        return *columns, new_peaks if peaks else []

    return rule


def _bias(beta: float, count: Tensor) -> Tensor:
    """`1 - beta ** count`, without the cancellation that float32 would suffer near one."""
    return -torch.expm1(count * math.log(beta)) if beta else torch.ones_like(count)


decomposes(aten._fused_adam.tensor_lr)(_adam(is_decoupled=False))
decomposes(aten._fused_adamw.tensor_lr)(_adam(is_decoupled=True))
