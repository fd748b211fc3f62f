"""Between rows of words and torchao's int4 tensors: codes, scales and zero points."""

from __future__ import annotations

import torch
from torch import Tensor

from .._torch.packed_int4 import check_range
from .formats import format_named
from .words import FLOAT_FIELDS, packed


def name_of(group: int, dtype: torch.dtype) -> str:
    (field,) = (name for name, each in FLOAT_FIELDS.items() if each == dtype)
    return f"int4-{group}-{field}"


def words_of(codes: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    check_range(codes)
    format = format_named(name_of(codes.shape[1] // scales.shape[1], scales.dtype))
    return packed(format, codes, {"scales": scales, "zeros": zeros})


def codes_of(words: Tensor, columns: int) -> Tensor:
    pairs = words.view(torch.int8)[:, : -(-columns // 2)]
    return torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(1)[:, :columns]


def plane_of(words: Tensor, name: str, columns: int, plane: str, dtype: torch.dtype) -> Tensor:
    """A copy of the plane that has a number of `dtype` for each group."""
    format = format_named(name)
    start = format.plane_starts(columns)[plane] * 4 // dtype.itemsize
    return words.view(dtype)[:, start : start + columns // format.block].clone()
