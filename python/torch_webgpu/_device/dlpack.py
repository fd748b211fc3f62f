"""Names the device to the libraries that take its tensors through DLPack."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from .._torch.layout import is_on_device


def locating(locate: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(locate)
    def locate_anywhere(tensor: torch.Tensor) -> Any:
        return (DLDeviceType.kDLExtDev, 0) if is_on_device(tensor) else locate(tensor)

    return locate_anywhere
