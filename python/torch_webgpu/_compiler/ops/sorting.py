"""Sorting, and what picks from a sorted row. Equal elements keep their order, and NaN is last."""

from collections.abc import Callable, Sequence

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, indirect, position, where
from ..ir.sizes import Size
from . import selection
from .common import Rows, at_least_1d, reshaped
from .float_bits import ordered, to_bits
from .reductions import per_row, scan
from .registry import Meta, aten, lowers

#: From this length on, one element of a row is found faster by selection than by a sort.
LONG_ROW = 512


def _key(x: Scalar, dtype: torch.dtype, descending: bool) -> Scalar:
    """An integer that is no wider than `dtype`, since a sort takes time for each of its bytes."""
    key = ordered(x)
    if dtype.is_floating_point and dtype.itemsize == 2:
        bits = to_bits(x, dtype)
        key = where(x.is_nan(), 0x7FFF, where(bits < 0, -(bits & 0x7FFF), bits))
    narrow = {1: torch.int8 if dtype == torch.int8 else torch.uint8, 2: torch.int16}
    return (~key if descending else key).to(narrow.get(dtype.itemsize, key.dtype))


class Sorted:
    """The first `kept` elements of each row of `x` along `dim`, in order."""

    def __init__(
        self, x: Tensor, dim: int, descending: bool = False, kept: Size | None = None
    ) -> None:
        self._x = at_least_1d(x)
        self.rows = rows = Rows(self._x.shape, dim)
        kept = rows.length if kept is None else kept
        self._values = None
        if rows.length == 1 or 0 in (*rows.shape, kept):
            self._order = high_ir.compute((*rows.shape, kept), torch.int32, lambda _: 0)
            return

        def element(row: Indices, place: Index) -> Scalar:
            return self._x[rows.element(row, [place])]

        def key(row: Indices, place: Index) -> Scalar:
            return _key(element(row, place), x.dtype, descending)

        self._order = selection.first_places(rows.shape, rows.length, kept, key)
        if kept == rows.length:
            self._values = selection.sorted_by(rows.shape, rows.length, key, element)

    def source(self, row: Indices, place: Index) -> Scalar:
        """Where in its row the element at a sorted place came from."""
        return self._order[(*row, place)]

    def value(self, row: Indices, place: Index) -> Scalar:
        if self._values is not None:
            return self._values[(*row, place)]
        return self._x[
            self.rows.element(row, [indirect(self.source(row, place), self.rows.length)])
        ]

    def listed(self, outs: Sequence[Meta]) -> list[Tensor]:
        """The values and their sources, laid out as `x` is."""

        def filled(out: Meta, part: Callable[[Indices, Index], Scalar]) -> Tensor:
            def element(at: Indices) -> Scalar:
                at = at or (index.ZERO,)
                return part(self.rows.row(at), self.rows.along(at)[0])

            return out.of(element)

        return [filled(outs[0], self.value), filled(outs[1], self.source)]

    def picked(self, outs: Sequence[Meta], place: Callable[[Indices], Index]) -> list[Tensor]:
        """One value a row, and its source."""
        return [
            per_row(outs[0], self.rows, lambda row: self.value(row, place(row))),
            per_row(outs[1], self.rows, lambda row: self.source(row, place(row))),
        ]


def _at_place(
    outs: Sequence[Meta], x: Tensor, dim: int, place: Callable[[Indices], Scalar]
) -> list[Tensor]:
    """The element that a sort would put at a place in each row, and its source."""
    rows = Rows(x.shape, dim)
    if x.dtype.itemsize > 4 or sizes.example(rows.length) < LONG_ROW:
        return Sorted(x, dim).picked(outs, lambda row: indirect(place(row), rows.length))

    def key(at: Indices) -> Scalar:
        return _key(x[at], x.dtype, descending=False)

    found = selection.key_at(
        rows.shape, rows.length, place, lambda row, i: key(rows.element(row, [i]))
    )

    def is_equal(at: Indices) -> Scalar:
        return key(at).eq(found[rows.row(at)])

    def first(is_wanted: Callable[[Indices], Scalar]) -> Tensor:
        return rows.reduce(
            "min", lambda at: where(is_wanted(at), position(rows.place(at)), 2**31 - 1)
        )

    # Only the source needs these, since equal elements have one value.
    below = rows.reduce("add", lambda at: (key(at) < found[rows.row(at)]).to(torch.int32))
    equals = scan("add", rows, lambda at: is_equal(at).to(torch.int32))
    source = first(lambda at: below[rows.row(at)] + equals(at) > place(rows.row(at)))
    equal = first(is_equal)
    return [
        per_row(outs[0], rows, lambda i: x[rows.element(i, [indirect(equal[i], rows.length)])]),
        per_row(outs[1], rows, source.__getitem__),
    ]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    outs: Sequence[Meta], x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> list[Tensor]:
    return Sorted(x, dim, descending).listed(outs)


@lowers(aten.topk.default)
def topk(
    outs: Sequence[Meta],
    x: Tensor,
    k: Size,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> list[Tensor]:
    return Sorted(x, dim, largest, k if x.rank else 1).listed(outs)


@lowers(aten.kthvalue.default)
def kthvalue(
    outs: Sequence[Meta], x: Tensor, k: Size, dim: int = -1, keepdim: bool = False
) -> list[Tensor]:
    return _at_place(outs, at_least_1d(x), dim, lambda _: position(k - 1))


def _median(skips_nan: bool) -> Callable[..., Tensor | list[Tensor]]:
    def along(outs: Sequence[Meta], x: Tensor, dim: int) -> list[Tensor]:
        rows = Rows(x.shape, dim)
        length = rows.length
        numbers = rows.reduce("add", lambda at: (~x[at].is_nan()).to(torch.int32))

        def place(row: Indices) -> Scalar:
            """The lower middle of the numbers, or else the first NaN, which follows them."""
            if not x.dtype.is_floating_point:
                return position((length - 1) // 2)
            middle = scalar.apply("max", numbers[row] - 1, 0) >> 1
            has_nan = scalar.FALSE if skips_nan else numbers[row] < position(length)
            return where(has_nan, numbers[row], middle)

        return _at_place(outs, x, dim, place)

    def lower(
        out: Meta | Sequence[Meta], x: Tensor, dim: int = 0, keepdim: bool = False
    ) -> Tensor | list[Tensor]:
        if not isinstance(out, Meta):
            return along(out, at_least_1d(x), dim)
        if 0 in x.shape:
            return out.of(lambda _: scalar.as_scalar(torch.nan, torch.float32))
        return along((out, out), reshaped(x, (x.numel,)), 0)[0]

    return lower


lowers(aten.median.default, aten.median.dim)(_median(skips_nan=False))
lowers(aten.nanmedian.default, aten.nanmedian.dim)(_median(skips_nan=True))


@lowers(aten.mode.default)
def mode(outs: Sequence[Meta], x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The end of the first among the longest runs of equal values."""
    order = Sorted(x, dim)
    rows = order.rows

    def run_start(at: Indices) -> Scalar:
        row, place = rows.row(at), rows.place(at)
        before = order.value(row, (place - 1).within(rows.length))
        return where(order.value(row, place).eq(before), 0, position(place))

    start = scan("max", rows, run_start)

    def run(at: Indices) -> Scalar:
        return position(rows.place(at)) - start(at)

    longest = rows.reduce("max", run)
    end = rows.reduce(
        "min",
        lambda at: where(run(at).eq(longest[rows.row(at)]), position(rows.place(at)), 2**31 - 1),
    )
    return order.picked(outs, lambda row: indirect(end[row], rows.length))
