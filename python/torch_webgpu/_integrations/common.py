"""What the patches of several libraries ask of the device."""

from typing import Any

import torch

from .._runtime.layout import DEVICE_TYPE


def gpu() -> Any:
    """`torch.webgpu`."""
    return torch.get_device_module(DEVICE_TYPE)


def the_device() -> torch.device:
    return torch.device(DEVICE_TYPE, 0)


def is_ours(place: Any) -> bool:
    """Whether it names the device. PyTorch takes a bare index to mean the accelerator."""
    if isinstance(place, int):
        return place >= 0
    return str(place).partition(":")[0] == DEVICE_TYPE
