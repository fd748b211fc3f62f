"""A sparse tensor is two or three dense ones, which PyTorch's own code can keep on any device."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

from .dispatch import is_dispatched

SPARSE_KEY, COMPRESSED_KEY = "SparsePrivateUse1", "SparseCsrPrivateUse1"
_CPU_KEYS = {SPARSE_KEY: DispatchKey.SparseCPU, COMPRESSED_KEY: DispatchKey.SparseCsrCPU}

#: Unlike the public methods, these also take a tensor that is not coalesced.
indices_of: Callable[[torch.Tensor], torch.Tensor] = torch.ops.aten._indices.default
values_of: Callable[[torch.Tensor], torch.Tensor] = torch.ops.aten._values.default


def sparse_cpu_kernel(op: OpOverload, key: str) -> Callable[..., Any] | None:
    """If it has one. Safe for a device's tensors only if it touches no element."""
    if not (is_dispatched(op) and op.has_kernel_for_dispatch_key(_CPU_KEYS[key])):
        return None
    return functools.partial(op._handle.redispatch_boxed, DispatchKeySet(_CPU_KEYS[key]))
