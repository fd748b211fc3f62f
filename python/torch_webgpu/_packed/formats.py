"""The table of formats, and where a row of words keeps each weight.

A packed matrix is an int32 tensor with a row of words for each row of weights, so rows can be
gathered, sliced and joined like any others. A row is a series of *planes*: first the codes, then
the scales. A weight is `code * scale + offset`. Each format is written once, against a `Row`, and
so serves both the compiler and the CPU.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

#: A position along a row, or a number there: the compiler's expression, or a tensor of many.
Value = Any
Parts = tuple[Value, Value, Value | None]

WORD_BITS = 32
#: Rows are padded to this many words, so that each load takes 16 bytes.
ALIGNMENT = 4
#: They are not if that would add more than this share.
MOST_PADDING = 0.05


class Row(Protocol):
    """The arithmetic of unpacking. A field is `"f16"`, `"bf16"`, or as `"i4"` or `"u6"`."""

    def word(self, position: Value) -> Value: ...

    def shifted(self, word: Value, bits: Value) -> Value:
        """To the right, or by a negative number to the left."""

    def unpack(self, field: str, word: Value, shift: Value) -> Value: ...

    def as_float(self, word: Value) -> Value: ...


@dataclass(frozen=True)
class Planes:
    """A row, with the word at which each of its planes starts."""

    row: Row
    starts: Mapping[str, int]

    def word(self, plane: str, position: Value) -> Value:
        return self.row.word(position + self.starts[plane])

    def number(self, plane: str, field: str, position: Value) -> Value:
        """From a plane that holds such fields in order, with the first in the lowest bits."""
        if field == "f32":
            return self.row.as_float(self.word(plane, position))
        bits = field_bits(field)
        each = WORD_BITS // bits
        return self.row.unpack(field, self.word(plane, position // each), position % each * bits)


@dataclass(frozen=True)
class Format:
    name: str
    #: The field of a code.
    code: str
    #: The weights in a block. A row is a whole number of blocks.
    block: int
    #: The bits that a block has in each plane after the codes.
    scale_bits: Mapping[str, int]
    #: From the position of a weight and its code: the code to scale, the scale, and any offset.
    scaled: Callable[[Planes, Value, Value], Parts]

    @property
    def bits(self) -> int:
        return field_bits(self.code)

    def plane_words(self, columns: int) -> dict[str, int]:
        if columns <= 0 or columns % self.block:
            raise ValueError(
                f"A row of {columns} weights is not a whole number of {self.name}'s blocks of "
                f"{self.block}. Fix: leave that layer unpacked, or use another format."
            )
        codes = {"low": 4, "high": self.bits - 4} if self.bits % 4 else {"codes": self.bits}
        bits = {name: each * self.block for name, each in codes.items()} | dict(self.scale_bits)
        return {
            name: -(-each * (columns // self.block) // WORD_BITS) for name, each in bits.items()
        }

    def row_words(self, columns: int) -> int:
        words = sum(self.plane_words(columns).values())
        padding = -words % ALIGNMENT
        return words + padding * (padding <= MOST_PADDING * words)

    def plane_starts(self, columns: int) -> dict[str, int]:
        words = self.plane_words(columns)
        return dict(zip(words, itertools.accumulate(words.values(), initial=0), strict=False))

    def parts(self, row: Row, columns: int, k: Value) -> Parts:
        """The code, the scale and the offset of weight `k`."""
        planes = Planes(row, self.plane_starts(columns))
        code = (
            self._split_code(planes, k) if self.bits % 4 else planes.number("codes", self.code, k)
        )
        return self.scaled(planes, k, code)

    def _split_code(self, planes: Planes, k: Value) -> Value:
        """Four neighbours lie in the four bytes of a word, in both planes, so they join at once."""
        row, quad, extra = planes.row, k // 4, self.bits - 4
        quads = 8 // extra
        low = row.shifted(planes.word("low", quad // 2), quad % 2 * 4)
        high = row.shifted(planes.word("high", quad // quads), quad % quads * extra - 4)
        return row.unpack(self.code, _joined(low, high), k % 4 * 8)


def _joined(low: Value, high: Value) -> Value:
    """Each byte's low half from one word and its high half from the other, in one instruction."""
    return high ^ ((high ^ low) & 0x0F0F0F0F)


def field_bits(field: str) -> int:
    return int(field.lstrip("bfiu"))


def _one_scale(planes: Planes, k: Value, code: Value) -> Parts:
    return code, planes.number("scales", "f16", k // 32), None


def _scale_and_offset(planes: Planes, k: Value, code: Value) -> Parts:
    word = planes.word("scales", k // 32)
    return code, planes.row.unpack("f16", word, 0), planes.row.unpack("f16", word, 16)


def _scaled_scales_and_offsets(planes: Planes, k: Value, code: Value) -> Parts:
    """A block has four words: two factors, the low four bits of its eight scales and of its eight
    offsets, and the high two bits of both."""
    row, shift = planes.row, k // 32 % 8 * 4
    factors, *lows, highs = (planes.word("scales", k // 256 * 4 + n) for n in range(4))
    scale, offset = (
        row.unpack("f16", factors, 16 * n)
        * row.unpack(
            "u6", _joined(row.shifted(low, shift), row.shifted(highs, shift + 2 * n - 4)), 0
        )
        for n, low in enumerate(lows)
    )
    return code, scale, offset


def _scaled_scales(planes: Planes, k: Value, code: Value) -> Parts:
    factor = planes.number("factors", "f16", k // 256)
    return code, factor * planes.number("scales", "i8", k // 16), None


def _int4(name: str, group: int, field: str) -> Format:
    """torchao's, with a scale and a zero point for each group."""

    def scaled(planes: Planes, k: Value, code: Value) -> Parts:
        scale = planes.number("scales", field, k // group)
        zero = planes.number("zeros", "i8", k // group)
        # An offset spares a subtraction for each weight, but is exact only for a 16-bit scale.
        return (code - zero, scale, None) if field == "f32" else (code, scale, -zero * scale)

    return Format(name, "i4", group, {"scales": field_bits(field), "zeros": 8}, scaled)


FORMATS = {
    each.name: each
    for each in (
        Format("Q4_0", "i4", 32, {"scales": 16}, _one_scale),
        Format("Q5_0", "i5", 32, {"scales": 16}, _one_scale),
        Format("Q8_0", "i8", 32, {"scales": 16}, _one_scale),
        Format("Q4_1", "u4", 32, {"scales": 32}, _scale_and_offset),
        Format("Q5_1", "u5", 32, {"scales": 32}, _scale_and_offset),
        Format("Q4_K", "u4", 256, {"scales": 128}, _scaled_scales_and_offsets),
        Format("Q5_K", "u5", 256, {"scales": 128}, _scaled_scales_and_offsets),
        Format("Q6_K", "i6", 256, {"scales": 128, "factors": 16}, _scaled_scales),
    )
}


def format_named(name: str) -> Format:
    if match := re.fullmatch(r"int4-([1-9]\d*)-(f16|bf16|f32)", name):
        return _int4(name, int(match[1]), match[2])
    if name not in FORMATS:
        raise NotImplementedError(
            f"There is no packed format {name}. Fix: use one of {', '.join(FORMATS)}, or a "
            "name such as int4-128-bf16, for that group size and dtype of the scales."
        )
    return FORMATS[name]
