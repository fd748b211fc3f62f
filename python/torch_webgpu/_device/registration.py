"""Tells PyTorch's dispatcher what runs each op on the device."""

from typing import Any

import torch
from torch.library import Library

from .._torch_private import OpOverload
from .._torch_private import dispatch as private
from .._torch_private.patching import keep_for_good
from ..compiler import ops
from ..compiler.decompositions import decompositions
from . import autocast, composites, pinning, storage, transfers
from .eager import kernel
from .fallback import unsupported
from .library import KERNELS, aten

__all__ = ["autocast", "composites", "pinning", "register_kernels", "storage", "transfers"]

#: These are views though their schemas do not say so, or see the storage round their argument.
_VIEWS = (
    aten._unsafe_view,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
)


def register_kernels() -> None:
    own, others = Library("aten", "IMPL"), Library("_", "IMPL")
    keep_for_good(own)
    keep_for_good(others)
    for (op, key), function in KERNELS.items():
        private.hide_from_dynamo(function)
        own.impl(op, function, key)
    for op in private.aten_ops():
        if (op, private.BACKEND_KEY) not in KERNELS and _is_traced(op):
            own.impl(op, kernel(op), private.BACKEND_KEY)
    private.hide_from_dynamo(_any_other)
    others.fallback(_any_other, private.BACKEND_KEY)
    others.fallback(torch.library.fallthrough_kernel, private.AUTOCAST_KEY)


def _is_traced(op: OpOverload) -> bool:
    """Whether it becomes a program of its own. If not, PyTorch has a way that works anywhere."""
    if op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _VIEWS:
        return False
    if not private.runs_on_any_device(op):
        return True
    # One program for a whole list would serve no other list.
    if private.names_of(op)[1].startswith("_foreach"):
        return False
    # PyTorch's way would write to a temporary, and copy that.
    if op in (aten.mul_.Scalar, aten.div_.Scalar, aten.add_.Scalar, aten.sub_.Scalar):
        return True
    if any(each.name == "device" or each.is_written for each in private.arguments_of(op)):
        return op is aten.index_put_.default or op.overloadpacket is aten.arange
    return ops.find(op) is not None or op in decompositions()


def _any_other(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if op.is_view or torch.Tag.inplace_view in op.tags:
        raise unsupported(op)
    return kernel(op)(*args, **kwargs)
