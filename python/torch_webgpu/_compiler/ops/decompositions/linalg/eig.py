"""Eigenvalues of general matrices, through the complex Schur form."""

import torch
from torch import Tensor

from ..registry import aten
from .common import (
    as_reals,
    by_columns,
    by_rows,
    check,
    decomposes_any,
    diagonal,
    from_reals,
    identity,
    in_units,
    numbers,
    run,
    squared,
    unit_of,
    with_spare_rows,
)

#: QR iterations for each eigenvalue. It takes about three.
MOST_ITERATIONS = 20
#: What the routine keeps below `T` and `Z`, and which of those rows counts the eigenvalues found.
_EXTRA_ROWS, _FOUND = 9, 6


def _schur(a: Tensor) -> tuple[Tensor, Tensor]:
    """`T` and `Z` of `a = Z @ T @ Z.mH`, for matrices whose largest element is near 1."""
    n = a.shape[-1]
    start = with_spare_rows(as_reals(torch.cat([a, identity(n, n, a)], -2)), _EXTRA_ROWS)
    end = run("schur", start, MOST_ITERATIONS * (n + 2))
    left = n - 1 - end[..., 4 * n + _FOUND, 0].int()
    check(torch.where(start.isfinite().all(-1).all(-1), left, 1), "torch.linalg.eig")
    return from_reals(end[..., : 2 * n, :]), from_reals(end[..., 2 * n : 4 * n, :])


def _eigenvectors(t: Tensor, z: Tensor) -> Tensor:
    """Of length 1, and with their largest element real, as LAPACK makes them."""
    n, lower = t.shape[-1], t.flip(-2, -1)
    start = torch.cat([identity(n, n, t), diagonal(lower)[..., None, :]], -2)
    found = from_reals(run("eigenvectors", as_reals(start), n, as_reals(lower)))
    vectors = z @ found[..., :n, :].flip(-2, -1)
    squares = squared(vectors)
    largest, place = squares.max(-2, keepdim=True)
    phase = vectors.gather(-2, place).conj() / (largest * squares.sum(-2, keepdim=True)).sqrt()
    vectors = vectors * phase
    return torch.complex(vectors.real, vectors.imag * (numbers(n, t)[:, None] != place))


def _in_conjugate_pairs(values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """A real matrix's eigenvalues are real, or neighbours with the positive imaginary part first.

    Complex arithmetic keeps that only up to rounding.
    """
    own, x, y = numbers(values.shape[-1], values), values.real, values.imag
    distances = (x[..., None] - x[..., None, :]).abs() + (y[..., None] + y[..., None, :]).abs()
    partner = distances.argmin(-1)
    is_real = partner == own
    is_paired = ~is_real & (partner.gather(-1, partner) == own) & (y * y.gather(-1, partner) < 0)
    follows = is_paired & (y < 0)
    order = (2 * torch.where(follows, partner, own) + follows).argsort()
    source = torch.where(follows, partner, own).gather(-1, order)
    signs = torch.where(is_real, 0, torch.where(follows, -1, 1)).gather(-1, order)
    values, vectors = (
        values.gather(-1, source),
        vectors.gather(-1, source[..., None, :].expand_as(vectors)),
    )
    vectors = torch.complex(vectors.real, vectors.imag * signs[..., None, :])
    lengths = squared(vectors).sum(-2, keepdim=True).sqrt()
    return torch.complex(values.real, values.imag * signs), vectors / lengths


@decomposes_any(aten.linalg_eig.default)
def eig(a: Tensor) -> tuple[Tensor, Tensor]:
    whole = a if a.is_complex() else torch.complex(a, torch.zeros_like(a))
    if a.numel() == 0:
        return whole.new_empty(a.shape[:-1]), by_columns(whole)
    unit = unit_of(whole)
    t, z = _schur(in_units(whole, unit))
    values, vectors = diagonal(t), _eigenvectors(t, z)
    if not a.is_complex():
        values, vectors = _in_conjugate_pairs(values, vectors)
    return by_rows(values * unit[..., 0]), by_columns(vectors)


@decomposes_any(aten._linalg_eigvals.default)
def eigvals(a: Tensor) -> Tensor:
    return eig(a)[0]
