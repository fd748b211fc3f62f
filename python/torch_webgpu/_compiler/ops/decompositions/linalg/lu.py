"""LU with partial pivoting, and the solvers, inverses and determinants that rest on it."""

import math

import torch
from torch import Tensor

from ....._torch.private import surely
from ....ir.low_ir import BASELINE_BINDING_BYTES
from ..registry import aten
from .common import (
    as_reals,
    by_columns,
    by_rows,
    check,
    decomposes_any,
    diagonal,
    first_failure,
    from_reals,
    identity,
    is_vector_case,
    numbers,
    run,
    with_spare_rows,
    with_unit_diagonal,
)
from .triangular import substitute

#: A routine can keep so many rows in registers. Only speed rests on that.
_SMALL = 32


@decomposes_any(aten.linalg_lu_factor_ex.default)
def lu_factor(
    a: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    steps = torch.sym_min(*a.shape[-2:])
    if not a.is_complex():
        packed = run("lu" if pivot else "lu_unpivoted", with_spare_rows(a, 1), steps)
        lu = packed[..., :-1, :]
    elif pivot:
        packed = run("complex_lu", with_spare_rows(as_reals(a), 1), steps)
        lu = from_reals(packed[..., :-1, :])
    else:
        raise RuntimeError("LU without pivoting takes no complex matrix. Fix: pass pivot=True.")
    pivots = packed[..., -1, :steps].int() + 1
    info = first_failure(diagonal(lu) == 0)
    if check_errors:
        check(info, "torch.linalg.lu_factor_ex")
    return by_columns(lu), by_rows(pivots), info


def swap_rows(b: Tensor, pivots: Tensor, backwards: bool = False) -> Tensor:
    """Applies LAPACK's pivots, which count from one, to `b`."""
    if b.is_complex():
        return torch.complex(*(swap_rows(part, pivots, backwards) for part in (b.real, b.imag)))
    steps = pivots.shape[-1]
    rows = torch.stack([numbers(steps, b).expand_as(pivots), pivots - 1], -2).to(b.dtype)
    return run("swap_rows", b, steps, rows.flip(-1) if backwards else rows)


def checked_pivots(pivots: Tensor, rows: int) -> Tensor:
    """A pivot from the user that names no row is a bad index."""
    if pivots.numel() == 0:
        return pivots
    valid = (numbers(rows, pivots) + 1).expand(*pivots.shape[:-1], rows)
    return valid.gather(-1, pivots.long() - 1)


def _solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool = False) -> Tensor:
    if not left:
        return by_rows(_solve(lu, pivots, b.mH, True, not adjoint).mH)
    if adjoint:
        x = substitute(lu.mH, substitute(lu.mH, b, upper=False), upper=True, is_unit=True)
        return by_columns(swap_rows(x, pivots, backwards=True))
    x = substitute(lu, swap_rows(b, pivots), upper=False, is_unit=True)
    return by_columns(substitute(lu, x, upper=True))


@decomposes_any(aten.linalg_lu_solve.default)
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    return _solve(lu, checked_pivots(pivots, lu.shape[-1]), b, left, adjoint)


def _factor_and_solve(a: Tensor, b: Tensor, left: bool) -> tuple[Tensor, ...]:
    """The solution, and what `lu_factor` gives.

    Eliminating with `b` beside `a` also swaps its rows and substitutes forwards.
    """
    size, batch = a.shape[-1], a.shape[:-2]
    if not (left and _fit_together(a, b)):
        lu, pivots, info = lu_factor(a)
        return _solve(lu, pivots, b, left), lu, pivots, info
    both, pivots, info = lu_factor(torch.cat([a, b.expand(*batch, *b.shape[-2:])], -1))
    lu = by_columns(both[..., :size])
    return by_columns(substitute(lu, both[..., size:], upper=True)), lu, pivots, info


def _fit_together(a: Tensor, b: Tensor) -> bool:
    """Whether each matrix has a `b` to itself, and on any GPU the two suit one routine."""
    (*batch, size, _), sides = a.shape, b.shape[-1]
    batches = zip(reversed(batch), reversed(b.shape[:-2]), strict=False)
    length = math.prod(batch) * (size + 1) * (size + sides)
    return (
        b.dim() <= a.dim()
        and all(surely(own == other) or surely(other == 1) for own, other in batches)
        and all(surely(each <= _SMALL) for each in (size, sides))
        and surely(length * a.itemsize <= BASELINE_BINDING_BYTES)
    )


@decomposes_any(aten._linalg_solve_ex.default)
def solve(
    a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False
) -> tuple[Tensor, ...]:
    is_vector = is_vector_case(a, b)
    x, lu, pivots, info = _factor_and_solve(a, b[..., None] if is_vector else b, left)
    if check_errors:
        check(info, "torch.linalg.solve_ex")
    return by_rows(x[..., 0]) if is_vector else x, lu, pivots, info


@decomposes_any(aten.linalg_inv_ex.default)
def inverse(a: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    x, _, _, info = _factor_and_solve(a, identity(a.shape[-1], a.shape[-1], a), left=True)
    if check_errors:
        check(info, "linalg.inv_ex")
    return x, info


def _permutation(lu: Tensor, pivots: Tensor) -> Tensor:
    return by_rows(swap_rows(identity(lu.shape[-2], lu.shape[-2], lu), pivots, backwards=True))


def _triangles(lu: Tensor) -> tuple[Tensor, Tensor]:
    steps = torch.sym_min(*lu.shape[-2:])
    return by_rows(with_unit_diagonal(lu[..., :steps].tril())), by_rows(lu[..., :steps, :].triu())


@decomposes_any(aten.lu_unpack.default)
def lu_unpack(
    lu: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, ...]:
    p = _permutation(lu, checked_pivots(pivots, lu.shape[-2])) if unpack_pivots else lu.new_empty(0)
    return p, *(_triangles(lu) if unpack_data else (lu.new_empty(0), lu.new_empty(0)))


@decomposes_any(aten.linalg_lu.default)
def plu(a: Tensor, *, pivot: bool = True) -> tuple[Tensor, ...]:
    lu, pivots, _ = lu_factor(a, pivot=pivot)
    return _permutation(lu, pivots) if pivot else a.new_empty(0), *_triangles(lu)


def _for_determinant(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, and -1 for each swap. The gradient expects a contiguous real `a` transposed."""
    lu, pivots, _ = lu_factor(a.mT if a.is_contiguous() and not a.is_complex() else a)
    return lu, pivots, torch.where(pivots == numbers(a.shape[-1], a) + 1, 1, -1).to(a.dtype)


@decomposes_any(aten._linalg_det.default)
def det(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, signs = _for_determinant(a)
    return (diagonal(lu) * signs).prod(-1), lu, pivots


@decomposes_any(aten._linalg_slogdet.default)
def slogdet(a: Tensor) -> tuple[Tensor, ...]:
    lu, pivots, signs = _for_determinant(a)
    return (diagonal(lu).sgn() * signs).prod(-1), diagonal(lu).abs().log().sum(-1), lu, pivots
