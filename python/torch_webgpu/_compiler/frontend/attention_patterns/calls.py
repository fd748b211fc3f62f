"""Reads the calls in a graph of Dynamo's or `torch.export`'s: names, arguments and effects."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ...._torch import private
from ...._torch.fx_nodes import is_pure

_IN_PLACE = {
    **{f"i{name}": name for name in ("add", "mul", "truediv")},
    **{f"{name}_": name for name in ("add", "mul", "div", "masked_fill")},
}
CASTS = ("to", "type", "type_as", "float", "half", "bfloat16", "contiguous", "clone")
_VIEWS = ("getitem", "select", "slice", "unsqueeze", "expand", "reshape")
#: Some releases of Dynamo record these operators as methods.
_OPERATOR_METHODS = [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "invert")]
#: The position of the number that fills the new tensor.
_FILLED = {"tensor": 0, "scalar_tensor": 0, "full": 1, "full_like": 1, "new_full": 2}
_LONGEST_SEARCH = 64


def traced(node: Any) -> Any:
    return node.meta.get("example_value", node.meta.get("val")) if isinstance(node, Node) else None


def _called_name(node: Node) -> str:
    if node.op == "call_method":
        return str(node.target)
    if isinstance(node.target, private.OpOverload):
        return str(node.target.overloadpacket.__name__) if node.target.namespace == "aten" else ""
    name = getattr(node.target, "__name__", "")
    homes = (operator, torch, torch.Tensor, torch.nn.functional)
    return name if any(getattr(home, name, None) is node.target for home in homes) else ""


def name_of(node: Node) -> str:
    """What the operator, function and method of one op share, in place or not."""
    name = _called_name(node)
    return _IN_PLACE.get(name, name)


def is_in_place(node: Node) -> bool:
    return _called_name(node) in _IN_PLACE


def bind(node: Node, *required: str, **optional: Any) -> list[Any] | None:
    """The call's value for each of these parameters, unless it lacks one or passes another."""
    names = [*required, *optional]
    given = {**optional, **dict(zip(names, node.args, strict=False)), **node.kwargs}
    if len(node.args) > len(names) or given.keys() != set(names):
        return None
    return [given[name] for name in names]


def selection(node: Node) -> list[Any] | None:
    """The condition of a `where` or a `masked_fill`, and its values where true and where false."""
    if name_of(node) == "masked_fill" and (found := bind(node, "input", "mask", "value")):
        return [found[1], found[2], found[0]]
    if name_of(node) != "where":
        return None
    if node.target is torch.where or isinstance(node.target, private.OpOverload):
        return bind(node, "condition", "input", "other")
    found = bind(node, "input", "condition", "other")
    return found and [found[1], found[0], found[2]]


def fits(value: float, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds the number but for rounding."""
    return dtype.is_floating_point and (math.isinf(value) or abs(value) <= torch.finfo(dtype).max)


class Effects:
    """Which nodes may write to a tensor or switch a mode, and what then can be relied on."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._written = {
            private.storage_identity(traced(source))
            for node in module.graph.nodes
            if node.op != "output" and not self.is_pure(node)
            for source in node.all_input_nodes[: 1 if is_in_place(node) else None]
            if private.is_plain_traced_tensor(traced(source))
        }

    def is_pure(self, node: Node) -> bool:
        is_number = isinstance(traced(node), torch.SymInt | torch.SymFloat | torch.SymBool)
        if is_number or node.op == "placeholder" or _called_name(node) in _OPERATOR_METHODS:
            return True
        return is_pure(self._module, node)

    def is_never_written(self, node: Node) -> bool:
        return private.storage_identity(traced(node)) not in self._written

    def constants_in(self, value: Any) -> set[float] | None:
        """All the numbers that a value can hold, if the last few nodes before it show them."""
        return self._constants_in(value, iter(range(_LONGEST_SEARCH)))

    def _constants_in(self, value: Any, visits: Iterator[int]) -> set[float] | None:
        if isinstance(value, int | float):
            return {value}
        if next(visits, None) is None:
            return None
        if not private.is_plain_traced_tensor(traced(value)) or not self.is_never_written(value):
            return None
        name = name_of(value)
        parts: Sequence[Any] = ()
        if name in ("zeros", "zeros_like", "new_zeros"):
            parts = [0]
        elif name in _FILLED:
            parts = value.args[_FILLED[name] :][:1] or [value.kwargs.get("fill_value")]
        elif name in ("triu", "tril") and value.args:
            parts = [0, value.args[0]]
        elif name in (*CASTS, *_VIEWS):
            parts = value.args[:1]
        elif found := selection(value):
            parts = found[1:]
        numbers: set[float] = set()
        for part in parts or [None]:
            if (known := self._constants_in(part, visits)) is None:
                return None
            numbers |= known
        return numbers if all(fits(number, traced(value).dtype) for number in numbers) else None
