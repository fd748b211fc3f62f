"""`L D Lᵀ` of a symmetric matrix, in the packed form of LAPACK's `sytrf`.

A negative pivot marks each row of a 2×2 block of `D`.
"""

import torch
from torch import Tensor

from ..registry import aten
from .common import (
    by_columns,
    by_rows,
    check,
    decomposes_real,
    diagonal,
    first_failure,
    numbers,
    run,
    symmetric,
    with_spare_rows,
)
from .lu import checked_pivots, swap_rows
from .triangular import substitute


def _in_blocks(opens: Tensor) -> Tensor:
    """Where the lower triangle holds `D`. `opens` marks the first row of each 2×2 block."""
    places = numbers(opens.shape[-1], opens)
    return places[:, None] <= places + opens[..., None, :]


def _over_blocks(packed: Tensor, opens: Tensor, b: Tensor) -> Tensor:
    """`D⁻¹ @ b`."""
    own, is_pair = diagonal(packed)[..., None], (opens | opens.roll(1, -1))[..., None]

    def of_partner(x: Tensor) -> Tensor:
        return torch.where(opens[..., None], x.roll(-1, -2), x.roll(1, -2))

    below = diagonal(packed.roll(-1, -2))[..., None]
    coupling = torch.where(opens[..., None], below, below.roll(1, -2))
    a, x = own / coupling, b / coupling
    paired = (of_partner(a) * x - of_partner(x)) / (a * of_partner(a) - 1)
    return torch.where(is_pair, paired, b / own)


@decomposes_real(aten.linalg_ldl_factor_ex.default)
def ldl_factor(
    a: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    if a.numel() == 0:
        nothing = a.new_zeros(a.shape[:-1], dtype=torch.int32)
        return by_columns(a), nothing, first_failure(nothing != 0)
    end = run("ldl", with_spare_rows(symmetric(a), 2), a.shape[-1])
    packed, rows, sizes = end[..., :-2, :], end[..., -2, :].int() + 1, end[..., -1, :]
    opens = sizes == 2
    pivots = torch.where(sizes == 1, rows, -torch.where(opens, rows.roll(-1, -1), rows))
    is_singular = (sizes == 1) & ~(diagonal(packed).abs() > 0)
    info = first_failure(is_singular)
    if check_errors:
        check(info, "torch.linalg.ldl_factor_ex")
    stays = _in_blocks(opens) | is_singular[..., None, :]
    factors = torch.where(stays, packed, _over_blocks(packed, opens, packed.mT).mT)
    return by_columns(factors.tril()), by_rows(pivots), info


@decomposes_real(aten.linalg_ldl_solve.default)
def ldl_solve(packed: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    n = packed.shape[-1]
    if packed.numel() == 0:
        return by_columns(substitute(packed, b, upper=False))
    opens, own = (pivots < 0) & ((pivots < 0).cumsum(-1) % 2 == 1), numbers(n, packed) + 1
    swaps = torch.where(opens, own, checked_pivots(pivots.abs(), n))
    # A column of L has yet to follow the swaps that came after its block.
    in_blocks = _in_blocks(opens).mT
    columns = torch.where(in_blocks, 0, packed.mT)[..., None]
    lower = swap_rows(columns, torch.where(in_blocks, own, swaps[..., None, :]))[..., 0].mT

    x = substitute(lower, swap_rows(b, swaps), upper=False, is_unit=True)
    x = substitute(lower.mT, _over_blocks(packed, opens, x), upper=True, is_unit=True)
    return by_columns(swap_rows(x, swaps, backwards=True))
