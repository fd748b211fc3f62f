"""CSR and CSC matrices, which are multiplied and converted by way of COO."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._torch.dispatch import BACKEND_KEY
from ..._torch.private import OpOverload
from ..._torch.sparse import COMPRESSED_KEY, SPARSE_KEY, indices_of, values_of
from ..calls import Call
from ..fallback import refuse, unsupported
from ..library import aten, implements
from .structure import assembled, borrow

borrow(
    "_nnz ccol_indices clone col_indices copy_ crow_indices dense_dim empty_like row_indices "
    "sparse_dim values",
    COMPRESSED_KEY,
)


def _is_plain(x: Tensor) -> bool:
    """Whether it has neither batches nor blocks."""
    return x.layout in (torch.sparse_csr, torch.sparse_csc) and x.dim() - x.dense_dim() == 2


def _as_coo(x: Tensor) -> Tensor:
    by_rows = x.layout == torch.sparse_csr
    starts = x.crow_indices() if by_rows else x.ccol_indices()
    inner = (x.col_indices() if by_rows else x.row_indices()).long()
    outer = torch.searchsorted(starts[1:], torch.arange(len(inner), device=x.device), right=True)
    indices = torch.stack([outer, inner] if by_rows else [inner, outer])
    return assembled(indices, x.values().clone(), x.shape, is_coalesced=by_rows)


def _by_way_of_coo(op: OpOverload, then: Callable[..., Any]) -> Callable[..., Any]:
    def is_compressed(x: Any) -> bool:
        return isinstance(x, Tensor) and x.layout != torch.strided and not x.is_sparse

    def run(*args: Any, **options: Any) -> Any:
        found = list(filter(is_compressed, args))
        if len(found) != 1 or not _is_plain(found[0]) or options.get("layout") not in _COO:
            return refuse(Call(op, args, options))
        return then(*(_as_coo(x) if x is found[0] else x for x in args), **options)

    return run


_COO = (None, torch.sparse_coo)
_ON_COO: dict[OpOverload, Callable[..., Any]] = {
    aten._to_dense.default: aten._to_dense.default,
    aten._to_sparse.default: lambda x, **_: x.coalesce(),
    aten.addmm.default: aten.addmm.default,
    aten.mm.default: aten.mm.default,
    aten.mv.default: aten.mv.default,
    aten.sum.default: aten.sum.default,
}
for _op, _then in _ON_COO.items():
    implements(_op, keys=(COMPRESSED_KEY,))(_by_way_of_coo(_op, _then))


@implements(aten._to_sparse_csr.default, keys=(BACKEND_KEY, SPARSE_KEY))
def to_csr(x: Tensor, dense_dim: int | None = None) -> Tensor:
    if (x.sparse_dim() if x.is_sparse else x.dim() - (dense_dim or 0)) != 2:
        raise unsupported(aten._to_sparse_csr.default, "it needs two sparse dimensions, no batch")
    x = x.coalesce() if x.is_sparse else x.to_sparse(2)
    rows, columns = indices_of(x)
    starts = torch.searchsorted(rows, torch.arange(len(x) + 1, device=x.device))
    parts = (starts, columns.clone(), values_of(x).clone())
    return torch.sparse_csr_tensor(*parts, x.shape, device=x.device, check_invariants=False)
