"""A sparse COO tensor is two dense ones, which PyTorch's own code can keep on any device."""

import functools
from collections.abc import Callable
from typing import Any

from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

SPARSE_KEY = "SparsePrivateUse1"


def sparse_cpu_kernel(op: OpOverload) -> Callable[..., Any]:
    """Safe for a device's tensors only if it touches no element."""
    return functools.partial(op._handle.redispatch_boxed, DispatchKeySet(DispatchKey.SparseCPU))
