"""The op through which decompositions call a routine. `docs/reference/low-ir.md` lists them."""

from collections.abc import Sequence
from typing import Any

import torch

from ..ir import complex_ir, high_ir, scalar, sizes
from ..ir.high_ir import Routine, Scatter, Tensor
from ..ir.index import Indices
from ..ir.sizes import Size
from .common import Rows, broadcast
from .registry import Meta, lowers

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
# The last two dimensions are column and row, and those of `given` are step and number.
_library.define("routine(str name, Tensor columns, SymInt steps, Tensor? given) -> Tensor")
ROUTINE = torch.ops.torch_webgpu.routine.default


@torch.library.register_fake(ROUTINE, lib=_library)
def _traced(name: str, columns: torch.Tensor, steps: int, given: Any) -> torch.Tensor:
    return columns.new_empty(columns.shape)


@lowers(ROUTINE)
def routine(out: Meta, name: str, x: Tensor, steps: Size, given: Tensor | None) -> Tensor:
    *batch, columns, rows = x.shape
    operands: tuple[Tensor, ...] = ()
    if given is not None:
        if sizes.product(given.shape[:-2]) == 1:
            # All matrices share it, so their columns count as those of one.
            batch, columns = [1] * len(batch), sizes.product(x.shape[:-1])
        shape = (*batch, *given.shape[-2:])
        operands = (Scatter(shape, x.dtype, (_filling(shape, given),)),)
    attributes = (sizes.product(batch), columns, rows, steps)
    return Routine(x.shape, x.dtype, (_filling(x.shape, x),), name, attributes, operands)


def _filling(shape: Sequence[Size], source: Tensor) -> high_ir.Write:
    return high_ir.write(shape, shape, lambda at: (at, broadcast(source, at)))


def with_info_checked(result: Tensor, info: Tensor) -> Tensor:
    """`result`, where no host checks that `info` is zero. Any other is an index fault."""

    def checked(at: Indices) -> scalar.Scalar:
        return scalar.Checked(torch.int32, info[at], 1)

    if 0 in info.shape:
        return result
    if isinstance(result, complex_ir.Complex):
        return complex_ir.of_parts(with_info_checked(result.real, info), result.imag)
    least = Rows(info.shape, None).reduce("min", checked)[()]
    return high_ir.compute(
        result.shape, result.dtype, lambda at: scalar.where(least >= 0, result[at], 0)
    )
