"""The table of the device's kernels that are written by hand, and their registration."""

from collections.abc import Callable
from typing import Any

import torch

from .._torch.dispatch import BACKEND_KEY, Function
from .._torch.private import OpOverload

aten = torch.ops.aten

KERNELS: dict[tuple[OpOverload, str], Callable[..., Any]] = {}


def implements(
    *ops: OpOverload, keys: tuple[str, ...] = (BACKEND_KEY,)
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KERNELS.update({(op, key): function for op in ops for key in keys})
        return function

    return register
