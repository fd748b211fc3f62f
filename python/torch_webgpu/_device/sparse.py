"""Sparse COO tensors can be held, moved and taken apart. Other ops need the CPU fallback."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._torch.private import OpOverload
from .._torch.sparse import SPARSE_KEY, sparse_cpu_kernel
from .calls import Call
from .fallback import refuse
from .library import aten, implements

_assemble = aten._sparse_coo_tensor_with_dims_and_tensors.default

for _op in (
    _assemble,
    aten._coalesced_.default,
    aten._indices.default,
    aten._nnz.default,
    aten._sparse_coo_tensor_with_dims.default,
    aten._values.default,
    aten.copy_.default,
    aten.copy_sparse_to_sparse_.default,
    aten.dense_dim.default,
    aten.empty.memory_format,
    aten.indices.default,
    aten.is_coalesced.default,
    aten.sparse_dim.default,
    aten.sparse_resize_and_clear_.default,
    aten.values.default,
):
    implements(_op, keys=(SPARSE_KEY,))(sparse_cpu_kernel(_op))


@implements(aten._to_copy.default, aten.clone.default, keys=(SPARSE_KEY,))
def to_copy(
    x: Tensor, *, dtype: torch.dtype | None = None, device: torch.device | None = None, **_: Any
) -> Any:
    indices = aten._indices.default(x).to(device=device, copy=True)
    values = aten._values.default(x).to(device=device, dtype=dtype, copy=True)
    options = {"dtype": values.dtype, "layout": x.layout, "device": values.device}
    dims = (x.sparse_dim(), x.dense_dim(), x.size())
    return _assemble(*dims, indices, values, is_coalesced=x.is_coalesced(), **options)


def refusing(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return refuse(Call(op, args, kwargs))
