"""Adam's default step in one pass over memory, where PyTorch's foreach ops take seven or eight.

The arithmetic and its roundings are theirs. Unlike in the fused op, every hyperparameter is a
number of the call, so that a scheduler may change it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch.layout import is_on_device
from .multi_tensor import multi_tensor

_NUMBERS = (
    "Scalar? penalty, Scalar decay, Scalar pace, Scalar beta2, Scalar pace2, Scalar root, "
    "Scalar eps, Scalar step"
)
_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define(
    f"adam(Tensor[] weights, Tensor[] gradients, Tensor[] means, Tensor[] squares, {_NUMBERS}) "
    "-> (Tensor[], Tensor[], Tensor[])"
)
_library.define(
    "adam_(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)[] means, Tensor(c!)[] squares, "
    f"{_NUMBERS}) -> ()"
)
#: With any of these, PyTorch's own step runs.
_OTHER_WAYS = ("amsgrad", "has_complex", "maximize", "capturable", "differentiable")


def _updated(
    weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, *numbers: Any
) -> tuple[Tensor, ...]:
    penalty, decay, pace, beta2, pace2, root, eps, step = numbers
    gradient = gradient if penalty is None else gradient.add(weight, alpha=penalty)
    mean = mean.lerp(gradient, pace)
    square = (square * beta2).addcmul(gradient, gradient, value=pace2)
    return (weight * decay).addcdiv(mean, square.sqrt() / root + eps, value=step), mean, square


def _functional(*args: Any) -> tuple[list[Tensor], ...]:
    rows = (_updated(*row, *args[4:]) for row in zip(*args[:4], strict=True))
    return tuple(map(list, zip(*rows, strict=True)))


def _one_by_one(*args: Any) -> None:
    for weight, gradient, mean, square in zip(*args[:4], strict=True):
        values = _updated(weight, gradient, mean, square, *args[4:])
        for target, value in zip((weight, mean, square), values, strict=True):
            target.copy_(value)


_library.impl("adam", _functional, "CompositeImplicitAutograd")
_in_place = torch.ops.torch_webgpu.adam_.default
_step = multi_tensor(_in_place, _in_place, _one_by_one)


def in_one_pass(original: Callable[..., None]) -> Callable[..., None]:
    """For the function behind `Adam` and `AdamW` with `foreach`."""

    @functools.wraps(original)
    def step(*lists: Sequence[Tensor], **options: Any) -> None:
        if torch.compiler.is_compiling() or not _suits(lists, options):
            return original(*lists, **options)
        *columns, _, counts = lists
        torch._foreach_add_(list(counts), torch.ones((), device="cpu"), alpha=1.0)
        by_count = defaultdict(list)
        for count, *row in zip(counts, *columns, strict=True):
            by_count[count.item()].append(row)
        for count, rows in by_count.items():
            weights, gradients, means, squares = map(list, zip(*rows, strict=True))
            _step(weights, gradients, means, squares, *_numbers(count, options))
            torch.autograd.graph.increment_version([*weights, *means, *squares])
        return None

    return step


def _suits(lists: Sequence[Sequence[Tensor]], options: dict[str, Any]) -> bool:
    if len(lists) != 6 or not lists[0] or any(map(options.get, _OTHER_WAYS)):
        return False
    *columns, _, counts = lists
    kinds = {type(each) for column in columns for each in column}
    return (
        not torch.is_grad_enabled()
        and not any(isinstance(each, Tensor) for each in options.values())
        and kinds <= {Tensor, torch.nn.Parameter}
        and all(map(is_on_device, columns[0]))
        and all(count.is_cpu for count in counts)
    )


def _numbers(count: float, options: dict[str, Any]) -> tuple[float | None, ...]:
    lr, beta1, beta2, eps, decay = (
        float(options[name]) for name in ("lr", "beta1", "beta2", "eps", "weight_decay")
    )
    shrinking = (
        (None, 1 - lr * decay) if options["decoupled_weight_decay"] else (decay or None, 1.0)
    )
    root, step = (1 - beta2**count) ** 0.5, -lr / (1 - beta1**count)
    return *shrinking, 1 - beta1, beta2, 1 - beta2, root, eps, step
