"""The product of a sparse matrix and a dense one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._torch.sparse import indices_of, values_of
from ..calls import Call
from ..fallback import refuse
from ..library import aten
from .arithmetic import register
from .structure import check_on_device

#: The terms of a product are stored before they are summed, at most so many at a time.
_MOST_TERMS = 1 << 24


def addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if left.is_sparse == right.is_sparse:
        return refuse(Call(aten.addmm.default, (bias, left, right), {"beta": beta, "alpha": alpha}))
    check_on_device(aten.addmm.default, self=bias, mat1=left, mat2=right)
    sparse = left if left.is_sparse else right
    if (left.dim(), right.dim(), sparse.sparse_dim()) != (2, 2, 2) or len(right) != left.shape[1]:
        raise RuntimeError(
            f"Tensors of shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied. "
            "Fix: pass matrices whose inner sizes agree, with no dense dimension in the sparse one."
        )
    if not bias.dtype == left.dtype == right.dtype:
        raise RuntimeError(
            f"addmm got tensors of {bias.dtype}, {left.dtype} and {right.dtype}. "
            "Fix: convert them to one dtype."
        )
    rows, columns = indices_of(sparse)
    if left.is_sparse:
        product = _product(rows, columns, values_of(left), len(left), right)
    else:
        product = _product(columns, rows, values_of(right), right.shape[1], left.T).T
    product = product if alpha == 1 else product * alpha
    if beta != 0:
        product = product.add(bias.to_dense().expand_as(product), alpha=beta)
    return product.to(left.dtype).contiguous()


def _product(rows: Tensor, columns: Tensor, values: Tensor, height: int, dense: Tensor) -> Tensor:
    if values.is_floating_point():
        values = values.to(torch.promote_types(values.dtype, torch.float32))
    total = values.new_zeros(height, dense.shape[1])
    step = max(_MOST_TERMS // max(dense.shape[1], 1), 1)
    for part in (slice(start, start + step) for start in range(0, len(values), step)):
        total.index_add_(0, rows[part], values[part, None] * dense.index_select(0, columns[part]))
    return total


register(addmm, (aten.addmm.default, aten.addmm_.default, aten.addmm.out))
