"""Finds the few smallest keys of each row, or the one at a given place, without sorting the row."""

from collections.abc import Callable, Sequence

import torch

from ..ir import high_ir, index, sizes
from ..ir.high_ir import Rank, Scatter, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, as_scalar, in_range, indirect, position, where
from ..ir.sizes import Size

#: The key at a place in a row.
Keys = Callable[[Indices, Index], Scalar]

BLOCK = 16
#: Up to this many comparisons in all, counting beats the many dispatches of a sort.
MOST_COMPARISONS = 1 << 27
#: Likewise for a row up to this long, however many there are.
SHORT_ROW = 128
_LARGEST, _SMALLEST = 2**31 - 1, -(2**31)


def tagged(key: Scalar, place: Scalar) -> Scalar:
    """An int64 that sorts by an int32 key and then by its place, so that no two are equal."""
    return (key.to(torch.int64) << 32) | place.to(torch.int64)


def place_of(tag: Scalar) -> Scalar:
    return tag.to(torch.int32)


def is_worth_selecting(rows: Sequence[Size], length: Size, count: Size) -> bool:
    has_blocks = sizes.example(length) >= 4 * BLOCK * sizes.example(count)
    return has_blocks or _can_count(rows, length)


def smallest(rows: Sequence[Size], length: Size, count: Size, keys: Keys) -> Tensor:
    """The `tagged` int32 keys that come first in each row, in order."""

    def padded(row: Indices, place: Index) -> Scalar:
        """The row goes on for ever, with keys that come after all its own."""
        key = where(in_range(place, length), keys(row, place.within(length)), _LARGEST)
        return tagged(key, position(place))

    return _smallest(tuple(rows), length, count, padded, span=1)


def _smallest(rows: sizes.Shape, length: Size, count: Size, tags: Keys, span: int) -> Tensor:
    """The first elements lie in the blocks whose own minima come first, so only those are ranked.

    Each of `tags` stands for `span` neighbours of the original row.
    """
    if sizes.example(length) < 4 * BLOCK * sizes.example(count):
        return _ranked(rows, length, count, tags)
    blocks = sizes.maximum((length + BLOCK - 1) // BLOCK, count)
    minima = high_ir.reduce(
        "min", (*rows, blocks), (BLOCK,), lambda at, inner: tags(at[:-1], at[-1] * BLOCK + inner[0])
    )

    def minimum(row: Indices, block: Index) -> Scalar:
        beyond = tagged(as_scalar(_LARGEST, torch.int32), position(block * (span * BLOCK)))
        return where(in_range(block, blocks), minima[(*row, block.within(blocks))], beyond)

    first = _smallest(rows, blocks, count, minimum, span * BLOCK)

    def candidate(row: Indices, place: Index) -> Scalar:
        block = place_of(first[(*row, place // BLOCK)]) >> (span * BLOCK).bit_length() - 1
        return tags(row, indirect(block, blocks) * BLOCK + place % BLOCK)

    return _ranked(rows, count * BLOCK, count, candidate)


def _can_count(rows: Sequence[Size], length: Size) -> bool:
    if not isinstance(length, int):
        return False
    return length <= SHORT_ROW or sizes.example(sizes.product(rows)) * length**2 <= MOST_COMPARISONS


def _ranked(rows: sizes.Shape, length: Size, count: Size, tags: Keys) -> Tensor:
    whole = (*rows, length)
    axes = index.axes(whole)
    stored = high_ir.Materialized(whole, torch.int64, tags(axes[:-1], axes[-1]))
    if _can_count(rows, length):

        def goes_first(at: Indices, other: Indices) -> Scalar:
            return (stored[(*at[:-1], *other)] < stored[at]).to(torch.int32)

        rank = high_ir.reduce("add", whole, (length,), goes_first)
    else:
        rank = Rank(whole, torch.int32, stored[axes])

    def element(at: Indices) -> tuple[Indices, Scalar, Scalar]:
        return (*at[:-1], indirect(rank[at], count)), stored[at], rank[at] < position(count)

    shape = (*rows, count)
    return Scatter(shape, torch.int64, (high_ir.write(shape, whole, element),))


def key_at(
    rows: Sequence[Size], length: Size, place: Callable[[Indices], Scalar], keys: Keys
) -> Tensor:
    """The int32 key that a sort would put at `place`, by radix selection: a count for each bit."""

    def with_bit(found: Tensor, bit: int) -> Tensor:
        def is_below(row: Indices, along: Indices) -> Scalar:
            return (keys(row, along[0]) < (found[row] ^ bit)).to(torch.int32)

        below = high_ir.reduce("add", rows, (length,), is_below)
        return high_ir.compute(
            rows,
            torch.int32,
            lambda row: found[row] ^ where(below[row] <= place(row), _int(bit), 0),
        )

    found = high_ir.compute(rows, torch.int32, lambda _: _SMALLEST)
    for bit in (_SMALLEST, *(1 << shift for shift in reversed(range(31)))):
        found = with_bit(found, bit)
    return found


def _int(value: int) -> Scalar:
    return as_scalar(value, torch.int32)
