"""Packs rows of words, and unpacks them, with PyTorch's own ops."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from .formats import WORD_BITS, Format, Value, field_bits

#: Large matrices are worked on in pieces of about so many weights, which bounds the temporaries.
PIECE = 1 << 20
FLOAT_FIELDS = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def paired(nibbles: Tensor) -> Tensor:
    """Bytes that hold the low four bits of two neighbouring bytes, the first one lowest."""
    both = nibbles.contiguous().view(torch.int16) & 0x0F0F
    return (both | both >> 4).to(torch.uint8)


def _interleaved(codes: Tensor, bits: int) -> Tensor:
    """Words whose bytes hold the low `bits` of four neighbours, and above them of the next four."""
    quads = codes.contiguous().view(torch.int32) & 0x01010101 * (2**bits - 1)
    grouped = quads.view(len(codes), -1, 8 // bits)
    words: Tensor = grouped[..., 0]
    for number in range(1, 8 // bits):
        words = words.bitwise_or(grouped[..., number] << number * bits)
    return words


def packed(format: Format, codes: Tensor, scales: Mapping[str, Tensor]) -> Tensor:
    """The words for a matrix of codes, a byte each, and for the contents of the other planes."""
    rows, columns = codes.shape
    if format.bits % 4:
        planes = {"low": _interleaved(codes, 4), "high": _interleaved(codes >> 4, format.bits - 4)}
    else:
        planes = {"codes": paired(pad(codes, (0, columns % 2))) if format.bits == 4 else codes}
    words, start = codes.new_zeros(rows, 4 * format.row_words(columns), dtype=torch.uint8), 0
    for name, count in format.plane_words(columns).items():
        plane = (planes | dict(scales))[name].flatten().view(torch.uint8).reshape(rows, -1)
        words[:, start : start + plane.shape[1]] = plane
        start += 4 * count
    return words.view(torch.int32)


def unpacked(format: Format, words: Tensor, columns: int, dtype: torch.dtype) -> Tensor:
    rows, k = words.reshape(-1, words.shape[-1]), torch.arange(columns, device=words.device)
    result, step = words.new_empty(len(rows), columns, dtype=dtype), -(-PIECE // columns)
    for piece, target in zip(rows.split(step), result.split(step), strict=True):
        code, scale, offset = format.parts(_Rows(piece), columns, k)
        target.copy_(code * scale if offset is None else code * scale + offset)
    return result.reshape(*words.shape[:-1], columns)


@dataclass(frozen=True)
class _Rows:
    words: Tensor

    def word(self, position: Tensor) -> Tensor:
        return self.words[:, position]

    def shifted(self, word: Tensor, bits: Value) -> Tensor:
        by = torch.as_tensor(bits, dtype=torch.int32, device=word.device)
        return word >> by.clamp(min=0) << (-by).clamp(min=0) if by.min() < 0 else word >> by

    def unpack(self, field: str, word: Tensor, shift: Value) -> Tensor:
        spare = WORD_BITS - field_bits(field)
        signed = self.shifted(word, shift) << spare >> spare
        if field in FLOAT_FIELDS:
            return signed.short().view(FLOAT_FIELDS[field]).float()
        return (signed & 2 ** field_bits(field) - 1 if field[0] == "u" else signed).float()

    def as_float(self, word: Tensor) -> Tensor:
        return word.view(torch.float32)
