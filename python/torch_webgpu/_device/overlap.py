"""Refuses a write that overlaps what the op reads, wherever eager PyTorch does.

Like eager, this judges only dense tensors, and lets any other pass.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._compiler.ir import sizes
from .._runtime.allocation import memory_of
from .._torch.dispatch import names_of
from .._torch.private import OpOverload, address
from .calls import Call
from .schemas import functional_variant

#: These read other places than the one that they write, so not even the same view will do.
_GATHERING = """
    cat gather index index_select kthvalue linalg_cross masked_select nonzero stack take
"""
#: Likewise, but for the tensor that they update.
_SCATTERING = """
    index_add index_copy index_fill index_put index_reduce put scatter scatter_add scatter_reduce
"""
#: Beyond the ops that are tagged as pointwise, these take the same view but no shifted one.
_IN_STEP = """
    __lshift__ __rshift__ addr aminmax bernoulli copy cumprod cumsum elu floor_divide gelu
    hardshrink hardsigmoid hardswish hardtanh leaky_relu logcumsumexp masked_fill max min mish mode
    normal renorm softplus softshrink sort threshold topk
"""


@functools.cache
def _rule(op: OpOverload) -> Callable[[str], bool] | None:
    """Says whether the argument of that name may be the very view that is written."""
    functional_op = functional_variant(op)
    name = names_of(functional_op)[1]
    if name in _GATHERING.split():
        return lambda argument: False
    if name in _SCATTERING.split():
        return lambda argument: argument == "self"
    if name in _IN_STEP.split() or torch.Tag.pointwise in functional_op.tags:
        return lambda argument: True
    return None


def overlap_check(call: Call) -> Callable[[Sequence[Any]], None]:
    """The check of the leaves of any call like this one."""
    tensors = [(n, at) for n, (at, leaf) in enumerate(call.leaves()) if isinstance(leaf, Tensor)]
    written = [n for n, at in tensors if at.is_written]
    rule = _rule(call.op) if written else None
    # A `value` is one number, which eager reads before it writes.
    sources = [(n, at) for n, at in tensors if not at.is_written and at.name != "value"]
    read = [(n, rule(at.name)) for n, at in sources] if rule else []

    def check(leaves: Sequence[Any]) -> None:
        for number, may_be_same in read:
            for target in written:
                check_apart(leaves[target], leaves[number], may_be_same)

    return check


def check_outs_apart(op: OpOverload, one: Tensor, other: Tensor) -> None:
    try:
        check_apart(one, other, may_be_same=False)
    except RuntimeError as error:
        if op is torch.ops.aten.aminmax.out:  # Here alone eager raises this class.
            raise ValueError("The two `out` tensors overlap. Fix: pass separate ones.") from error
        raise


def check_apart(target: Tensor, source: Tensor, may_be_same: bool) -> None:
    if memory_of(target) != memory_of(source) or (may_be_same and target is source):
        return
    if not all(x.numel() and sizes.is_dense(x.shape, x.stride()) for x in (target, source)):
        return
    ours, theirs = ((address(x), address(x) + x.nbytes) for x in (target, source))
    if may_be_same and ours == theirs and target.stride() == source.stride():
        return
    if ours[0] < theirs[1] and theirs[0] < ours[1]:
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor "
            "refer to a single memory location. Fix: clone() the input first."
        )
