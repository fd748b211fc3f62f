"""The ops that optimizers, gradient clipping and `GradScaler` apply to all weights at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._compiler.api import has_rule
from .._torch.dispatch import arguments_of, aten_ops, cpu_kernel, names_of, runs_on_any_device
from .._torch.layout import DEVICE_TYPE
from .._torch.private import OpOverload
from .calls import overloads_of, types_of
from .eager import Kernel, kernel
from .library import aten, implements
from .multi_tensor import multi_tensor
from .schemas import functional_variant


def _foreach(op: OpOverload, row_op: OpOverload) -> Kernel:
    # PyTorch's way for any device calls the plain op for each tensor.
    run = multi_tensor(op, row_op, cpu_kernel(op))
    if not arguments_of(op)[0].is_written:
        return run

    def run_in_place(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> None:
        run(tensors, *args, **kwargs)
        # For these ops PyTorch leaves that to the kernel.
        torch.autograd.graph.increment_version(tensors)

    return run_in_place


def _row_op(op: OpOverload) -> OpOverload | None:
    """The overload that takes one number in place of a list of them."""
    own = arguments_of(op)
    # A tensor of factors holds one for each row.
    if any(each.is_out or (each.name, each.type) == ("scalars", "Tensor") for each in own):
        return None
    wanted = ["number" if kind == "number[]" else kind for kind in types_of(own)]
    found = (each for each in overloads_of(*names_of(op)) if types_of(arguments_of(each)) == wanted)
    return next(found, None)


for _op in aten_ops():
    if names_of(_op)[1].startswith("_foreach_") and runs_on_any_device(_op):
        _single = _row_op(_op)
        if _single is not None and has_rule(functional_variant(_single)):
            implements(_op)(_foreach(_op, _single))


def _fused_step(op: OpOverload) -> Kernel:
    """The learning rate becomes a tensor, so that one program serves them all."""

    def one_by_one(*lists: Sequence[Tensor], **options: Any) -> None:
        for number in range(len(lists[0])):
            kernel(op)(*(each[number : number + 1] for each in lists), **options)

    run = multi_tensor(op, op, one_by_one)

    def step(*lists: Sequence[Tensor], lr: Any, **options: Any) -> None:
        if not isinstance(lr, Tensor):
            is_wide = any(weight.dtype == torch.float64 for weight in lists[0])
            lr = torch.full(
                (), lr, dtype=torch.float64 if is_wide else torch.float32, device=DEVICE_TYPE
            )
        # `GradScaler` may give its numbers a dimension, which a tensor for all rows must not have.
        for name in options.keys() & {"grad_scale", "found_inf"}:
            options[name] = None if options[name] is None else options[name].reshape(())
        run(*lists, lr=lr, **options)

    return step


for _packet in (aten._fused_adagrad_, aten._fused_adam_, aten._fused_adamw_, aten._fused_sgd_):
    implements(_packet.default, _packet.tensor_lr)(_fused_step(_packet.tensor_lr))


@implements(aten._amp_foreach_non_finite_check_and_unscale_.default)
def unscale_(gradients: Sequence[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    if gradients := [each for each in gradients if each.numel()]:
        largest = torch.stack(aten._foreach_norm(gradients, torch.inf))
        found.masked_fill_(~largest.isfinite().all(), 1)
        aten._foreach_mul_(gradients, inverse_scale.reshape(()))
