"""Factorizations and solvers, as a loop on the host that queues a few ops for each row.

They serve the small systems of samplers and linear attention, and the odd large one. Nothing is
read back unless errors are checked.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch.arguments import map_leaves
from .._torch.private import OpOverload
from .library import aten, implements


def _computes(op: OpOverload) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """PyTorch's meta kernel checks the arguments, and says how the results lie in memory."""

    def on_meta(leaf: Any) -> Any:
        return torch.empty_like(leaf, device="meta") if isinstance(leaf, Tensor) else leaf

    def laid_out(result: Tensor, like: Tensor) -> Tensor:
        return result.new_empty_strided(like.shape, like.stride(), dtype=like.dtype).copy_(result)

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def kernel(*args: Any, **options: Any) -> Any:
            if args[0].dtype not in (torch.float32, torch.float64):
                raise RuntimeError(
                    f"{op} takes float32 or float64, not {args[0].dtype}. Fix: call .float() first."
                )
            expected, results = (
                op(*map_leaves(args, on_meta), **options),
                function(*args, **options),
            )
            if isinstance(results, Tensor):
                return laid_out(results, expected)
            return tuple(map(laid_out, results, expected))

        implements(op)(kernel)
        return function

    return register


def _first(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first step that failed, counted from one, or zero."""
    steps = (failed.cumsum(-1) == 0).sum(-1)
    return torch.where(steps < failed.shape[-1], steps + 1, 0).int()


def _batch_of(a: Tensor, b: Tensor) -> Tensor:
    """A copy of `b` with the batch dimensions of both."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return b.expand(*batch, *b.shape[-2:]).clone(memory_format=torch.contiguous_format)


@_computes(aten.linalg_solve_triangular.default)
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    if not left:
        return solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    x, size = _batch_of(a, b), a.shape[-1]
    for i in reversed(range(size)) if upper else range(size):
        row, solved = slice(i, i + 1), slice(i + 1, size) if upper else slice(0, i)
        if solved.start < solved.stop:
            x[..., row, :].sub_(a[..., row, solved] @ x[..., solved, :])
        if not unitriangular:
            x[..., row, :].div_(a[..., row, row])
    return x


@_computes(aten.linalg_cholesky_ex.default)
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    lower, squares = (a.mT if upper else a).tril().contiguous(), a.new_empty(a.shape[:-1])
    for j in range(a.shape[-1]):
        column, square = lower[..., j:, j : j + 1], squares[..., j : j + 1, None]
        if j:
            column.sub_(lower[..., j:, :j] @ lower[..., j : j + 1, :j].mT)
        column.div_(square.copy_(column[..., :1, :]).sqrt())
    info = _first((squares <= 0) | squares.isnan())
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.cholesky_ex", is_matrix=a.dim() == 2)
    return lower.mT if upper else lower, info


def _swap_rows(x: Tensor, row: int, others: Tensor) -> None:
    places = others[..., None, None].expand(*x.shape[:-2], 1, x.shape[-1])
    own, other = x[..., row : row + 1, :].clone(), x.gather(-2, places)
    x.scatter_(-2, places, own)
    x[..., row : row + 1, :] = other


@_computes(aten.linalg_lu_factor_ex.default)
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    lu, steps = a.clone(memory_format=torch.contiguous_format), min(a.shape[-2:])
    rows = torch.arange(steps, device=a.device).expand(*a.shape[:-2], steps).clone()
    for k in range(steps):
        if pivot:
            _swap_rows(lu, k, rows[..., k].add_(lu[..., k:, k].abs().argmax(-1)))
        here, rest = slice(k, k + 1), slice(k + 1, None)
        diagonal = lu[..., here, here]
        factors = lu[..., rest, here].div_(torch.where(diagonal == 0, 1, diagonal))
        lu[..., rest, rest].sub_(factors * lu[..., here, rest])
    info = _first(lu.diagonal(0, -2, -1) == 0)
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.lu_factor_ex", is_matrix=a.dim() == 2)
    return lu, rows + 1, info


@_computes(aten.linalg_lu_solve.default)
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Any:
    if not left:
        return lu_solve(lu, pivots, b.mT, adjoint=not adjoint).mT
    x, rows, steps = _batch_of(lu, b), pivots.long() - 1, range(lu.shape[-1])
    if adjoint:
        x = solve_triangular(lu.mT, x, upper=False)
        x = solve_triangular(lu.mT, x, upper=True, unitriangular=True)
    for k in reversed(steps) if adjoint else steps:
        _swap_rows(x, k, rows[..., k])
    if not adjoint:
        x = solve_triangular(lu, x, upper=False, unitriangular=True)
        x = solve_triangular(lu, x, upper=True)
    return x


@_computes(aten._linalg_solve_ex.default)
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    lu, pivots, info = lu_factor(a)
    if check_errors:
        aten._linalg_check_errors(info, "torch.linalg.solve_ex", is_matrix=a.dim() == 2)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = lu_solve(lu, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, lu, pivots, info
