"""The table of our own decompositions. Each takes and returns PyTorch tensors, and mutates none."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

import torch

aten = torch.ops.aten

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}


class Reduction(IntEnum):
    """A loss's `reduction`, as ATen numbers it."""

    NONE = 0
    MEAN = 1
    SUM = 2


def decomposes(*overloads: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(overloads, rule))
        return rule

    return register


def widened(x: torch.Tensor) -> torch.Tensor:
    """Half types compute in float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
