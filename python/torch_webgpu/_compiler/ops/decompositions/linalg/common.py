"""What the rules for matrices share."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....._torch.linalg_errors import CHECK_INFO, PYTORCH_CHECK
from ...routines import ROUTINE
from ..complex_rules import decomposes_complex
from ..registry import Rule, decomposes

decomposes(PYTORCH_CHECK)(CHECK_INFO)


def _decomposes_in(dtypes: tuple[torch.dtype, ...], *overloads: Any) -> Callable[[Rule], Rule]:
    """In any other dtype the op stays whole, and so is refused or falls back."""

    def register(rule: Rule) -> Rule:
        @decomposes(*overloads)
        @decomposes_complex(*overloads)
        @functools.wraps(rule)
        def if_possible(a: Tensor, *args: Any, **options: Any) -> Any:
            return rule(a, *args, **options) if a.dtype in dtypes else NotImplemented

        return rule

    return register


_REAL = (torch.float32, torch.float64)
decomposes_real = functools.partial(_decomposes_in, _REAL)
decomposes_any = functools.partial(_decomposes_in, (*_REAL, torch.complex64, torch.complex128))


def run(name: str, a: Tensor, steps: int | torch.SymInt, given: Tensor | None = None) -> Tensor:
    """What a routine leaves of the matrices `a`. `given` has a column for each step."""
    if given is not None:
        a = a.expand(*torch.broadcast_shapes(a.shape[:-2], given.shape[:-2]), *a.shape[-2:])
    if a.numel() == 0 or steps == 0:
        return a
    result: Tensor = ROUTINE(name, a.mT, steps, None if given is None else given.mT)
    return result.mT


def run_on_numbers(
    name: str, a: Tensor, steps: int | torch.SymInt, given: Tensor | None = None
) -> Tensor:
    """As `run`, for a routine that has a complex form."""
    if not a.is_complex():
        return run(name, a, steps, given)
    given = None if given is None else as_reals(given)
    return from_reals(run(f"complex_{name}", as_reals(a), steps, given))


def squared(a: Tensor) -> Tensor:
    """The squared magnitudes."""
    return a.real.square() + a.imag.square() if a.is_complex() else a.square()


def as_reals(a: Tensor) -> Tensor:
    """Real and imaginary parts in alternate rows."""
    return torch.stack([a.real, a.imag], -2).flatten(-3, -2)


def from_reals(a: Tensor) -> Tensor:
    return torch.complex(a[..., ::2, :], a[..., 1::2, :])


def embedded(a: Tensor) -> Tensor:
    """The real matrix that does to `as_reals(x)` what `a` does to `x`."""
    return torch.stack([as_reals(a), as_reals(torch.complex(-a.imag, a.real))], -1).flatten(-2)


def from_embedded(a: Tensor) -> Tensor:
    return from_reals(a[..., ::2])


def by_rows(a: Tensor) -> Tensor:
    return a.clone(memory_format=torch.contiguous_format)


def by_columns(a: Tensor) -> Tensor:
    return by_rows(a.mT).mT


def with_spare_rows(a: Tensor, count: int) -> Tensor:
    return torch.constant_pad_nd(a, (0, 0, 0, count))


def numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def on_diagonal(rows: int, columns: int, like: Tensor) -> Tensor:
    return numbers(rows, like)[:, None] == numbers(columns, like)


def identity(rows: int, columns: int, like: Tensor) -> Tensor:
    """One for each matrix of `like`."""
    return on_diagonal(rows, columns, like).to(like.dtype).expand(*like.shape[:-2], rows, columns)


def with_unit_diagonal(a: Tensor) -> Tensor:
    return torch.where(on_diagonal(a.shape[-2], a.shape[-1], a), 1, a)


def symmetric(a: Tensor) -> Tensor:
    """From the lower triangle."""
    places = numbers(a.shape[-1], a)
    return torch.where(places[:, None] >= places, a, a.mT)


def hermitian(a: Tensor) -> Tensor:
    """From the lower triangle, and the real part of the diagonal."""
    if not a.is_complex():
        return symmetric(a)
    below = a.imag.tril(-1)
    return torch.complex(symmetric(a.real), below - below.mT)


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1)


def unit_of(a: Tensor) -> Tensor:
    """A power of two near each matrix's largest element. Dividing by it rounds nothing."""
    a = as_reals(a) if a.is_complex() else a
    largest = a.abs().amax((-2, -1), keepdim=True).clamp(min=torch.finfo(a.dtype).tiny)
    bits, fraction = (torch.int32, 23) if a.dtype == torch.float32 else (torch.int64, 52)
    return (largest.view(bits) & -(1 << fraction)).view(a.dtype)


def in_units(a: Tensor, unit: Tensor) -> Tensor:
    return torch.complex(a.real / unit, a.imag / unit) if a.is_complex() else a / unit


def is_vector_case(a: Tensor, b: Tensor) -> bool:
    """Whether the right-hand sides `b` are vectors, as `torch.linalg.solve` decides it."""
    return b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])


def first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first step that failed, counted from one, or zero."""
    steps = failed.shape[-1]
    if steps == 0:
        return failed.new_zeros(failed.shape[:-1], dtype=torch.int32)
    first = torch.where(failed, numbers(steps, failed), steps).amin(-1)
    return torch.where(first < steps, first + 1, 0)


def check(info: Tensor, api_name: str) -> None:
    CHECK_INFO(info, api_name, is_matrix=info.dim() == 0)
