"""The Cholesky factorization, and the solvers that take it."""

import torch
from torch import Tensor

from ..registry import aten
from .common import (
    by_columns,
    check,
    decomposes_any,
    diagonal,
    embedded,
    first_failure,
    from_embedded,
    identity,
    run,
)
from .triangular import substitute


def _eliminate(a: Tensor) -> Tensor:
    if a.is_complex():
        return from_embedded(_eliminate(embedded(torch.complex(a.real, a.imag.tril(-1)))))
    return run("cholesky", a, a.shape[-1])


@decomposes_any(aten.linalg_cholesky_ex.default)
def cholesky_ex(
    a: Tensor, *, upper: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor]:
    eliminated = _eliminate(a.mH if upper else a)
    pivots = diagonal(eliminated).real
    lower, info = (eliminated / pivots.sqrt()[..., None, :]).tril(), first_failure(~(pivots > 0))
    if check_errors:
        check(info, "torch.linalg.cholesky_ex")
    return by_columns(lower.mH if upper else lower), info


def cholesky(a: Tensor, upper: bool = False) -> Tensor:
    factor, info = cholesky_ex(a, upper=upper)
    check(info, "cholesky")
    return factor


if hasattr(aten, "cholesky"):  # PyTorch has since removed it.
    decomposes_any(aten.cholesky.default)(cholesky)


@decomposes_any(aten.cholesky_solve.default, aten._cholesky_solve_helper.default)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mH if upper else factor
    return by_columns(substitute(lower.mH, substitute(lower, b, upper=False), upper=True))


@decomposes_any(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    check(first_failure(diagonal(factor) == 0), "cholesky_inverse")
    size = factor.shape[-1]
    half = substitute(factor.mH if upper else factor, identity(size, size, factor), upper=False)
    return by_columns(half.mH @ half)
