"""Matrix products, which become GEMM and GEMV kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..ir import high_ir, index, sizes
from ..ir.enums import Precision
from ..ir.high_ir import Gemm, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, as_scalar, where
from ..ir.sizes import Size
from .common import operand
from .pointwise import scaled
from .precision import of_products
from .registry import Meta, aten, lowers

T = TypeVar("T")

#: An element of an operand, from the coordinates of the batch, of its row or column, and of K.
GemmOperand = Callable[[Indices, Indices, Indices], Scalar]


class Contraction:
    """`Σ left · right` as a GEMM whose batch, rows, columns and K may each be several axes."""

    def __init__(
        self,
        shapes: Sequence[Sequence[Size]],
        left: GemmOperand,
        right: GemmOperand,
        precision: Precision = "exact",
    ) -> None:
        """`shapes` holds those four, in that order."""
        self._shapes = shapes

        def element(outer: Indices, inner: Indices) -> Scalar:
            batch, row, column, k = map(index.unflatten, (*outer, *inner), shapes)
            return left(batch, row, k) * right(batch, column, k)

        *outer, inner = map(sizes.product, shapes)
        self._result = high_ir.reduce(
            "add", outer, [inner], element, functools.partial(Gemm, precision=precision)
        )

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
    product = Contraction(
        [left.shape[:-2], left.shape[-2:-1], right.shape[-1:], left.shape[-1:]],
        lambda batch, row, k: left[(*batch, *row, *k)],
        lambda batch, column, k: right[(*batch, *k, *column)],
        of_products(),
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
        total = value + scaled(operand(bias, at, out.dtype), beta)
        return with_bias(value, total, beta, value.dtype, where)

    return out.of(element)


def with_bias(product: T, total: T, beta: Any, dtype: torch.dtype, select: Callable[..., T]) -> T:
    """With a beta of zero, eager ignores even a NaN in the bias."""
    if isinstance(beta, int | float | complex):
        return total if beta else product
    return select(as_scalar(beta, dtype).eq(0), product, total)
