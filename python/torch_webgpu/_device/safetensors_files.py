"""Lets `safetensors.torch.load_file` take the device, though the library has a fixed list."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .storage import names_device


class _Moving:
    """An open file whose tensors go from the CPU to `device` as they are read."""

    def __init__(self, file: Any, device: Any) -> None:
        self._file, self._device = file, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def get_tensor(self, name: str) -> torch.Tensor:
        tensor: torch.Tensor = self._file.get_tensor(name)
        return tensor.to(self._device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._file.offset_keys()}


def install() -> None:
    try:
        import safetensors.torch
    except ImportError:
        return
    library: Any = safetensors.torch
    open_file = library.safe_open

    @contextlib.contextmanager
    def open_moving(device: Any, *args: Any, **options: Any) -> Iterator[_Moving]:
        with open_file(*args, **options) as file:
            yield _Moving(file, device)

    def open_anywhere(*args: Any, **options: Any) -> Any:
        if names_device(options.get("device")):
            return open_moving(options.pop("device"), *args, **options)
        return open_file(*args, **options)

    library.safe_open = open_anywhere
