"""Reductions and scans. Half types accumulate in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import ReduceOp
from ..ir.high_ir import Scan, Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, indirect, where
from .common import Rows, count, reshaped
from .float_bits import ordered
from .registry import Meta, aten, lowers, prims

Dims = int | Sequence[int] | None

#: A row of this length is split over workgroups, so each pass over it takes two dispatches.
LONG_ROW = 1 << 14
#: A part of such a row is worth a reduction of its own from this length.
LONG_PART = 256


def per_row(out: Meta, rows: Rows, value: Callable[[Indices], Scalar]) -> Tensor:
    return reshaped(high_ir.compute(rows.shape, out.dtype, value), out.shape)


def _reduction(reduce_op: ReduceOp) -> Callable[..., Tensor]:
    def lower(
        out: Meta, x: Tensor, dim: Dims = None, keepdim: bool = False, **options: Any
    ) -> Tensor:
        rows = Rows(x.shape, dim)
        return per_row(
            out, rows, rows.reduce(reduce_op, lambda at: x[at].to(out.dtype)).__getitem__
        )

    return lower


lowers(aten.sum.default, aten.sum.dim_IntList, prims.sum)(_reduction("add"))
lowers(aten.amax, aten.max.default)(_reduction("max"))
lowers(aten.amin, aten.min.default)(_reduction("min"))


@lowers(aten.any.default, aten.any.dim, aten.any.dims)
def any_(out: Meta, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if isinstance(dim, Sequence) and not dim:
        return out.of(lambda at: x[at].to(torch.bool))
    rows = Rows(x.shape, dim)
    return per_row(out, rows, rows.reduce("add", lambda at: x[at].to(torch.bool)).__getitem__)


@lowers(aten.mean.default, aten.mean.dim)
def mean(out: Meta, x: Tensor, dim: Dims = None, keepdim: bool = False, **options: Any) -> Tensor:
    rows = Rows(x.shape, dim)
    return per_row(out, rows, rows.mean(lambda at: x[at].to(scalar.widened(out.dtype))))


def moments(x: Tensor, rows: Rows, correction: Any = 0) -> tuple[Callable[[Indices], Scalar], ...]:
    """Each row's mean and variance. Two passes, since a large mean would cancel in one."""
    centre = rows.mean(x.__getitem__)

    def squared_deviation(at: Indices) -> Scalar:
        deviation = x[at] - centre(rows.row(at))
        return deviation * deviation

    total = rows.reduce("add", squared_deviation)
    return centre, lambda row: total[row] / _freedom(rows, correction, total.dtype)


def _freedom(rows: Rows, correction: Any, dtype: torch.dtype) -> Scalar:
    length = count(rows.length, dtype)
    return length if correction == 0 else apply("max", length - correction, 0)


def _pooled_moments(
    x: Tensor, rows: Rows, correction: Any
) -> tuple[Callable[[Indices], Scalar], ...]:
    """As `moments`, from those along the last dimension, as of each channel in a group norm.

    Those are a row or a column of a matrix, whether the channels are first in memory or last.
    """
    lead, length = x.shape[:-1], x.shape[-1]
    matrix = reshaped(x, (sizes.product(lead), length))
    own_centre, own_variance = moments(matrix, Rows(matrix.shape, 1))
    parts = Rows(lead, rows.dims[:-1])
    centre = parts.mean(lambda at: own_centre((index.flatten(at, lead),)))

    def spread(at: Indices) -> Scalar:
        part = (index.flatten(at, lead),)
        deviation = own_centre(part) - centre(parts.row(at))
        return own_variance(part) + deviation * deviation

    total = parts.reduce("add", spread)
    share = count(length, total.dtype) / _freedom(rows, correction, total.dtype)
    return centre, lambda row: total[row] * share


