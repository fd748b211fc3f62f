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

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define("sparse_rows(Tensor ids, Tensor values, SymInt rows) -> Tensor")
#: Wraps some rows of a matrix. A trace sees none of them, since it can add two sparse tensors only
#: if it knows how many entries they have.
SPARSE_ROWS = torch.ops.torch_webgpu.sparse_rows.default
ASSEMBLE = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default


def _sparse_rows(ids: torch.Tensor, values: torch.Tensor, rows: int) -> Any:
    options = {"dtype": values.dtype, "layout": torch.sparse_coo, "device": values.device}
    return ASSEMBLE(1, 1, [rows, values.shape[1]], ids[None], values, **options)


def _traced_rows(ids: torch.Tensor, values: torch.Tensor, rows: int) -> Any:
    return _sparse_rows(ids.new_empty(0), values.new_empty(0, values.shape[1]), rows)


_library.impl("sparse_rows", _sparse_rows, "CompositeExplicitAutograd")
torch.library.register_fake(SPARSE_ROWS, _traced_rows, lib=_library)


def sparse_cpu_kernel(op: OpOverload, key: str) -> Callable[..., Any] | None:
    """If it has one. Safe for a device's tensors only if it touches no element."""
    if not (is_dispatched(op) and op.has_kernel_for_dispatch_key(_CPU_KEYS[key])):
        return None
    return functools.partial(op._handle.redispatch_boxed, DispatchKeySet(_CPU_KEYS[key]))
