"""Finding places: in a sorted row, among the bins of a histogram, or among a mask's hits."""

from collections.abc import Callable
from typing import Any

import torch

from ..ir import high_ir, index, scalar
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, checked, indirect, position, where
from ..ir.sizes import Size
from .common import Rows, broadcast, chosen, count, operand, reshaped
from .indexing import fetched
from .pointwise import common_dtype
from .reductions import scan
from .registry import Meta, aten, lowers
from .scattering import scattered


def bisect(length: Size, is_before: Callable[[index.Index], Scalar]) -> Scalar:
    """The first place in `0..length` that `is_before` denies, or `length`."""
    start, end = position(0), position(length)
    for _ in range(length.bit_length() if isinstance(length, int) else 31):
        middle = start + ((end - start) >> 1)
        goes_right = (start < end) & is_before(indirect(middle, length))
        start, end = where(goes_right, middle + 1, start), where(goes_right, end, middle)
    return start


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    out: Meta,
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype, length = common_dtype(sequence, values), sequence.shape[-1]

    def element(at: Indices) -> Scalar:
        row, value = at[: sequence.rank - 1], operand(values, at, dtype).to(dtype)

        def is_before(place: index.Index) -> Scalar:
            place = place if sorter is None else checked(sorter[(*row, place)], length)
            found = fetched(sequence, (*row, place)).to(dtype)
            # Negated, so that a NaN goes to the end.
            return ~(found > value if right or side == "right" else found >= value)

        return bisect(length, is_before)

    if sorter is None or 0 in sorter.shape:
        return out.of(element)
    # Eager checks all of the sorter, and a search reads only a part. A bad index gives -1.
    least = Rows(sorter.shape, None).reduce(
        "min", lambda at: scalar.Checked(torch.int32, sorter[at], length)
    )
    return out.of(lambda at: where(least[()] < 0, 0, element(at)))


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(out: Meta, values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(out, boundaries, values, **options)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(out: Meta, repeats: Tensor, output_size: Any = None) -> Tensor:
    end = scan("add", Rows(repeats.shape, 0), lambda at: repeats[at].to(torch.int32))
    return out.of(lambda at: bisect(repeats.numel, lambda place: end((place,)) <= position(at[0])))


def with_repeats_checked(places: Tensor, repeats: Tensor) -> Tensor:
    """`repeat_interleave`'s result, where no host checks that the repeats fill it exactly."""

    def repeat(at: Indices) -> Scalar:
        return scalar.Checked(torch.int32, repeats[at], places.numel + 1).to(torch.int64)

    total = Rows(repeats.shape, 0).reduce("add", repeat)[()]
    zero = scalar.Checked(torch.int32, total - position(places.numel).to(torch.int64), 1)
    return high_ir.compute(
        places.shape, places.dtype, lambda at: places[at] + zero.to(places.dtype)
    )


@lowers(aten.histc.default)
def histc(out: Meta, x: Tensor, bins: Size = 100, min: Any = 0, max: Any = 0) -> Tensor:
    wide = scalar.widened(x.dtype)
    low, high = scalar.as_scalar(min, wide), scalar.as_scalar(max, wide)
    # Equal bounds stand for the data's own. Dynamic ones may be equal in any call.
    are_fixed = all(isinstance(bound, int | float) for bound in (min, max))
    if (min == max or not are_fixed) and 0 not in x.shape:
        rows, is_open = Rows(x.shape, None), low.eq(high)
        low = where(is_open, rows.reduce("min", x.__getitem__)[()], low)
        high = where(is_open, rows.reduce("max", x.__getitem__)[()], high)
        low, high = where(low.eq(high), low - 1, low), where(low.eq(high), high + 1, high)

    def locate(at: Indices) -> Indices:
        return (indirect(((x[at] - low) * count(bins, wide) / (high - low)).to(torch.int32), bins),)

    def hit(at: Indices) -> Scalar:
        return ((low <= x[at]) & (x[at] <= high)).to(torch.int32)

    empty = high_ir.compute(out.shape, torch.int32, lambda _: 0)
    return out.of(scattered(empty, x.shape, locate, hit, "add").__getitem__)


def _hits_so_far(mask: Tensor) -> Callable[[Indices], Scalar]:
    """For each position in the flattened mask, how many hits lie up to and including it."""
    flat = reshaped(mask, (mask.numel,), torch.bool)
    return scan("add", Rows(flat.shape, 0), lambda at: flat[at].to(torch.int32))


@lowers(aten.masked_scatter.default)
def masked_scatter(out: Meta, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    hits = high_ir.compute(out.shape, torch.bool, lambda at: broadcast(mask, at))
    so_far, flat = _hits_so_far(hits), reshaped(source, (source.numel,))

    def element(at: Indices) -> Scalar:
        # The count is checked, not the index, since a mask with no hits may have an empty source.
        used = position(checked(so_far((index.flatten(at, out.shape),)), flat.numel + 1))
        # A source of one element needs no index, so the condition keeps the check alive.
        return where(hits[at] & (used > 0), flat[indirect(used - 1, flat.numel),], broadcast(x, at))

    return out.of(element)


@lowers(aten.nonzero_static.default)
def nonzero_static(out: Meta, x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    if 0 in out.shape or 0 in x.shape:
        return out.of(lambda _: fill_value)
    so_far = _hits_so_far(x)
    found = high_ir.compute(
        (size,), torch.int32, lambda at: bisect(x.numel, lambda i: so_far((i,)) <= position(at[0]))
    )

    def element(at: Indices) -> Scalar:
        place = index.unflatten(indirect(found[at[:1]], x.numel), x.shape)
        coordinate = chosen(at[1], [position(i) for i in place]).to(out.dtype)
        return where(found[at[:1]] < position(x.numel), coordinate, fill_value)

    return out.of(element)


def _triangle(is_lower: bool) -> Callable[..., Tensor]:
    def lower(out: Meta, rows: Size, columns: Size, offset: Size = 0, **options: Any) -> Tensor:
        def is_inside(at: Indices) -> Scalar:
            above = position(at[1] - at[0] - offset)
            return above <= 0 if is_lower else above >= 0

        mask = high_ir.compute((rows, columns), torch.bool, is_inside)
        pairs = nonzero_static(Meta(out.shape[::-1], out.dtype), mask, size=out.shape[1])
        return out.of(lambda at: pairs[at[::-1]])

    return lower


lowers(aten.tril_indices.default)(_triangle(is_lower=True))
lowers(aten.triu_indices.default)(_triangle(is_lower=False))
