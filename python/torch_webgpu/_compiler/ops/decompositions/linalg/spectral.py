"""Singular values and Hermitian eigenvalues by Jacobi's methods, and the functions of them."""

from typing import Any, NamedTuple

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
    hermitian,
    identity,
    in_units,
    numbers,
    run,
    squared,
    unit_of,
    with_spare_rows,
)
from .qr import geqrf, times_q

#: LAPACK's Jacobi SVD stops at 30 too. Most matrices take about ten.
MOST_SWEEPS = 30
#: The `info` of an SVD whose input holds NaN.
_NOT_A_NUMBER = -4


class _Rotated(NamedTuple):
    """`w = a @ v`, where `v` is unitary."""

    w: Tensor
    v: Tensor
    #: Which columns were still being rotated at the end.
    is_unsettled: Tensor

    def info(self, errors: Tensor) -> Tensor:
        """LAPACK's: how many columns did not converge, given a bound on what each lacks.

        The smallest take the most sweeps, and are right once they lack only a rounding error.
        """
        norm = squared(self.w).sum((-2, -1)).sqrt()[..., None]
        counts = errors.abs().amax(-2) > 8 * torch.finfo(errors.dtype).eps * norm
        return (counts & self.is_unsettled).sum(-1, dtype=torch.int32)


def _jacobi(name: str, a: Tensor) -> _Rotated:
    """For square matrices whose largest element is near 1."""
    n = a.shape[-1]
    sweep = (n - 1) // 2 * 2 + 1
    start = torch.cat([a, identity(n, n, a)], -2)
    name, start = (f"complex_{name}", as_reals(start)) if a.is_complex() else (name, start)
    end = run(name, with_spare_rows(start, 2), MOST_SWEEPS * sweep)
    both, quiet = end[..., :-2, :], end[..., -2:, :].amin(-2)
    both = from_reals(both) if a.is_complex() else both
    w, v = both[..., :n, :], both[..., n:, :]
    lengths = squared(v).sum(-2, keepdim=True).sqrt()
    return _Rotated(in_units(w, lengths), in_units(v, lengths), quiet < sweep - 1)


def _has_nan(a: Tensor) -> Tensor:
    return a.isnan().any(-1).any(-1)


def _in_order(vectors: Tensor, order: Tensor) -> Tensor:
    return vectors.gather(-1, order[..., None, :].expand_as(vectors))


@decomposes_any(aten._linalg_eigh.default)
def eigh(a: Tensor, UPLO: str = "L", compute_v: bool = True) -> tuple[Tensor, Tensor]:
    if a.numel() == 0:
        return a.real.new_empty(a.shape[:-1]), by_columns(a) if compute_v else a.new_empty(0)
    a = hermitian(a if UPLO.upper() == "L" else a.mH)
    unit = unit_of(a)
    w, v, _ = rotated = _jacobi("jacobi_eigh", in_units(a, unit))
    values = (v.conj() * w).real.sum(-2)
    info = rotated.info(w - v * values[..., None, :])
    # LAPACK has a formula for the smallest matrices, which cannot fail.
    check(torch.where(_has_nan(a), 1, info) if a.shape[-1] > 2 else info, "linalg.eigh")
    values, order = (values * unit[..., 0]).sort()
    return by_rows(values), by_columns(_in_order(v, order)) if compute_v else a.new_empty(0)


@decomposes_any(aten._linalg_svd.default)
def svd(
    a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    is_wide = a.shape[-2] < a.shape[-1]
    u, values, v = _tall_svd(a.mH if is_wide else a, full_matrices)
    if not compute_uv:
        return a.new_empty(0), by_rows(values), a.new_empty(0)
    u, v = (v, u) if is_wide else (u, v)
    return by_columns(u), by_rows(values), by_columns(v.mH)


def _tall_svd(a: Tensor, is_full: bool) -> tuple[Tensor, Tensor, Tensor]:
    """With `a = Q R` and `R.mH @ X = V S`, `U` is `Q X`.

    The rows of `R` shrink, which is where Jacobi converges fast even if `a` is ill-conditioned.
    """
    m, n = a.shape[-2:]
    eye = identity(m, m if is_full else n, a)
    if a.numel() == 0:
        return eye, a.real.new_empty(*a.shape[:-2], n), identity(n, n, a)
    unit = unit_of(a)
    packed, tau = geqrf(in_units(a, unit))
    w, x, _ = rotated = _jacobi("jacobi_svd", packed[..., :n, :].triu().mH)
    check(torch.where(_has_nan(a), _NOT_A_NUMBER, rotated.info(w)), "linalg.svd")
    values, order = squared(w).sum(-2).sqrt().sort(descending=True, stable=True)

    # Columns that vanish have no direction. QR completes the basis, and leaves the others.
    rest = eye.shape[-1] - n
    x = torch.constant_pad_nd(_in_order(x, order), (0, rest, 0, m - n))
    u = times_q(packed, tau, torch.where(numbers(n + rest, a) < n, x, eye))
    packed, tau = geqrf(_in_order(w, order))
    signs = torch.where(diagonal(packed).real < 0, -1, 1)[..., None, :]
    return u, values * unit[..., 0], times_q(packed, tau, identity(n, n, a) * signs)


def _composed(vectors: Tensor, values: Tensor) -> Tensor:
    product = (vectors * values[..., None, :]) @ vectors.mH
    return by_rows((product + product.mH) / 2)


def matrix_sqrth(a: Tensor) -> Tensor:
    values, vectors = eigh(a)
    return _composed(vectors, values.clamp(min=0).sqrt())


def polar(a: Tensor) -> tuple[Tensor, Tensor]:
    u, values, vh = svd(a)
    return by_rows(u @ vh), _composed(vh.mH, values)


for _name, _rule in (("linalg_matrix_sqrth", matrix_sqrth), ("linalg_polar", polar)):
    if hasattr(aten, _name):  # Not in PyTorch 2.11.
        decomposes_any(getattr(aten, _name).default)(_rule)
