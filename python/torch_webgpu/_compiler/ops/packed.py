"""Packed weights. Unpacking is a map, which `passes/inline.py` moves into whatever reads it."""

from dataclasses import dataclass

import torch

from ..._packed import ops
from ..._packed.formats import WORD_BITS, format_named
from ..ir import index, scalar
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar
from .grouped_matmul import grouped_mm
from .registry import Meta, lowers
from .views import permute


@dataclass(frozen=True)
class _Row:
    words: Tensor
    at: Indices

    def word(self, position: Index) -> Scalar:
        return self.words[(*self.at, index.as_index(position))]

    def shifted(self, word: Scalar, bits: Index) -> Scalar:
        if bits.lies_in(WORD_BITS):
            return word >> scalar.position(bits)
        # Unlike a constant, a position is visible to the driver, which drops the shift by zero.
        zero = scalar.position(0)
        right, left = (scalar.apply("max", scalar.position(n), zero) for n in (bits, 0 - bits))
        return word >> right << left

    def unpack(self, field: str, word: Scalar, shift: Index | int) -> Scalar:
        return scalar.Unpack(torch.float32, field, word, scalar.position(shift))

    def as_float(self, word: Scalar) -> Scalar:
        return scalar.bitcast(word)


@lowers(ops.dequantize)
def dequantize(out: Meta, words: Tensor, format: str, columns: int, dtype: torch.dtype) -> Tensor:
    def element(at: Indices) -> Scalar:
        parts = format_named(format).parts(_Row(words, at[:-1]), columns, at[-1])
        return scalar.Dequantize(torch.float32, *parts)

    return out.of(element)


@lowers(ops.packed_grouped_mm)
def packed_grouped_mm(out: Meta, x: Tensor, words: Tensor, format: str, offs: Tensor) -> Tensor:
    (experts, outputs, _), inputs = words.shape, x.shape[1]
    assert isinstance(inputs, int), "only eager calls reach it"
    stack = dequantize(Meta((experts, outputs, inputs), x.dtype), words, format, inputs, x.dtype)
    turned = permute(Meta((experts, inputs, outputs), x.dtype), stack, [0, 2, 1])
    return grouped_mm(out, x, turned, offs)
