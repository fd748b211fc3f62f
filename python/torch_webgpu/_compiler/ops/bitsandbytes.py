"""bitsandbytes' NF4 and FP4 weights, read where they lie. A code picks one of sixteen floats."""

import functools
import importlib
from collections.abc import Callable, Sequence

import torch

from ..._torch import private
from ..ir import high_ir, index, scalar
from ..ir.high_ir import Materialized, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar
from .common import reshaped
from .matmul import Contraction
from .registry import Meta, lowers
from .unsupported import Unsupported

#: The scales that share one scale of their own, when they are quantized too.
_NESTED_BLOCK = 256


@functools.cache
def _levels(kind: str) -> list[float]:
    with private.unset_fake_temporarily():
        library = importlib.import_module("bitsandbytes.functional")
        return list(library.get_4bit_type(kind, device="cpu").tolist())


def _weights(data: Tensor, scales: Tensor, block: int, kind: str) -> Callable[[Index], Scalar]:
    """The weight at each flat position. The first of two has the high bits of their byte."""
    if data.dtype != torch.uint8:
        raise Unsupported(f"its codes are stored as {data.dtype}", "use quant_storage=torch.uint8")
    (number,), level = index.axes([16]), scalar.as_scalar(0, torch.float32)
    for code, value in enumerate(_levels(kind)):
        level = scalar.where(scalar.position(number).eq(code), value, level)
    table, flat = Materialized((16,), torch.float32, level), reshaped(data, [data.numel])

    def weight(at: Index) -> Scalar:
        code = flat[at // 2,] >> scalar.position(4 - at % 2 * 4) & 15
        looked_up = table[scalar.indirect(code, 16),]
        return scalar.Dequantize(torch.float32, looked_up, scales[at // block,], None)

    return weight


@lowers("bitsandbytes.dequantize_4bit.default")
def dequantize_4bit(
    out: Meta, data: Tensor, scales: Tensor, block: int, kind: str, *_: object
) -> Tensor:
    weight = _weights(data, scales, block, kind)
    return out.of(lambda at: weight(index.flatten(at, out.shape)))


@lowers("bitsandbytes.gemm_4bit.default")
def gemm_4bit(
    out: Meta,
    x: Tensor,
    data: Tensor,
    shape: Sequence[int],
    absmax: Tensor,
    block: int,
    kind: str,
    bias: Tensor | None = None,
    absmax_8bit: Tensor | None = None,
    absmax_code: Tensor | None = None,
    absmax_offset: Tensor | None = None,
) -> Tensor:
    scales = absmax
    if absmax_8bit is not None and absmax_code is not None and absmax_offset is not None:

        def scale(at: Indices) -> Scalar:
            level = absmax_code[scalar.indirect(absmax_8bit[at], 256),]
            return level * absmax[at[0] // _NESTED_BLOCK,] + absmax_offset[()]

        scales = high_ir.compute(absmax_8bit.shape, torch.float32, scale)
    weight = _weights(data, scales, block, kind)
    product = Contraction(
        [(), x.shape[:-1], shape[:1], shape[1:]],
        lambda _, row, k: x[(*row, *k)],
        lambda _, column, k: weight(index.flatten((*column, *k), shape)).to(x.dtype),
    )

    def element(at: Indices) -> Scalar:
        total = product((), at[:-1], at[-1:])
        return total if bias is None else total + bias[at[-1:]]

    return out.of(element)
