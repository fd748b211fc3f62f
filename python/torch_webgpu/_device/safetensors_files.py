"""Lets safetensors read onto the device, though the library has a fixed list of names."""

import functools
import sys
from types import ModuleType
from typing import Any

from .._integrations.importing import when_imported
from .naming import check_device, names_device


def install() -> None:
    when_imported("safetensors", _teach)


def _teach(library: Any) -> None:
    open_file = library.safe_open

    @functools.wraps(open_file, updated=())
    def safe_open(filename: Any, framework: str, device: Any = "cpu", *args: Any, **kw: Any) -> Any:
        if names_device(device):
            check_device(device)
            # The library passes a bare index on, and PyTorch takes that for the accelerator.
            device = 0
        return open_file(filename, framework, device, *args, **kw)

    safe_open.__module__ = library.__name__
    # Modules that were imported earlier hold it under their own names.
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("safe_open") is open_file:
            vars(module)["safe_open"] = safe_open
