"""Tells PyTorch's dispatcher what runs each op on the device."""

from typing import Any

import torch
from torch.library import Library

from .._compiler.api import has_rule
from .._torch import dispatch as private
from .._torch.private import OpOverload
from .._torch.sparse import SPARSE_KEY
from . import (
    autocast,
    composites,
    concatenation,
    optimizers,
    pinning,
    random_ops,
    sparse,
    storage,
    transfers,
)
from .eager import kernel
from .fallback import unsupported
from .interpreter_exit import replace_at_exit
from .library import KERNELS, aten

__all__ = [
    "autocast",
    "composites",
    "concatenation",
    "optimizers",
    "pinning",
    "random_ops",
    "register_kernels",
    "storage",
    "transfers",
]

#: These are views though their schemas do not say so, or see the storage round their argument.
_VIEWS = (
    aten._unsafe_view,
    aten.as_strided_copy,
    aten.as_strided_scatter,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
)


#: A registration lasts as long as its library.
_libraries: list[Library] = []


def register_kernels() -> None:
    backend = private.BACKEND_KEY
    kernels = {(op, backend): kernel(op) for op in private.aten_ops() if _is_traced(op)} | KERNELS
    replace_at_exit([op for op, key in kernels if key == backend])
    own, others = Library("aten", "IMPL"), Library("_", "IMPL")
    _libraries.extend((own, others))
    for (op, key), function in kernels.items():
        own.impl(op, private.hide_from_dynamo(function), key)
    private.hide_from_dynamo(_any_other)
    others.fallback(_any_other, private.BACKEND_KEY)
    others.fallback(private.hide_from_dynamo(sparse.refusing), SPARSE_KEY)
    others.fallback(torch.library.fallthrough_kernel, private.AUTOCAST_KEY)


def _is_traced(op: OpOverload) -> bool:
    """Whether it becomes a program of its own. If not, PyTorch has a way that works anywhere."""
    if op.is_view or torch.Tag.inplace_view in op.tags or op.overloadpacket in _VIEWS:
        return False
    if not private.runs_on_any_device(op):
        return True
    # One program for a whole list would serve no other list.
    takes_list = any(each.type == "Tensor[]" for each in private.arguments_of(op))
    if takes_list or private.returns_list(op):
        return False
    # PyTorch traces it in bfloat16 only.
    if op is aten._grouped_mm.default:
        return False
    # PyTorch's way would write to a temporary, and copy that.
    if op in (aten.mul_.Scalar, aten.div_.Scalar, aten.add_.Scalar, aten.sub_.Scalar):
        return True
    if any(each.name == "device" or each.is_written for each in private.arguments_of(op)):
        return op is aten.index_put_.default or op.overloadpacket in (
            aten.arange,
            aten.kaiser_window,
        )
    return has_rule(op)


def _any_other(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    if op.is_view or torch.Tag.inplace_view in op.tags:
        raise unsupported(op, has_fallback=False)
    return kernel(op)(*args, **kwargs)
