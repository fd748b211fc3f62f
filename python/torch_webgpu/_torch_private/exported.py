"""What `torch.export` knows and does not make public."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch.export import ExportedProgram
from torch.utils._pytree import tree_unflatten

from . import _shape_env


def composite_rules() -> dict[Any, Callable[..., Any]]:
    """Rules for the ops that `torch.compile` never sees, and that an export would keep whole."""
    return {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops()}


def nest_results(program: ExportedProgram, leaves: Sequence[Any]) -> Any:
    return tree_unflatten(leaves, program.call_spec.out_spec)


def example_of(size: torch.SymInt, symbol: sympy.Symbol) -> int:
    return int(_shape_env(size).backed_var_to_val[symbol])


def assumptions(size: torch.SymInt) -> Iterator[sympy.Basic]:
    """What the trace that `size` belongs to took for true of its sizes."""
    environment = _shape_env(size)
    deferred = [each for found in environment.deferred_runtime_asserts.values() for each in found]
    for each in (*environment.guards, *deferred):
        yield environment.replace(each.expr)


@contextlib.contextmanager
def branches_on_sizes() -> Iterator[list[sympy.Basic]]:
    """Collects what code outside PyTorch tests of a size, also where that makes no guard."""
    found: list[sympy.Basic] = []
    decide = torch.SymBool.__bool__

    def noting(condition: torch.SymBool) -> bool:
        outcome, frame = decide(condition), inspect.currentframe()
        # The truth of a `SymInt` passes through the module `torch`.
        while frame and frame.f_globals.get("__name__") in (__name__, "torch"):
            frame = frame.f_back
        if frame and not frame.f_globals.get("__name__", "").startswith("torch."):
            found.append(condition.node.expr if outcome else sympy.Not(condition.node.expr))
        return bool(outcome)

    with mock.patch.object(torch.SymBool, "__bool__", noting):
        yield found
