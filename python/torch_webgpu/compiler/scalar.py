"""What a user's formula for an op is written with. Mistakes are reported where they are made."""

import typing

import torch

from .._compiler.ir import scalar
from .._compiler.ir.enums import Op
from .._compiler.ir.scalar import Operand, Scalar

__all__ = ["Scalar", "apply", "where"]


def apply(op: Op, *operands: Operand) -> Scalar:
    """The scalar primitive `op`, such as `"sin"`, of operands that are promoted to one dtype."""
    if op not in (known := typing.get_args(Op)):
        raise ValueError(f"There is no scalar op {op!r}. Fix: use one of {', '.join(known)}.")
    return scalar.apply(op, *operands)


def where(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    """`yes` where `condition` holds, and otherwise `no`."""
    if not isinstance(condition, Scalar) or condition.dtype != torch.bool:
        raise TypeError(
            "The condition of `where` is not a boolean Scalar. Fix: compare with a method or an "
            "ordering, as in `x.eq(0)` or `x < 0`, since `x == 0` gives a Python bool."
        )
    return scalar.where(condition, yes, no)
