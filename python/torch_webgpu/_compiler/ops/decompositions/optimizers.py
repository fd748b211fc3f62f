"""The fused steps of SGD and Adagrad. Each becomes plain ops, which then fuse."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes, widened


def _gradients(
    weight: Tensor, stored: Tensor, *, weight_decay: float, maximize: bool, **options: Any
) -> tuple[Tensor, Tensor]:
    """The gradient that is stored back, which is only unscaled, and the one to descend."""
    if (scale := options.get("grad_scale")) is not None:
        stored = stored / scale.reshape(())
    gradient = -stored if maximize else stored
    return stored, gradient + weight_decay * weight if weight_decay else gradient


def _unless_overflowed(
    after: Sequence[Tensor], before: Sequence[Tensor], found_inf: Tensor | None
) -> list[Tensor]:
    pairs = [(new.to(old.dtype), old) for new, old in zip(after, before, strict=True)]
    if found_inf is None:
        return [new for new, _ in pairs]
    return [torch.where(found_inf.reshape(()) == 1, old, new) for new, old in pairs]


@decomposes(aten._fused_sgd.tensor_lr)
def sgd(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    velocities: Sequence[Tensor],
    *,
    lr: Tensor,
    momentum: float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    found_inf: Tensor | None = None,
    **options: Any,
) -> tuple[list[Tensor], ...]:
    def step(*before: Tensor) -> list[Tensor]:
        weight, stored, velocity = map(widened, before)
        stored, gradient = _gradients(weight, stored, **options)
        if velocities:
            damped = momentum * velocity + (1 - dampening) * gradient
            velocity = gradient if is_first_step else damped
            gradient = gradient + momentum * velocity if nesterov else velocity
        after = (weight - lr.reshape(()) * gradient, stored, velocity)
        return _unless_overflowed(after, before, found_inf)

    rows = map(step, weights, gradients, velocities or gradients)
    *columns, new_velocities = map(list, zip(*rows, strict=True))
    return *columns, new_velocities if velocities else []


@decomposes(aten._fused_adagrad.tensor_lr)
def adagrad(
    *lists: Sequence[Tensor],
    lr: Tensor,
    lr_decay: float,
    eps: float,
    found_inf: Tensor | None = None,
    **options: Any,
) -> tuple[list[Tensor], ...]:
    def step(*state: Tensor) -> list[Tensor]:
        *before, count = state
        weight, stored, total = map(widened, before)
        stored, gradient = _gradients(weight, stored, **options)
        total = total + gradient * gradient
        rate = lr.reshape(()) / (1 + (count - 1) * lr_decay)
        after = (weight - rate * gradient / (total.sqrt() + eps), stored, total)
        return _unless_overflowed(after, before, found_inf)

    return tuple(map(list, zip(*map(step, *lists), strict=True)))
