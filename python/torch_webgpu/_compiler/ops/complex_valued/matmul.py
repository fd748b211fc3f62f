"""A complex matrix product is one real GEMM, with twice the columns and twice the K."""

from collections.abc import Callable
from typing import Any

from ...ir import complex_ir
from ...ir.complex_ir import IMAG, REAL, Complex, ComplexScalar
from ...ir.high_ir import Tensor
from ...ir.index import Indices
from ...ir.scalar import Scalar, position, where
from ..matmul import Contraction, with_bias
from ..registry import Meta, aten
from .arithmetic import complex_operand, result, scaled
from .registry import lowers_complex


def _product(left: Tensor, right: Tensor) -> Callable[[Indices], ComplexScalar]:
    if not (isinstance(left, Complex) and isinstance(right, Complex) and left.dtype == right.dtype):
        raise RuntimeError(
            f"mat1 and mat2 must have the same dtype, but got {left.dtype} and {right.dtype}. "
            "Fix: convert one of them."
        )

    def block(batch: Indices, column: Indices, k: Indices) -> Scalar:
        """The element c + di as the matrix [[c, d], [-d, c]]."""
        value = right.at((*batch, k[0], column[0])).part((k[1] + column[1]) % 2)
        return where(position(column[1]) < position(k[1]), -value, value)

    product = Contraction(
        [left.shape[:-2], left.shape[-2:-1], (right.shape[-1], 2), (left.shape[-1], 2)],
        lambda batch, row, k: left.at((*batch, *row, k[0])).part(k[1]),
        block,
    )
    return lambda at: ComplexScalar(
        *(product(at[:-2], at[-2:-1], (at[-1], part)) for part in (REAL, IMAG))
    )


@lowers_complex(aten.mm.default, aten.bmm.default)
def matmul(out: Meta, left: Tensor, right: Tensor) -> Tensor:
    return result(out, _product(left, right))


@lowers_complex(aten.addmm.default, aten.baddbmm.default)
def addmm(
    out: Meta, bias: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    product = _product(left, right)

    def element(at: Indices) -> ComplexScalar:
        value = scaled(product(at), alpha)
        total = value + scaled(complex_operand(bias, at, out.dtype), beta)
        return with_bias(value, total, beta, value.real.dtype, complex_ir.where)

    return result(out, element)
