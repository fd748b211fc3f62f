"""Numbers that the host works out in each call: Python scalars, sizes, and seeds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._runtime import seeds
from .._runtime.call_values import CallValues
from . import sizes


@dataclass(frozen=True, eq=False)
class HostValue:
    """A Python number or 0-d tensor, as a function of a call."""

    compute: Callable[[CallValues], Any]
    #: `float`, `int` or `bool`: how it takes part in type promotion.
    kind: type


def of_size(size: sizes.Size) -> HostValue:
    return HostValue(lambda call: sizes.evaluate(size, call.symbols), int)


def fresh_seed(on_device: bool) -> HostValue:
    """A key for random numbers that follows `torch.manual_seed` and differs in each call."""
    return HostValue(lambda _: seeds.draw(on_device), int)
