"""Finds the dynamic sizes that may be 1.

PyTorch traces as if each were at least 2, and records nothing where that decides a question.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node

from .._compiler.api import INDEX_CHECKS
from .._torch import private
from .._torch.arguments import map_leaves, map_nodes
from .._torch.exported import user_inputs
from .tracing import Trace

Symbols = Collection[sympy.Symbol]
Values = Mapping[sympy.Symbol, int]


def fit(
    traced: Trace, examples: Values, candidates: Symbols, trusted: Symbols
) -> list[sympy.Symbol]:
    """The candidates at whose value 1 the trace holds.

    At a `trusted` one the model may take another branch, if that gives the same on the CPU.
    """

    def takes_same_branches(values: Values) -> bool:
        return all(each.subs(values) is not sympy.false for each in traced.branches)

    def input_shapes(values: Values) -> list[list[int]]:
        def real(size: int | torch.SymInt) -> int:
            return size if isinstance(size, int) else int(private.expression_of(size).subs(values))

        return [list(map(real, node.meta["val"].shape)) for node in user_inputs(traced.program)]

    def holds(ones: Symbols) -> bool:
        doubted = {**examples, **{symbol: 1 for symbol in ones if symbol not in trusted}}
        values = {**examples, **dict.fromkeys(ones, 1)}
        nodes = traced.program.graph.nodes
        check = traced.cpu_check
        return (
            takes_same_branches(doubted)
            and all(_has_traced_shape(node, values, ones) for node in nodes)
            and (takes_same_branches(values) or bool(check and check.agrees(input_shapes(values))))
        )

    found = [symbol for symbol in candidates if holds([symbol])]
    return found if len(found) < 2 or holds(found) else []


def _run_checked(op: Any, *args: Any, **kwargs: Any) -> Any:
    if op in INDEX_CHECKS:
        INDEX_CHECKS[op](*args, **kwargs)
    return op(*args, **kwargs)


def _has_traced_shape(node: Node, values: Values, ones: Symbols) -> bool:
    """Whether the op accepts its arguments at these sizes, and gives the shape that was traced."""
    op: Any = node.target
    traced = node.meta.get("val")
    inputs = [each.meta.get("val") for each in node.all_input_nodes]
    symbols = private.symbols_in([inputs, traced])
    is_op = isinstance(op, private.OpOverload) and isinstance(traced, torch.Tensor | tuple | list)
    if not is_op or symbols.isdisjoint(ones) or not symbols <= values.keys():
        return True

    def real(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            shape, strides = (list(map(real, each)) for each in (value.shape, value.stride()))
            return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
        for symbolic, kind in (torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool):
            if isinstance(value, symbolic):
                return kind(private.expression_of(value).subs(values))
        return value

    def shapes(results: Any) -> list[list[int]]:
        each = results if isinstance(results, tuple | list) else [results]
        return [list(map(real, getattr(result, "shape", ()))) for result in each]

    with private.dry_run(_run_checked):
        try:
            args, kwargs = map_nodes(
                (node.args, node.kwargs), lambda each: map_leaves(each.meta.get("val"), real)
            )
            return shapes(op(*args, **kwargs)) == shapes(traced)
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return False
