"""Lets a program add an elementwise op, as `docs/internals/adding-an-op.md` shows."""

from collections.abc import Callable
from typing import Any

from ..._compiler.ir.scalar import Scalar
from ..._compiler.ops import pointwise
from ..._compiler.ops.decompositions import forget_table
from ..._torch import private

Formula = Callable[..., Scalar]


def elementwise(*targets: Any, arity: int) -> Callable[[Formula], Formula]:
    """Lowers the ops `targets` with a formula, in place of any decomposition that they have.

    The formula's first `arity` arguments come as elements in the result's dtype.
    """
    for target in targets:
        if not isinstance(target, private.OpOverload | private.OpOverloadPacket):
            raise TypeError(
                f"Cannot lower {target!r}, which is not an operator. "
                "Fix: name one from torch.ops, such as torch.ops.aten.sin."
            )

    def register(formula: Formula) -> Formula:
        pointwise.elementwise(*targets, arity=arity)(formula)
        forget_table()
        return formula

    return register