@lowers(aten.var_mean.correction)
def var_mean(
    outs: Sequence[Meta],
    x: Tensor,
    dim: Dims = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> tuple[Tensor, ...]:
    rows = Rows(x.shape, dim)
    is_grouped = x.rank > 2 and rows.dims == [x.rank - 2, x.rank - 1] and 1 not in rows.inner
    is_long = sizes.example(rows.length) >= LONG_ROW and sizes.example(x.shape[-1]) >= LONG_PART
    find = _pooled_moments if is_grouped and is_long else moments
    centre, variance = find(x, rows, 1 if correction is None else correction)
    return per_row(outs[0], rows, variance), per_row(outs[1], rows, centre)


@lowers(aten.var.correction)
def var(out: Meta, *args: Any, **kwargs: Any) -> Tensor:
    return var_mean((out, out), *args, **kwargs)[0]


def _extreme(reduce_op: ReduceOp) -> Callable[..., tuple[Tensor, Tensor]]:
    def in_one_pass(outs: Sequence[Meta], x: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        def tag(at: Indices) -> Scalar:
            """An int64 that sorts by the element and then by its place."""
            key = ~ordered(x[at]) if reduce_op == "max" else ordered(x[at])
            high = where(x[at].is_nan(), -(2**31), key).to(torch.int64) << 32
            return high | scalar.position(rows.place(at)).to(torch.int64)

        tags = rows.reduce("min", tag)
        first = high_ir.compute(rows.shape, torch.int32, tags.__getitem__)

        def value(row: Indices) -> Scalar:
            place = indirect(first[row], rows.length)
            return x[rows.element(row, index.unflatten(place, rows.inner))]

        return per_row(outs[0], rows, value), per_row(outs[1], rows, first.__getitem__)

    def lower(
        outs: Sequence[Meta], x: Tensor, dim: Dims = None, keepdim: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The extreme, and the first place that holds it. A NaN is the extreme of its row."""
        rows = Rows(x.shape, dim)
        if x.dtype.itemsize <= 4 and sizes.example(rows.length) >= LONG_ROW:
            return in_one_pass(outs, x, rows)
        best = rows.reduce(reduce_op, x.__getitem__)

        def candidate(at: Indices) -> Scalar:
            is_best = x[at].eq(best[rows.row(at)]) | x[at].is_nan()
            return where(is_best, scalar.position(rows.place(at)), 2**31 - 1)

        place = rows.reduce("min", candidate)
        return per_row(outs[0], rows, best.__getitem__), per_row(outs[1], rows, place.__getitem__)

    return lower


def _place_of_extreme(reduce_op: ReduceOp) -> Callable[..., Tensor]:
    return lambda out, *args, **kwargs: _extreme(reduce_op)((out, out), *args, **kwargs)[1]


lowers(aten.max.dim)(_extreme("max"))
lowers(aten.min.dim)(_extreme("min"))
lowers(aten.argmax)(_place_of_extreme("max"))
lowers(aten.argmin)(_place_of_extreme("min"))


def scan(
    reduce_op: ReduceOp, rows: Rows, element: Callable[[Indices], Scalar]
) -> Callable[[Indices], Scalar]:
    """The running result along rows of one dimension, as a function of the element."""
    if rows.length == 1:
        return element
    shape = (*rows.shape, *rows.inner)
    axes = index.axes(shape)
    body = element(rows.element(axes[:-1], axes[-1:]))
    running = Scan(shape, body.dtype, body, reduce_op)
    return lambda at: running[(*rows.row(at), *rows.along(at))]


def _cumulative(reduce_op: ReduceOp) -> Callable[..., Tensor]:
    def lower(out: Meta, x: Tensor, dim: int, **options: Any) -> Tensor:
        wide = torch.int32 if out.dtype == torch.bool else scalar.widened(out.dtype)
        return out.of(scan(reduce_op, Rows(x.shape, dim), lambda at: x[at].to(out.dtype).to(wide)))

    return lower


lowers(aten.cumsum.default)(_cumulative("add"))
