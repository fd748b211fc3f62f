"""Matrix products."""

from collections.abc import Callable, Sequence
from typing import Any

from ..ir import high_ir, index, sizes
from ..ir.high_ir import Matmul, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, as_scalar, where
from ..ir.sizes import Size
from .common import operand
from .pointwise import scaled
from .registry import Meta, aten, lowers

#: An element of a factor, from the batch, the factor's own coordinates, and the inner ones.
Factor = Callable[[Indices, Indices, Indices], Scalar]


class Product:
    """`Σ left · right`, where each of batch, rows, columns and inner may be several dimensions."""

    def __init__(self, shapes: Sequence[Sequence[Size]], left: Factor, right: Factor) -> None:
        """`shapes` holds those four, in that order."""
        self._shapes = shapes

        def element(outer: Indices, inner: Indices) -> Scalar:
            batch, row, column, depth = map(index.unflatten, (*outer, *inner), shapes)
            return left(batch, row, depth) * right(batch, column, depth)

        *outer, inner = map(sizes.product, shapes)
        self._result = high_ir.reduce("add", outer, [inner], element, Matmul)

    def __call__(
        self, batch: Sequence[Index], row: Sequence[Index], column: Sequence[Index]
    ) -> Scalar:
        return self._result[list(map(index.flatten, (batch, row, column), self._shapes))]


def _product(left: Tensor, right: Tensor) -> Callable[[Indices], Scalar]:
    """The elements of a product of matrices with equal batch dimensions."""
    if left.dtype != right.dtype:
        raise RuntimeError(
            f"mat1 and mat2 must have the same dtype, but got {left.dtype} and {right.dtype}. "
            "Fix: convert one of them."
        )
    product = Product(
        [left.shape[:-2], left.shape[-2:-1], right.shape[-1:], left.shape[-1:]],
        lambda batch, row, depth: left[(*batch, *row, *depth)],
        lambda batch, column, depth: right[(*batch, *depth, *column)],
    )
    return lambda at: product(at[:-2], at[-2:-1], at[-1:])


@lowers(aten.mm.default, aten.bmm.default)
def matmul(out: Meta, left: Tensor, right: Tensor) -> Tensor:
    return out.of(_product(left, right))


@lowers(aten.addmm.default, aten.baddbmm.default)
def addmm(
    out: Meta, bias: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    product = _product(left, right)

    def element(at: Indices) -> Scalar:
        value = scaled(product(at), alpha)
        # With a beta of zero, eager ignores even a NaN in the bias.
        if beta == 0:
            return value
        total = value + scaled(operand(bias, at, out.dtype), beta)
        is_dynamic = not isinstance(beta, int | float)
        return where(as_scalar(beta, value.dtype).eq(0), value, total) if is_dynamic else total

    return out.of(element)
