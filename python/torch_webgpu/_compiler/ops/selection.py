"""Finds the few smallest keys of each row, or the one at a given place, without sorting the row."""

import functools
from collections.abc import Callable, Sequence

import torch

from ..ir import high_ir, index, sizes
from ..ir.high_ir import Sort, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, as_scalar, in_range, indirect, position, where
from ..ir.sizes import Size

#: The key at a place in a row.
Keys = Callable[[Indices, Index], Scalar]

#: A row up to this long is sorted in one dispatch on any adapter.
SHORT_ROW = 3840
#: Up to this many keys in all, such a sort takes no longer than the dispatches of a selection.
FEW_KEYS = 1 << 20
#: A longer row is loaded again in each pass, so its passes take several bits each.
RESIDENT_ROW = 8192


def sorted_by(rows: Sequence[Size], length: Size, keys: Keys, carried: Keys) -> Tensor:
    """What each place of a row has `carried`, in the order of a stable sort of the `keys`."""
    *row, place = index.axes((*rows, length))
    body = carried(tuple(row), place)
    return Sort((*rows, length), body.exact, body, keys(tuple(row), place))


def first_places(rows: Sequence[Size], length: Size, count: Size, keys: Keys) -> Tensor:
    """Rows that begin with the places of the `count` keys that a stable sort puts first.

    Those lie in the blocks whose own minima come first, so only such blocks are sorted.
    """
    size = _block_size(rows, length, count)
    if size is None:
        return sorted_by(rows, length, keys, lambda _, place: position(place))

    def padded(row: Indices, place: Index) -> Scalar:
        """The row goes on for ever, with keys that come after all its own."""
        key = keys(row, place.within(length))
        largest = as_scalar(torch.iinfo(key.exact).max, key.exact)
        return where(in_range(place, length), key, largest).to(key.exact)

    blocks = sizes.maximum((length + size - 1) // size, count)
    minima = high_ir.reduce(
        "min", (*rows, blocks), (size,), lambda at, inner: padded(at[:-1], at[-1] * size + inner[0])
    )
    first = first_places(rows, blocks, count, lambda row, block: minima[(*row, block)])

    def number(row: Indices, place: Index) -> Scalar:
        is_narrow = isinstance(blocks, int) and blocks <= 2**15
        return first[(*row, place)].to(torch.int16 if is_narrow else torch.int32)

    # In the order of the row, so that equal keys keep theirs.
    chosen = sorted_by(rows, count, number, number) if count != 1 else first

    def source(row: Indices, place: Index) -> Index:
        return indirect(chosen[(*row, place // size)], blocks) * size + place % size

    return sorted_by(
        rows,
        count * size,
        lambda row, place: padded(row, source(row, place)),
        lambda row, place: position(source(row, place)),
    )


def _block_size(rows: Sequence[Size], length: Size, count: Size) -> int | None:
    """One that leaves about as many minima as candidates, if selecting is worth it."""
    keys, ratio = sizes.example(length), sizes.example(length) // max(sizes.example(count), 1)
    is_quick = keys <= SHORT_ROW and keys * sizes.example(sizes.product(rows)) <= FEW_KEYS
    return None if is_quick or ratio < 16 else 1 << (ratio.bit_length() // 2)


def key_at(
    rows: Sequence[Size], length: Size, place: Callable[[Indices], Scalar], keys: Keys
) -> Tensor:
    """The key of up to 32 bits that a sort would put at `place`, by radix selection.

    Each pass settles a digit, by counting the keys below each value that it could have.
    """
    *row, along = index.axes((*rows, length))
    dtype = keys(tuple(row), along).exact

    def with_digit(found: Tensor, shift: int, bits: int) -> Tensor:
        def below(digit: int) -> Tensor:
            def is_below(row: Indices, along: Indices) -> Scalar:
                return (keys(row, along[0]) < found[row] + (digit << shift)).to(torch.int32)

            return high_ir.reduce("add", rows, (length,), is_below)

        counts = [below(digit) for digit in range(1, 2**bits)]

        def raised(key: Tensor, count: Tensor) -> Tensor:
            """A tensor for each count, since a kernel may have too few bindings for all."""
            step = as_scalar(1 << shift, torch.int32)
            return high_ir.compute(
                rows, torch.int32, lambda row: key[row] + where(count[row] <= place(row), step, 0)
            )

        return functools.reduce(raised, counts, found)

    found = high_ir.compute(rows, torch.int32, lambda _: torch.iinfo(dtype).min)
    bits = 1 if sizes.example(length) <= RESIDENT_ROW else 3
    for top in range(8 * dtype.itemsize, 0, -bits):
        found = with_digit(found, max(top - bits, 0), min(bits, top))
    return found
