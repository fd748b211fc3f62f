"""Scans beyond a plain sum: products, extremes with their indices, and weighted sums."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..ir import high_ir, scalar
from ..ir.enums import ReduceOp
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, position, where
from .common import Rows, converted, identity, replaced
from .fixed_point import scaled
from .pointwise import is_infinite
from .reductions import per_row, scan
from .registry import Meta, aten, lowers

_RADIX = 16
_LONGEST_ROW = 2**31
#: Bits after the point in a logarithm that is summed as an integer.
_LOG_BITS = 20


def scan_in_rounds(
    reduce_op: ReduceOp, x: Tensor, dim: int, carry: Callable[[Scalar, Indices, Indices], Scalar]
) -> Tensor:
    """A scan in which `carry(value, source, target)` says what a partial result is worth later on.

    After round r each element holds the result of the `_RADIX ** r` elements that end with it.
    """
    length = x.shape[dim]
    longest = length if isinstance(length, int) else _LONGEST_ROW

    def widen(partial: Tensor, stride: int) -> Tensor:
        def element(at: Indices, tap: Indices) -> Scalar:
            place = at[dim] - tap[0] * stride
            source = replaced(at, dim, place.within(length))
            value = carry(partial[source], source, at)
            return where(position(place) >= 0, value, identity(reduce_op, x.dtype))

        return high_ir.reduce(reduce_op, x.shape, [min(_RADIX, -(-longest // stride))], element)

    stride = 1
    while stride < longest:
        x, stride = widen(x, stride), stride * _RADIX
    return x


@lowers(aten.prod.default, aten.prod.dim_int)
def prod(out: Meta, x: Tensor, dim: int | None = None, *args: Any, **options: Any) -> Tensor:
    """After a zero or an infinity only signs count, and the rest must not overflow on its own."""
    rows = Rows(x.shape, dim)

    def factor(at: Indices) -> Scalar:
        return x[at].to(out.dtype)

    if not out.dtype.is_floating_point or rows.length in (0, 1):
        return per_row(out, rows, rows.reduce("mul", factor).__getitem__)
    first_stuck = rows.reduce(
        "min",
        lambda at: where(_is_ordinary(factor(at)), _LONGEST_ROW - 1, position(rows.place(at))),
    )

    def tamed(at: Indices) -> Scalar:
        is_late = position(rows.place(at)) > first_stuck[rows.row(at)]
        sign = where(factor(at) < 0, scalar.as_scalar(-1, factor(at).dtype), 1)
        return where(is_late & _is_ordinary(factor(at)), sign, factor(at))

    return per_row(out, rows, rows.reduce("mul", tamed).__getitem__)


def _is_ordinary(x: Scalar) -> Scalar:
    return (abs(x) > 0) & (abs(x) < math.inf)


@lowers(aten.cumprod.default)
def cumprod(out: Meta, x: Tensor, dim: int, **options: Any) -> Tensor:
    rows = Rows(x.shape, dim)
    wide = torch.int32 if out.dtype == torch.bool else scalar.widened(out.dtype)

    def factor(at: Indices) -> Scalar:
        return x[at].to(out.dtype).to(wide)

    if not wide.is_floating_point or rows.length in (0, 1):
        return out.of(scan("mul", rows, factor))
    # The exponents past which eager's accumulator, a double unless for halves, stays 0 or infinite.
    limits = (-151, 128) if out.dtype.itemsize == 2 else (-1076, 1024)
    return out.of(_running_product(rows, factor, *limits))


def _running_product(
    rows: Rows, factor: Callable[[Indices], Scalar], lowest: int, highest: int
) -> Callable[[Indices], Scalar]:
    """A scan multiplies stretches of a row, which may overflow where no running product does.

    So a first scan finds each product's exponent, and the second takes factors that are scaled by
    powers of two to keep every stretch near 1.
    """

    def is_ordinary(at: Indices) -> Scalar:
        return _is_ordinary(factor(at))

    def logarithm(at: Indices) -> Scalar:
        found = apply("log", where(is_ordinary(at), abs(factor(at)), 1))
        return apply("round", found * (2**_LOG_BITS / math.log(2))).to(torch.int32).to(torch.int64)

    total = scan("add", rows, logarithm)

    def exponent(at: Indices) -> Scalar:
        return total(at) >> _LOG_BITS

    def unless_in_range(at: Indices) -> Scalar:
        is_inside = is_ordinary(at) & (exponent(at) >= lowest) & (exponent(at) <= highest)
        return where(is_inside, _LONGEST_ROW - 1, position(rows.place(at)))

    first_outside = rows.reduce("min", unless_in_range)

    def balanced(at: Indices) -> Scalar:
        place = position(rows.place(at))
        before = rows.element(rows.row(at), [(rows.place(at) - 1).within(rows.length)])
        step = where(place > 0, exponent(before), 0) - exponent(at)
        value = scaled(factor(at), step.to(torch.int32))
        is_stuck = place.eq(first_outside[rows.row(at)]) & is_ordinary(at)
        return where(is_stuck, value * where(exponent(at) > 0, abs(value) * math.inf, 0), value)

    product = scan("mul", rows, balanced)

    def restored(at: Indices) -> Scalar:
        bounded = apply("min", apply("max", exponent(at), 2 * lowest), 2 * highest)
        return scaled(product(at), bounded.to(torch.int32))

    return restored


def _running_extreme(reduce_op: ReduceOp) -> Callable[..., tuple[Tensor, Tensor]]:
    def lower(outs: Sequence[Meta], x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """Eager names the last of equal extremes, and the last NaN."""
        rows = Rows(x.shape, dim)
        x = converted(x, torch.int32) if x.dtype == torch.bool else x
        best = scan(reduce_op, rows, x.__getitem__)

        def candidate(at: Indices) -> Scalar:
            return where(x[at].eq(best(at)) | x[at].is_nan(), position(rows.place(at)), 0)

        return outs[0].of(best), outs[1].of(scan("max", rows, candidate))

    return lower


lowers(aten.cummax.default)(_running_extreme("max"))
lowers(aten.cummin.default)(_running_extreme("min"))


@lowers(aten.logcumsumexp.default, aten._logcumsumexp.default)
def logcumsumexp(out: Meta, x: Tensor, dim: int) -> Tensor:
    """Sums are relative to the running maximum. Relative to the row's, early ones would vanish."""
    if x.rank == 0:
        return x
    running_max = scan("max", Rows(x.shape, dim), x.__getitem__)

    def below_max(value: Scalar, at: Indices) -> Scalar:
        return apply("exp", where(is_infinite(running_max(at)), -math.inf, value - running_max(at)))

    terms = high_ir.compute(x.shape, scalar.widened(x.dtype), lambda at: below_max(x[at], at))
    total = scan_in_rounds(
        "add", terms, dim, lambda value, source, at: value * below_max(running_max(source), at)
    )
    return out.of(
        lambda at: running_max(at) + where(is_infinite(running_max(at)), 0, apply("log", total[at]))
    )
