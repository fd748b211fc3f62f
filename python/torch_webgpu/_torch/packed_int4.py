"""Packs 4-bit weights that PyTorch holds one a byte. In a word, the first value is the lowest."""

import math
from collections.abc import Sequence

import torch

PER_WORD = 8
#: What torchao may declare such values to be.
DTYPES = [getattr(torch, f"int{bits}") for bits in range(1, 5)]


def word_count(shape: Sequence[int]) -> int:
    return -(-math.prod(shape) // PER_WORD)


def check_range(values: torch.Tensor) -> None:
    low, high = map(int, values.aminmax())
    if low < -8 or high > 7:
        raise ValueError(
            f"A weight of shape {tuple(values.shape)} is declared as 4-bit, but holds values from "
            f"{low} to {high}. Fix: keep them within -8 to 7, or quantize to torch.int8."
        )


def packed(values: torch.Tensor) -> torch.Tensor:
    """The bytes of the words that hold the int8 `values`, in row-major order."""
    check_range(values)
    flat = values.detach().reshape(-1)
    flat = torch.nn.functional.pad(flat, (0, -len(flat) % PER_WORD))
    return (flat[0::2] & 15) | (flat[1::2] << 4)
