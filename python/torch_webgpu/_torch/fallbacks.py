"""What compiled graphs and eager ops share when the user lets an op fall back to the CPU."""

import operator
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from .layout import DEVICE_TYPE, is_on_device


def fetched(leaf: Any) -> Any:
    """An op's argument, on the CPU if it was on the device."""
    if isinstance(leaf, torch.device) and leaf.type == DEVICE_TYPE:
        return torch.device("cpu")
    return leaf.cpu() if isinstance(leaf, torch.Tensor) and is_on_device(leaf) else leaf


def warn_of_fallbacks(ops: Iterable[object]) -> None:
    names = dict.fromkeys(str(op) for op in ops if op is not operator.getitem)
    warnings.warn(
        f"torch-webgpu runs these ops on the CPU, as cpu_fallback allows: {', '.join(names)}. "
        "Each waits for the GPU, and moves its tensors to the host and back.",
        stacklevel=2,
    )
