"""What `torch.export` knows and does not make public."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_unflatten

from . import OpOverload

__all__ = ["tree_leaves"]


def is_composite(op: OpOverload) -> bool:
    """Whether `torch.compile` always sees the ops that it is written in."""
    return bool(op._can_decompose())


def nest_results(program: ExportedProgram, leaves: Sequence[Any]) -> Any:
    return tree_unflatten(leaves, program.call_spec.out_spec)


def example_of(size: torch.SymInt, symbol: sympy.Symbol) -> int:
    return int(size.node.shape_env.backed_var_to_val[symbol])


def assumptions(size: torch.SymInt) -> Iterator[sympy.Basic]:
    """What the trace that `size` belongs to took for true of its sizes."""
    environment = size.node.shape_env
    deferred = [each for found in environment.deferred_runtime_asserts.values() for each in found]
    for each in (*environment.guards, *deferred):
        yield environment.replace(each.expr)
