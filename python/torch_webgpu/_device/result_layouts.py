"""The ops whose results PyTorch traces with other strides than the CPU's kernels give.

A `view` that works on the CPU must work on the device, and a channels-last model must stay so.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch.dispatch import names_of
from .._torch.layout import suggested_format
from .calls import Call

#: From the traced result and the op's tensors to a tensor with the right strides.
Rule = Callable[..., Tensor]


def _contiguous(result: Tensor, *operands: Tensor) -> Tensor:
    return torch.empty_like(result, memory_format=torch.contiguous_format)


def _elementwise(result: Tensor, *operands: Tensor) -> Tensor:
    """Each operand has a say in turn. The trace of a comparison has that right."""
    return torch.empty_like(operands[0] != operands[-1], dtype=result.dtype)


def _in_format_of(place: int) -> Rule:
    return lambda result, *operands: torch.empty_like(
        result, memory_format=suggested_format(operands[place])
    )


_NAMES: dict[Rule, str] = {
    _contiguous: """
        _log_softmax_backward_data _upsample_nearest_exact1d glu_backward huber_loss_backward
        log_sigmoid_forward mse_loss_backward nll_loss2d_forward nonzero_static normal
        smooth_l1_loss_backward upsample_nearest1d
        """,
    _elementwise: """
        copysign floor_divide hardswish_backward hardtanh_backward heaviside logaddexp logaddexp2
        logical_and logical_or logical_xor logit_backward softshrink_backward special_xlog1py xlogy
        """,
    _in_format_of(0): """
        _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
        _native_batch_norm_legit_functional _native_batch_norm_legit_no_training channel_shuffle
        max_unpool2d pixel_shuffle pixel_unshuffle reflection_pad3d replication_pad3d
        """,
    _in_format_of(1): """
        native_batch_norm_backward reflection_pad2d_backward reflection_pad3d_backward
        replication_pad2d_backward replication_pad3d_backward
        """,
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
_RULES_OF_OVERLOADS: dict[Any, Rule] = {
    torch.ops.aten.div.Tensor_mode: _elementwise,
    torch.ops.aten.pow.Scalar: _contiguous,
    torch.ops.aten.ldexp.Tensor: lambda result, x, n: _elementwise(result, x, n.contiguous()),
}


def laid_out(call: Call, results: list[Any]) -> list[Any]:
    """Stand-ins for the traced results of a functional call, with the CPU's strides."""
    rule = _RULES_OF_OVERLOADS.get(call.op) or _RULES.get(names_of(call.op)[1])
    operands = [leaf for _, leaf in call.leaves() if isinstance(leaf, Tensor)]
    if rule is None or not operands or results[0] is None:
        return results
    return [rule(results[0], *operands), *results[1:]]
