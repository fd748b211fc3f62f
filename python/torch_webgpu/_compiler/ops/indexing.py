"""Reads and writes at indices that come from the data."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import ReduceOp
from ..ir.high_ir import Source, Tensor
from ..ir.index import Indices
from ..ir.scalar import Read, Scalar, checked, where
from ..ir.sizes import Shape, Size
from . import affine
from .common import at_least_1d, broadcast, identity, operand, replaced, reshaped
from .pointwise import floor_divide
from .registry import Meta, aten, lowers
from .scattering import placed, scattered
from .unsupported import Unsupported


def fetched(x: Tensor, at: Indices) -> Scalar:
    """`x[at]`, in a form that keeps the checks in `at` alive.

    A check runs only if a result depends on it, and an element need not depend on its index: `x`
    may be expanded, constant or empty, or be computed along a dimension of one element.
    """
    found = x[at]
    checks = [check for each in at for check in high_ir.checks_of(each)]
    if isinstance(found, Read) and isinstance(found.tensor, Source):
        loaded = high_ir.checks_of(index.strided(found.indices, found.tensor.strides))
        checks = [check for check in checks if check not in loaded]
    is_good = functools.reduce(operator.and_, checks, scalar.TRUE)
    return where(is_good, found, scalar.as_scalar(0, found.exact))


@lowers(aten.embedding)
def embedding(out: Meta, table: Tensor, ids: Tensor, *args: Any, **options: Any) -> Tensor:
    return out.of(lambda at: fetched(table, (checked(ids[at[:-1]], table.shape[0]), at[-1])))


@lowers(aten.index_select.default)
def index_select(out: Meta, x: Tensor, dim: int, ids: Tensor) -> Tensor:
    source, chosen = at_least_1d(x), at_least_1d(ids)

    def element(at: Indices) -> Scalar:
        at = at or (index.ZERO,)
        return fetched(source, replaced(at, dim, checked(chosen[at[dim],], source.shape[dim])))

    return out.of(element)


@lowers(aten.gather.default)
def gather(out: Meta, x: Tensor, dim: int, ids: Tensor, sparse_grad: bool = False) -> Tensor:
    source = at_least_1d(x)
    if 0 in out.shape:
        return out.of(lambda _: 0)

    def element(at: Indices) -> Scalar:
        place = checked(ids[at], source.shape[dim])
        return fetched(source, replaced(at or (index.ZERO,), dim, place))

    return out.of(element)


def _advanced(
    x: Tensor, ids: Sequence[Tensor | None]
) -> tuple[Shape, Callable[[Indices], Indices]]:
    """The shape of `x[ids]`, and the function from its coordinates to those of `x`."""
    given = {dim: each for dim, each in enumerate(ids) if each is not None}
    if any(each.dtype in (torch.bool, torch.uint8) for each in given.values()):
        raise Unsupported("a mask selects a number of elements that depends on the data")
    rank = max(each.rank for each in given.values())
    columns = zip(*((1,) * (rank - each.rank) + each.shape for each in given.values()), strict=True)
    common = tuple(next((size for size in column if size != 1), 1) for column in columns)
    # The indices' dimensions stay in place if they are neighbours, and otherwise come first.
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    rest = [size for dim, size in enumerate(x.shape) if dim not in given]

    def locate(at: Indices) -> Indices:
        own, others = at[first : first + rank], iter((*at[:first], *at[first + rank :]))
        return tuple(
            checked(broadcast(given[dim], own), size, wrap=True) if dim in given else next(others)
            for dim, size in enumerate(x.shape)
        )

    return (*rest[:first], *common, *rest[first:]), locate


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index_(out: Meta, x: Tensor, ids: Sequence[Tensor | None]) -> Tensor:
    _, locate = _advanced(x, ids)
    return out.of(lambda at: fetched(x, locate(at)))


def _are_distinct(ids: Tensor, size: Size) -> bool:
    """Whether no two of `ids` name one of `size` places, as with `arange(n) + start`."""
    if ids.numel == 1:
        return True
    (along,) = index.axes((ids.numel,))
    value = affine.spelled_out(reshaped(ids, (ids.numel,))[along,])
    # `index_copy` replaces a negative index by one that is out of range, whose write is skipped.
    if isinstance(value, scalar.Select) and value is _refusing_negatives(value.no):
        return affine.addends(value.no, along) is not None
    # Of more indices than places, a negative one could meet a positive one.
    return sizes.at_most(ids.numel, size) and affine.addends(value, along) is not None


def _refusing_negatives(number: Scalar) -> Scalar:
    return where(number < 0, torch.iinfo(number.dtype).max, number)


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    out: Meta, x: Tensor, ids: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    given = [(dim, each) for dim, each in enumerate(ids) if each is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.bool, torch.uint8) and values.numel == 1:
        (first, mask), value = given[0], reshaped(values, (), out.dtype)[()]

        def element(at: Indices) -> Scalar:
            is_hit = mask[at[first : first + mask.rank]].to(torch.bool)
            return where(is_hit, x[at] + value if accumulate else value, x[at])

        return out.of(element)

    domain, locate = _advanced(x, ids)
    values = reshaped(values, values.shape[max(values.rank - len(domain), 0) :])

    def written(at: Indices) -> Scalar:
        return broadcast(values, at).to(out.dtype)

    if not accumulate and all(_are_distinct(each, x.shape[dim]) for dim, each in given):
        return placed(x, domain, locate, written)
    return scattered(x, domain, locate, written, "add" if accumulate else None)


@lowers(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(
    out: Meta, x: Tensor, dim: int, ids: Tensor, source: Any, reduce: str | None = None
) -> Tensor:
    reduce_ops: dict[str | None, ReduceOp | None] = {None: None, "add": "add", "multiply": "mul"}
    return scatter_along(x, dim, ids, source, reduce_ops[reduce])


@lowers(aten.scatter_add.default)
def scatter_add(out: Meta, x: Tensor, dim: int, ids: Tensor, source: Tensor) -> Tensor:
    return scatter_along(x, dim, ids, source, "add")


def scatter_along(
    x: Tensor, dim: int, ids: Tensor, source: Any, reduce_op: ReduceOp | None
) -> Tensor:
    if 0 in ids.shape:
        return x
    base, chosen = at_least_1d(x), at_least_1d(ids)

    def locate(at: Indices) -> Indices:
        return replaced(at, dim, checked(chosen[at], base.shape[dim]))

    def value(at: Indices) -> Scalar:
        found = (
            at_least_1d(source)[at] if isinstance(source, Tensor) else operand(source, at, x.dtype)
        )
        return found.to(x.dtype)

    return reshaped(scattered(base, chosen.shape, locate, value, reduce_op), x.shape)


_REDUCTIONS: dict[str, ReduceOp] = {
    "sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min",
}  # fmt: skip


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    out: Meta,
    x: Tensor,
    dim: int,
    ids: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    reduce_op, start = _REDUCTIONS[reduce], x
    hits = scatter_along(high_ir.compute(x.shape, torch.int32, lambda _: 0), dim, ids, 1, "add")
    if not include_self:
        start = out.of(lambda at: where(hits[at] > 0, identity(reduce_op, x.dtype), x[at]))
    total = scatter_along(start, dim, ids, source, reduce_op)
    if reduce != "mean":
        return total

    def mean(at: Indices) -> Scalar:
        count = scalar.apply("max", hits[at] + int(include_self), 1).to(total[at].dtype)
        return total[at] / count if x.dtype.is_floating_point else floor_divide(total[at], count)

    return out.of(mean)


@lowers(aten.index_reduce.default)
def index_reduce(
    out: Meta, x: Tensor, dim: int, ids: Tensor, source: Tensor, reduce: str, **options: bool
) -> Tensor:
    source, ids = at_least_1d(source), at_least_1d(ids)
    spread = high_ir.compute(source.shape, ids.dtype, lambda at: ids[at[dim],])
    return scatter_reduce(out, x, dim, spread, source, reduce, **options)


def _flat_place(x: Tensor, number: Scalar) -> Indices:
    return (checked(number, x.numel, wrap=True),)


@lowers(aten.take.default)
def take(out: Meta, x: Tensor, ids: Tensor) -> Tensor:
    flat = reshaped(x, (x.numel,))
    return out.of(lambda at: fetched(flat, _flat_place(x, ids[at])))


@lowers(aten.put.default)
def put(out: Meta, x: Tensor, ids: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    value = reshaped(source, ids.shape).__getitem__
    reduce_op: ReduceOp | None = "add" if accumulate else None
    flat = reshaped(x, (x.numel,))
    found = scattered(flat, ids.shape, lambda at: _flat_place(x, ids[at]), value, reduce_op)
    return reshaped(found, x.shape)
