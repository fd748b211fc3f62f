"""The matrix exponential: a Taylor series of the halved matrix, squared as often."""

import math

import torch
from torch import Tensor

from ..complex_rules import decomposes_complex
from ..registry import aten, decomposes
from .common import by_rows, embedded, from_embedded, identity, run

#: The norm that a matrix is halved to, and the terms that leave the rest below roundoff.
_SERIES = {torch.float32: (2.0, 16), torch.float64: (1.0, 20)}
#: The series is a polynomial in this power of the matrix, which saves most of the products.
_BLOCK = 4


@decomposes(aten.linalg_matrix_exp.default)
@decomposes_complex(aten.linalg_matrix_exp.default)
def matrix_exp(a: Tensor) -> Tensor:
    n = a.shape[-1]
    if a.numel() == 0 or n == 1:
        return by_rows(a.exp())
    if a.is_complex():
        return by_rows(from_embedded(matrix_exp(embedded(a))))
    if a.dtype not in _SERIES:
        return by_rows(matrix_exp(a.float()).to(a.dtype))
    radius, terms = _SERIES[a.dtype]
    most = math.frexp(torch.finfo(a.dtype).max)[1]
    norm = a.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = (norm / radius).log2().ceil().nan_to_num(0).clamp(0, most)
    # Either factor is a normal number, where their product might not be.
    first = (halvings / 2).floor()
    small = a * _half_to_the(first) * _half_to_the(halvings - first)

    powers = [identity(n, n, a), small]
    while len(powers) <= _BLOCK:
        powers.append(powers[-1] @ small)
    series = torch.zeros_like(a)
    for start in reversed(range(0, terms, _BLOCK)):
        series = series @ powers[_BLOCK] if start + _BLOCK < terms else series
        for power in reversed(range(_BLOCK)):
            series = series + powers[power] * (1 / math.factorial(start + power))

    counts = halvings.expand(*a.shape[:-2], 1, n)
    squared = run("square", torch.cat([series, torch.zeros_like(a), counts], -2), most)
    return by_rows(torch.where(halvings % 2 == 1, squared[..., n:-1, :], squared[..., :n, :]))


def _half_to_the(count: Tensor) -> Tensor:
    """Exactly, from its bits."""
    is_single = count.dtype == torch.float32
    bits, bias, fraction = (torch.int32, 127, 23) if is_single else (torch.int64, 1023, 52)
    return ((bias - count.to(bits)) * (1 << fraction)).view(count.dtype)
