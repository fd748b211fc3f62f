"""Adam's default step in one pass over memory, where PyTorch's foreach ops take seven or eight.

The arithmetic and its roundings are theirs. Unlike in the fused op, every hyperparameter is a
number of the call, so that a scheduler may change it.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._torch.layout import is_on_device
from .multi_tensor import multi_tensor


class _Numbers(NamedTuple):
    """The hyperparameters of one step, as the ops take them after their tensors."""

    #: Adam's weight decay, which is added to the gradient.
    l2_penalty: float | None
    #: AdamW's weight decay, as a factor of the weight.
    shrinkage: float
    one_minus_beta1: float
    beta2: float
    one_minus_beta2: float
    bias_correction2_sqrt: float
    eps: float
    #: Negative, and with the first bias correction.
    step_size: float

    @classmethod
    def of_step(cls, count: float, options: dict[str, Any]) -> _Numbers:
        lr, beta1, beta2, eps, decay = (
            float(options[name]) for name in ("lr", "beta1", "beta2", "eps", "weight_decay")
        )
        is_decoupled = options["decoupled_weight_decay"]
        return cls(
            l2_penalty=None if is_decoupled or not decay else decay,
            shrinkage=1 - lr * decay if is_decoupled else 1.0,
            one_minus_beta1=1 - beta1,
            beta2=beta2,
            one_minus_beta2=1 - beta2,
            bias_correction2_sqrt=(1 - beta2**count) ** 0.5,
            eps=eps,
            step_size=-lr / (1 - beta1**count),
        )


_NUMBERS = "Scalar? " + ", Scalar ".join(_Numbers._fields)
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
    numbers: _Numbers, weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor
) -> tuple[Tensor, ...]:
    if numbers.l2_penalty is not None:
        gradient = gradient.add(weight, alpha=numbers.l2_penalty)
    mean = mean.lerp(gradient, numbers.one_minus_beta1)
    square = (square * numbers.beta2).addcmul(gradient, gradient, value=numbers.one_minus_beta2)
    weight = weight * numbers.shrinkage
    denominator = square.sqrt() / numbers.bias_correction2_sqrt + numbers.eps
    return weight.addcdiv(mean, denominator, value=numbers.step_size), mean, square


def _functional(*args: Any) -> tuple[list[Tensor], ...]:
    rows = (_updated(_Numbers(*args[4:]), *row) for row in zip(*args[:4], strict=True))
    return tuple(map(list, zip(*rows, strict=True)))


def _one_by_one(*args: Any) -> None:
    for weight, gradient, mean, square in zip(*args[:4], strict=True):
        values = _updated(_Numbers(*args[4:]), weight, gradient, mean, square)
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
            _step(weights, gradients, means, squares, *_Numbers.of_step(count, options))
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
