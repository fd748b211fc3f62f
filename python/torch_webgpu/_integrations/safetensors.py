"""Lets safetensors read onto the device, though the library has a fixed list of names."""

import functools
from typing import Any

from .._device.device_names import check_device, names_device
from .patching import rebind


def teach(library: Any) -> None:
    open_file = library.safe_open

    @functools.wraps(open_file, updated=())
    def safe_open(filename: Any, framework: str, device: Any = "cpu", *args: Any, **kw: Any) -> Any:
        if names_device(device):
            check_device(device)
            # The library passes a bare index on, and PyTorch takes that for the accelerator.
            device = 0
        return open_file(filename, framework, device, *args, **kw)

    safe_open.__module__ = library.__name__
    rebind(open_file, safe_open)
