"""Numbers that the host works out in each call: Python scalars, sizes, and seeds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..._artifact import CallValues
from ..._torch import seeds
from . import sizes


@dataclass(frozen=True, eq=False)
class HostValue:
    """A Python number or 0-d tensor, as a function of a call."""

    compute: Callable[[CallValues], Any]
    #: `float`, `int` or `bool`: how it takes part in type promotion.
    kind: type


def of_size(size: sizes.Size) -> HostValue:
    return HostValue(lambda call: sizes.evaluate(size, call.symbols), int)


@dataclass(frozen=True, eq=False)
class Formula:
    """The `compute` of a value that is a function of others. A call works each out once."""

    function: Callable[[list[Any]], Any]
    operands: Sequence[HostValue]

    def __call__(self, call: CallValues) -> Any:
        if call.numbers is None:
            call.numbers = {}
        known, stack = call.numbers, [self]
        while self not in known:
            parts = [operand.compute for operand in stack[-1].operands]
            if waiting := [p for p in parts if isinstance(p, Formula) and p not in known]:
                stack.append(waiting[0])
            else:
                ready = stack.pop()
                known[ready] = ready.function([part(call) for part in parts])
        return known[self]


#: The keyword under which a random op's node may name its key.
KEY_ARGUMENT = "webgpu_key"


class Keys:
    """The keys of a graph's draws. Each op takes one, and derives any more that it needs."""

    def __init__(self) -> None:
        self._on_device: list[bool] = []
        self._key: HostValue | None = None
        self._taken = 0

    def start_op(self, given: HostValue | None) -> None:
        self._key, self._taken = given, 0

    def take(self, on_device: bool) -> HostValue:
        key = self._key = self._key or self._drawn(on_device)
        step, self._taken = self._taken, self._taken + 1
        return HostValue(lambda call: key.compute(call) + step, int) if step else key

    def _drawn(self, on_device: bool) -> HostValue:
        """Keys leave the generator in the order of the ops, whichever a kernel needs first."""
        number, places = len(self._on_device), self._on_device
        places.append(on_device)

        def compute(call: CallValues) -> Any:
            while len(call.keys) <= number:
                call.keys += (seeds.draw(places[len(call.keys)]),)
            return call.keys[number]

        return HostValue(compute, int)


#: Those of the graph that is being imported.
current_keys: ContextVar[Keys] = ContextVar("keys")


def fresh_seed(on_device: bool) -> HostValue:
    """A key for random numbers that follows `torch.manual_seed` and differs in each call."""
    return current_keys.get().take(on_device)
