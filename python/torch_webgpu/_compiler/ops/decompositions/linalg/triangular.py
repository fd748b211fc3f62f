"""Triangular systems. All come down to forward substitution."""

from torch import Tensor

from ..registry import aten
from .common import (
    as_reals,
    by_columns,
    decomposes_any,
    diagonal,
    embedded,
    from_reals,
    run,
    with_unit_diagonal,
)


def substitute(a: Tensor, b: Tensor, upper: bool, is_unit: bool = False) -> Tensor:
    """The `x` of `a @ x = b`. Only one triangle of `a` counts."""
    if upper:
        return substitute(a.flip(-2, -1), b.flip(-2), False, is_unit).flip(-2)
    if a.is_complex():
        # With ones on the diagonal, the real form is triangular too.
        scale = 1 if is_unit else diagonal(a)[..., None, :]
        x = from_reals(substitute(embedded((a / scale).tril(-1)), as_reals(b), False, True))
        return x if is_unit else x / diagonal(a)[..., None]
    if is_unit:
        return run("substitute", b, a.shape[-1], with_unit_diagonal(a))
    return run("substitute", b, a.shape[-1], a) / diagonal(a)[..., None]


@decomposes_any(aten.linalg_solve_triangular.default)
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if left:
        return by_columns(substitute(a, b, upper, unitriangular))
    return by_columns(substitute(a.mT, b.mT, not upper, unitriangular).mT)


@decomposes_any(aten.triangular_solve.default)
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    x = substitute(a.mT if transpose else a, b, upper != transpose, unitriangular)
    return by_columns(x), by_columns(a.expand(*x.shape[:-2], *a.shape[-2:]))
