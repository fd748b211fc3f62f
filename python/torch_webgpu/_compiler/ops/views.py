"""Ops that only move elements. They are index arithmetic, and need no kernel of their own."""

import itertools
from collections.abc import Sequence
from typing import Any

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Concatenation, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, in_range, where
from ..ir.sizes import Size
from .common import broadcast, replaced, reshaped
from .registry import Meta, StorageView, aten, lowers
from .unsupported import Unsupported

#: A concatenation of up to this many parts fuses into its readers, each of which loads from every
#: part. Beyond that each part is copied into place.
MOST_FUSED_PARTS = 4


@lowers(aten.alias, aten.detach, aten.clone, aten.lift_fresh, aten.lift_fresh_copy)
def same(out: Meta, x: Tensor, **options: Any) -> Tensor:
    return x


@lowers(aten._assert_tensor_metadata)
def nothing(out: None, *args: Any, **kwargs: Any) -> None:
    """Tracing has already checked it."""


@lowers(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
def view(out: Meta, x: Tensor, *args: Any) -> Tensor:
    return reshaped(x, out.shape)


@lowers(aten.expand)
def expand(out: Meta, x: Tensor, *args: Any, **options: Any) -> Tensor:
    return out.of(lambda at: broadcast(x, at))


@lowers(aten.permute)
def permute(out: Meta, x: Tensor, dims: Sequence[int]) -> Tensor:
    order = [dim % x.rank for dim in dims]
    return out.of(lambda at: x[[at[order.index(dim)] for dim in range(x.rank)]])


def from_start(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative."""
    if sizes.at_most(0, position) or sizes.at_most(position, -1):
        return position if sizes.at_most(0, position) else position + size
    return position - size * sizes.maximum(sizes.minimum(position, 0), -1)


def _slice_start(start: Size | None, size: Size) -> Size:
    return 0 if start is None else sizes.maximum(from_start(start, size), 0)


@lowers(aten.slice.Tensor)
def slice_(
    out: Meta, x: Tensor, dim: int = 0, start: Size | None = None, end: Any = None, step: Size = 1
) -> Tensor:
    first = _slice_start(start, x.shape[dim])
    return out.of(lambda at: x[replaced(at, dim, at[dim] * step + first)])


@lowers(aten.select.int)
def select(out: Meta, x: Tensor, dim: int, position: Size) -> Tensor:
    dim %= x.rank
    chosen = index.as_index(from_start(position, x.shape[dim]))
    return out.of(lambda at: x[(*at[:dim], chosen, *at[dim:])])


@lowers(aten.split_with_sizes.default)
def split(outs: Sequence[Meta], x: Tensor, lengths: Sequence[Size], dim: int = 0) -> list[Tensor]:
    starts = itertools.accumulate([0, *lengths])
    return [slice_(out, x, dim, start) for out, start in zip(outs, starts, strict=False)]


@lowers(aten.flip)
def flip(out: Meta, x: Tensor, dims: Sequence[int]) -> Tensor:
    flipped = {dim % max(x.rank, 1) for dim in dims}
    return out.of(
        lambda at: x[[x.shape[d] - 1 - i if d in flipped else i for d, i in enumerate(at)]]
    )


@lowers(aten.repeat)
def repeat(out: Meta, x: Tensor, counts: Any) -> Tensor:
    lead = len(out.shape) - x.rank
    return out.of(lambda at: x[[i % size for i, size in zip(at[lead:], x.shape, strict=True)]])


@lowers(aten.diagonal.default)
def diagonal(out: Meta, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    def element(at: Indices) -> Scalar:
        along = {dim1 % x.rank: at[-1] + max(-offset, 0), dim2 % x.rank: at[-1] + max(offset, 0)}
        rest = iter(at)
        return x[[along[dim] if dim in along else next(rest) for dim in range(x.rank)]]

    return out.of(element)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(
    out: Meta, base: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    def element(at: Indices) -> Scalar:
        rest = [i for dim, i in enumerate(at) if dim not in (dim1 % base.rank, dim2 % base.rank)]
        along = at[dim1 if offset >= 0 else dim2].within(source.shape[-1])
        is_hit = scalar.position(at[dim2] - at[dim1]).eq(offset)
        return where(is_hit, source[(*rest, along)].to(out.dtype), base[at])

    return base if 0 in source.shape else out.of(element)


@lowers(aten.unfold)
def unfold(out: Meta, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if x.rank == 0:
        return reshaped(x, out.shape)
    dim %= x.rank
    return out.of(lambda at: x[replaced(at[:-1], dim, at[dim] * step + at[-1])])


@lowers(aten.as_strided.default)
def as_strided(
    out: Meta, storage: StorageView, shape: Any, strides: Sequence[Size], offset: Any = None
) -> Tensor:
    base, base_strides = storage.base, storage.strides
    end = sizes.example(storage.start + sizes.span(out.shape, strides))
    fits = sizes.example(storage.start) >= 0 and end <= sizes.example(
        sizes.span(base.shape, storage.strides)
    )
    if 0 not in out.shape and not (fits and sizes.is_dense(base.shape, base_strides)):
        raise Unsupported(
            "it reads storage outside its tensor", "pass the tensor that owns the storage"
        )

    def element(at: Indices) -> Scalar:
        place = index.strided(at, strides) + storage.start
        return base[index.unflatten(place, base.shape, base_strides)]

    return out.of(element)


def padded(x: Tensor, at: Sequence[Index], outside: scalar.Operand) -> Scalar:
    """The element at `at`, or `outside` if that lies beyond the tensor."""
    inside: Scalar = scalar.TRUE
    for i, size in zip(at, x.shape, strict=True):
        inside &= in_range(i, size)
    value = x[[i.within(size) for i, size in zip(at, x.shape, strict=True)]]
    return where(inside, value, scalar.as_scalar(outside, x.dtype))


@lowers(aten.constant_pad_nd)
def constant_pad(out: Meta, x: Tensor, widths: Sequence[Size], value: Any = 0) -> Tensor:
    before = [0] * (x.rank - len(widths) // 2) + list(widths[::2])[::-1]
    return out.of(
        lambda at: padded(x, [i - width for i, width in zip(at, before, strict=True)], value)
    )


@lowers(aten.cat.default)
def cat(out: Meta, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = [tensor for tensor in tensors if 0 not in tensor.shape]
    starts = list(itertools.accumulate([0, *(part.shape[dim] for part in parts)]))

    def write(part: Tensor, start: Size) -> high_ir.Write:
        def element(at: Indices) -> tuple[Indices, Scalar]:
            return replaced(at, dim, at[dim] + start), part[at].to(out.dtype)

        return high_ir.write(out.shape, part.shape, element)

    if len(parts) > MOST_FUSED_PARTS:
        return Concatenation(out.shape, out.dtype, tuple(map(write, parts, starts)))

    def element(at: Indices) -> scalar.Operand:
        found: Scalar | None = None
        for part, start, end in reversed(list(zip(parts, starts, starts[1:], strict=False))):
            value = part[replaced(at, dim, (at[dim] - start).within(part.shape[dim]))].to(out.dtype)
            is_here = scalar.position(at[dim]) < scalar.position(end)
            found = value if found is None else where(is_here, value, found)
        return 0 if found is None else found

    return out.of(element)


@lowers(aten.slice_scatter)
def slice_scatter(
    out: Meta,
    base: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Any = None,
    step: Size = 1,
) -> Tensor:
    first, length = _slice_start(start, base.shape[dim]), source.shape[dim]

    def element(at: Indices) -> Scalar:
        offset, reach = at[dim] - first, (length - 1) * step + 1
        is_hit = in_range(offset, reach)
        if step != 1:
            is_hit &= scalar.position(offset.within(reach) % step).eq(0)
        value = source[replaced(at, dim, offset.within(reach) // step)]
        return where(is_hit, value.to(out.dtype), base[at])

    return base if length == 0 else out.of(element)


@lowers(aten.select_scatter)
def select_scatter(out: Meta, base: Tensor, source: Tensor, dim: int, position: Size) -> Tensor:
    dim %= base.rank
    chosen = scalar.position(from_start(position, base.shape[dim]))

    def element(at: Indices) -> Scalar:
        value = source[(*at[:dim], *at[dim + 1 :])].to(out.dtype)
        return where(scalar.position(at[dim]).eq(chosen), value, base[at])

    return out.of(element)
