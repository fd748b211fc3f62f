"""Least squares and the pseudoinverse."""

from typing import Any

import torch
from torch import Tensor

from ..registry import aten
from .common import (
    by_columns,
    by_rows,
    check,
    decomposes_any,
    diagonal,
    first_failure,
    is_vector_case,
    squared,
    with_spare_rows,
)
from .qr import geqrf, times_q
from .spectral import eigh, svd
from .triangular import substitute

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


def _default_tolerance(a: Tensor) -> Any:
    return torch.finfo(a.dtype).eps * torch.sym_max(*a.shape[-2:])


@decomposes_any(aten.linalg_pinv.atol_rtol_tensor)
def pinv(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    if a.dim() < 2 or (hermitian and a.shape[-2] != a.shape[-1]):
        raise RuntimeError(
            f"linalg.pinv: expected a tensor with 2 or more dimensions, square if it is hermitian, "
            f"but got one of shape {list(a.shape)}. Fix: pass a batch of matrices."
        )
    if a.numel() == 0:
        return by_rows(a.mT)
    if hermitian:
        values, u = eigh(a)
        vh = u.mH
    else:
        u, values, vh = svd(a)
    # The tolerances come as float64, which the adapter may lack, so they are narrowed first.
    absolute = values.new_zeros(()) if atol is None else atol.to(values.dtype)
    if rtol is None:
        relative = (absolute <= 0).to(values.dtype) * _default_tolerance(a)
    else:
        relative = rtol.to(values.dtype)
    largest = values.abs().amax(-1, keepdim=True)
    counts = values.abs() > torch.maximum(absolute[..., None], relative[..., None] * largest)
    return (vh.mH * torch.where(counts, 1 / values, 0)[..., None, :]) @ u.mH


@decomposes_any(aten.linalg_lstsq.default)
def lstsq(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """Each driver gives the results that it gives on the CPU. All but `gels` take the SVD."""
    driver = (driver or "gelsy").lower()
    _check_lstsq(a, b, driver)
    is_vector = is_vector_case(a, b)
    b = b[..., None] if is_vector else b
    a = a.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:])
    rank, values = a.new_empty(0, dtype=torch.int64), a.real.new_empty(0)
    if driver == "gels":
        x = _by_qr(a, b)
    else:
        u, found, vh = svd(a)
        rcond = _default_tolerance(a) if rcond is None else rcond
        counts = found > found[..., :1] * (torch.finfo(a.dtype).eps if rcond < 0 else rcond)
        x = vh.mH @ (torch.where(counts, 1 / found, 0)[..., None] * (u.mH @ b))
        rank, values = counts.sum(-1), values if driver == "gelsy" else found
    has_residuals = driver != "gelsy" and a.shape[-2] > a.shape[-1]
    residuals = squared(a @ x - b).sum(-2) if has_residuals else a.real.new_empty(0)
    return by_rows(x[..., 0]) if is_vector else by_columns(x), residuals, rank, values


def _by_qr(a: Tensor, b: Tensor) -> Tensor:
    """For matrices of full rank."""
    m, n = a.shape[-2:]
    packed, tau = geqrf(a if m >= n else a.mH)
    r = packed[..., : tau.shape[-1], :]
    check(first_failure(diagonal(r) == 0), "torch.linalg.lstsq")
    if m >= n:
        return substitute(r, times_q(packed, tau, b, transpose=True)[..., :n, :], upper=True)
    return times_q(packed, tau, with_spare_rows(substitute(r.mH, b, upper=False), n - m))


def _check_lstsq(a: Tensor, b: Tensor, driver: str) -> None:
    """PyTorch has no meta kernel that would do it."""
    if driver not in _DRIVERS:
        cause, fix = f"parameter `driver` should be one of {_DRIVERS}", "leave it out"
    elif a.dtype != b.dtype:
        cause, fix = "Expected input and other to have the same dtype", "convert one with .to()"
    elif a.dim() < 2 or b.dim() < 1 or not 0 <= a.dim() - b.dim() <= 1:
        cause = "input must have at least 2 dimensions, and as many as other or one more"
        fix = "add dimensions with unsqueeze"
    elif a.shape[-2] != b.shape[-1 if is_vector_case(a, b) else -2]:
        cause, fix = "input.size(-2) should match other.size(-2)", "give both the same rows"
    else:
        return
    raise RuntimeError(f"torch.linalg.lstsq: {cause}. Fix: {fix}.")
