"""Follows a matmul's result through scales, masks and a softmax to a second matmul.

Whatever is not known to give the same values and gradients ends the search.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from ...._torch import private
from .calls import CASTS, Effects, bind, fits, is_in_place, name_of, selection, traced
from .replacement import ABSORBING, MaskKind

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
#: Below this float32 cannot tell whole numbers apart, so no meaningful score lies there.
_BELOW_ALL_SCORES = -(2.0**24)
_MOST_NODES = 64


@dataclass
class Match:
    #: From the first matmul to the second.
    nodes: list[Node]
    query: Node
    #: With a column for each key.
    key: Node
    value: Node | None = None
    scale: float = 1.0
    #: The scales that only a call knows, each with whether it divides.
    factors: list[tuple[Node, bool]] = field(default_factory=list)
    masks: list[tuple[MaskKind, Node]] = field(default_factory=list)
    #: What the sums with masks round to.
    mask_dtype: torch.dtype | None = None
    has_finite_fill: bool = False


def match(first: Node, effects: Effects) -> Match | None:
    factors = _factors(first)
    if factors is None or traced(first).dtype not in _FLOATS:
        return None
    return _Search(Match([first], *factors), effects).run()


class _Search:
    def __init__(self, found: Match, effects: Effects) -> None:
        self._found, self._effects = found, effects
        self._scores = traced(found.nodes[0])
        #: The nodes that name the tensor at hand: several, after an op in place.
        self._names = [found.nodes[0]]
        self._is_normalized = False

    def run(self) -> Match | None:
        found = self._found
        while users := {u for name in self._names for u in name.users} - set(found.nodes):
            node = min(users)
            if not _is_tensor(node) or (len(users) > 1 and not is_in_place(node)):
                return None
            if len(found.nodes) == _MOST_NODES:
                return None
            found.nodes.append(node)
            if self._is_normalized and (factors := _factors(node)):
                found.value = factors[1]
                is_weighted_sum = factors[0] in self._names and found.value not in self._names
                return found if is_weighted_sum and self._is_sound() else None
            if is_in_place(node) and node.args[0] not in self._names:
                return None
            if not (self._is_like_scores(traced(node)) and self._takes(node)):
                return None
            self._names = [*self._names, node] if is_in_place(node) else [node]
        return None

    def _is_like_scores(self, example: torch.Tensor) -> bool:
        return (
            example.dtype in _FLOATS
            and example.device == self._scores.device
            and _are_equal(example.shape, self._scores.shape)
        )

    def _takes(self, node: Node) -> bool:
        """Notes what `node` does to the tensor at hand, if the fused op can do the same."""
        name = name_of(node)
        if name in CASTS:
            # Narrowing the logits could overflow them. The weights are judged at the end.
            keeps_values = self._is_normalized or _holds(traced(node).dtype, self._dtype)
            return keeps_values and any(map(self._is_own, node.args[:1]))
        if self._is_normalized:
            return name == "dropout" and self._is_idle_dropout(node)
        if not _holds(traced(node).dtype, self._dtype):
            return False
        if name == "softmax":
            given = bind(node, "input", "dim", _stacklevel=None, dtype=None)
            self._is_normalized = True
            return given is not None and given[1] in (-1, self._scores.dim() - 1)
        if chosen := selection(node):
            return self._fill(node, *chosen)
        operands = bind(node, "input", "other")
        if operands is None or sum(map(self._is_own, operands)) != 1 or self._found.has_finite_fill:
            return False
        is_first = self._is_own(operands[0])
        other = operands[is_first]
        if name == "add":
            return self._add(node, other)
        if name == "mul" or (name in ("div", "truediv") and is_first):
            return self._scale(other, divides=name != "mul")
        return False

    @property
    def _dtype(self) -> torch.dtype:
        dtype: torch.dtype = traced(self._names[0]).dtype
        return dtype

    def _is_own(self, argument: Any) -> bool:
        return isinstance(argument, Node) and argument in self._names

    def _is_idle_dropout(self, node: Node) -> bool:
        given = bind(node, "input", p=0.5, training=True, inplace=False)
        return given is not None and (given[2] is False or given[1] == 0)

    def _scale(self, factor: Any, *, divides: bool) -> bool:
        found = self._found
        if isinstance(factor, int | float):
            if not 0 < factor < math.inf or found.mask_dtype is not None:
                return False
            found.scale = found.scale / factor if divides else found.scale * factor
            return True
        # Any other goes into the queries, so it must be the same for all keys.
        is_number = isinstance(traced(factor), torch.SymInt | torch.SymFloat)
        is_by_row = _is_tensor(factor) and all(
            private.surely(size == 1) for size in traced(factor).shape[-1:]
        )
        found.factors.append((factor, divides))
        return (is_number or is_by_row) and not found.masks

    def _add(self, node: Node, mask: Any) -> bool:
        found, dtype = self._found, traced(node).dtype
        if not self._is_mask(mask) or found.mask_dtype not in (None, dtype):
            return False
        found.masks.append(("add", mask))
        found.mask_dtype = dtype
        return traced(mask).dtype in _FLOATS and _holds(dtype, traced(mask).dtype)

    def _fill(self, node: Node, condition: Any, yes: Any, no: Any) -> bool:
        found, dtype = self._found, traced(node).dtype
        keeps = self._is_own(yes)
        filler = no if keeps else yes
        if keeps == self._is_own(no) or not self._is_mask(condition) or found.has_finite_fill:
            return False
        numbers = self._effects.constants_in(filler)
        if numbers is None or len(numbers) > 1 or getattr(traced(filler), "requires_grad", False):
            return False
        (number,) = numbers
        if number != -math.inf:
            # It must lose to every score that is left, and so must not meet another mask.
            is_lowest = number <= max(_BELOW_ALL_SCORES, torch.finfo(dtype).min)
            if not (is_lowest and fits(number, dtype)) or found.masks:
                return False
            found.has_finite_fill = True
        found.masks.append(("keep" if keeps else "hide", condition))
        return bool(traced(condition).dtype == torch.bool)

    def _is_mask(self, node: Any) -> bool:
        return _is_tensor(node) and traced(node).device == self._scores.device

    def _is_sound(self) -> bool:
        found = self._found
        query, key, value, result = map(
            traced, (found.query, found.key, found.value, found.nodes[-1])
        )
        # The op computes in float32, so it leaves out only roundings that its ends would hide.
        ends = (self._scores.dtype, result.dtype)
        return (
            result.dtype in _FLOATS
            and all(traced(node).dtype in (torch.float32, *ends) for node in found.nodes)
            and 2 <= query.dim() <= 4
            and min(key.dim(), value.dim()) >= 2
            and _are_equal(query.shape, result.shape)
            and _are_equal(query.shape[:-1], self._scores.shape[:-1])
            and all(private.surely(size > 0) for size in (*query.shape, key.shape[-1]))
            and self._nothing_intervenes()
            and (not result.requires_grad or self._has_right_gradients())
        )

    def _nothing_intervenes(self) -> bool:
        """The fused op reads all its inputs where the second matmul was."""
        nodes = self._found.nodes
        node = nodes[0]
        while (node := node.next) is not nodes[-1]:
            if node not in nodes and not self._effects.is_pure(node):
                return False
        return True

    def _has_right_gradients(self) -> bool:
        """The op gives a mask no gradient, and finds its weights again from a row's rounded total.

        Where a whole row has a large number added, that rounding can only be undone if the number
        is known to absorb the scores altogether.
        """
        masks = self._found.masks
        added = [mask for kind, mask in masks if kind == "add"]
        if added and len(added) < len(masks):
            return False
        return all(
            not traced(mask).requires_grad
            and (numbers := self._effects.constants_in(mask)) is not None
            and all(number == 0 or number <= ABSORBING for number in numbers)
            for mask in added
        )


def _factors(node: Node) -> tuple[Node, Node] | None:
    """The two operands, if `node` is a matmul."""
    if name_of(node) not in ("matmul", "bmm", "mm") or len(node.args) != 2 or node.kwargs:
        return None
    left: Any = node.args[0]
    right: Any = node.args[1]
    return (left, right) if all(map(_is_tensor, (left, right, node))) else None


def _is_tensor(node: Any) -> bool:
    return private.is_plain_traced_tensor(traced(node))


def _holds(wide: torch.dtype, narrow: torch.dtype) -> bool:
    return torch.promote_types(wide, narrow) == wide


def _are_equal(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return len(one) == len(other) and all(
        private.surely(a == b) for a, b in zip(one, other, strict=True)
    )
