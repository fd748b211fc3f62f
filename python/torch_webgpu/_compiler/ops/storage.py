"""Writes that address a tensor's storage. Mutating an `as_strided` view becomes one."""

from collections.abc import Sequence

from ..ir import high_ir, index, sizes
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.sizes import Size
from .registry import Meta, Placed, aten, lowers
from .scattering import scattered


@lowers(aten.as_strided_scatter.default)
def as_strided_scatter(
    out: Meta,
    target: Placed,
    source: Tensor,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None = None,
) -> Tensor:
    """Lays the tensor out as eager stores it, writes there, and reads it back."""
    x, start = target.tensor, target.offset if offset is None else offset
    if 0 in x.shape or 0 in source.shape:
        return x
    end = target.offset + sizes.span(x.shape, target.strides)
    length = (sizes.maximum(end, start + sizes.span(source.shape, strides)),)

    def own(at: Indices) -> Indices:
        return (index.strided(at, target.strides) + target.offset,)

    def viewed(at: Indices) -> Indices:
        return (index.strided(at, strides) + start,)

    blank = high_ir.compute(length, x.dtype, lambda _: 0)
    before = high_ir.updated(blank, high_ir.write(length, x.shape, lambda at: (own(at), x[at])))
    after = scattered(before, source.shape, viewed, lambda at: source[at].to(x.dtype))
    return out.of(lambda at: after[own(at)])
