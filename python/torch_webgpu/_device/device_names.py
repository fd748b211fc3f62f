"""The names that stand for the process's one GPU."""

import os
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE

Device = torch.device | str | int | None


def names_device(device: Any) -> bool:
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == DEVICE_TYPE


def check_device(device: Device) -> None:
    """Under `torchrun`, scripts call the process's GPU by its local rank."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and index > 0 and str(index) != os.environ.get("LOCAL_RANK"):
        raise RuntimeError(
            f"There is no {DEVICE_TYPE}:{index}: a process uses one GPU. Fix: use {DEVICE_TYPE}:0, "
            "and choose the GPU with TORCH_WEBGPU_ADAPTER."
        )
