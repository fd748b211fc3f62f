"""Householder QR, with LAPACK's signs and its packed form of `Q`."""

import torch
from torch import Tensor

from ..registry import aten
from .common import (
    by_columns,
    by_rows,
    decomposes_any,
    identity,
    run_on_numbers,
    with_spare_rows,
    with_unit_diagonal,
)


@decomposes_any(aten.geqrf.default)
def geqrf(a: Tensor) -> tuple[Tensor, Tensor]:
    if a.dim() < 2:
        raise RuntimeError("torch.geqrf: input must have at least 2 dimensions. Fix: add one.")
    steps = torch.sym_min(*a.shape[-2:])
    packed = run_on_numbers("qr", with_spare_rows(a, 1), steps)
    return by_columns(packed[..., :-1, :]), by_rows(packed[..., -1, :steps])


def times_q(packed: Tensor, tau: Tensor, b: Tensor, transpose: bool = False) -> Tensor:
    """`Q @ b`, or `Q.mH @ b`."""
    steps, tau = tau.shape[-1], tau.conj() if transpose else tau
    given = torch.cat([with_unit_diagonal(packed[..., :steps].tril()), tau[..., None, :]], -2)
    return run_on_numbers("reflect", b, steps, given if transpose else given.flip(-1))


@decomposes_any(aten.ormqr.default)
def ormqr(a: Tensor, tau: Tensor, b: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if left:
        return by_columns(times_q(a, tau, b, transpose))
    return by_columns(times_q(a, tau, b.mH, not transpose).mH)


@decomposes_any(aten.linalg_householder_product.default)
def householder_product(a: Tensor, tau: Tensor) -> Tensor:
    return by_columns(times_q(a, tau, identity(a.shape[-2], a.shape[-1], a)))


@decomposes_any(aten.linalg_qr.default)
def qr(a: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    packed, tau = geqrf(a)
    kept = a.shape[-2] if mode == "complete" else tau.shape[-1]
    r = by_columns(packed[..., :kept, :].triu())
    if mode == "r":
        return a.new_empty(0), r
    return by_columns(times_q(packed, tau, identity(a.shape[-2], kept, a))), r
