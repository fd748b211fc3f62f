"""Keeps the habits of CUDA scripts working, where PyTorch would ask a device for C++ parts.

A device that is written in Python has no allocator, no generator and no pinned memory. Each
replacement acts only on such a request, and passes every other call on unchanged.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .._torch import dispatch as private
from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.patching import keep_channels_last_in_convolutions
from . import (
    accelerator,
    compiling,
    encoders,
    generators,
    pinning,
    profiling,
    safetensors_files,
    sharing,
    streams,
)
from .naming import check_device, names_device
from .storage import new_storage, resize_storage


def install() -> None:
    _allocate_storages()
    for part in (
        accelerator,
        compiling,
        encoders,
        generators,
        pinning,
        profiling,
        safetensors_files,
        sharing,
        streams,
    ):
        part.install()
    keep_channels_last_in_convolutions(is_on_device)
    private.print_from_cpu(is_on_device)


def _allocate_storages() -> None:
    kind: Any = torch.UntypedStorage
    create, empty, resize, swap = kind.__new__, kind.new, kind.resize_, kind.byteswap

    def create_anywhere(cls: type, *args: Any, **options: Any) -> Any:
        if not names_device(options.get("device")):
            return create(cls, *args, **options)
        check_device(options.pop("device"))
        if args and not isinstance(args[0], int):
            return create(cls, *args, **options).to(device=DEVICE_TYPE)
        return new_storage(args[0] if args else 0)

    @functools.wraps(empty)
    def empty_anywhere(storage: torch.UntypedStorage) -> Any:
        return new_storage(0) if names_device(storage.device) else empty(storage)

    @functools.wraps(resize)
    def resize_anywhere(storage: torch.UntypedStorage, nbytes: int) -> Any:
        if not names_device(storage.device):
            return resize(storage, nbytes)
        resize_storage(storage, nbytes)
        return storage

    @functools.wraps(swap)
    def swap_anywhere(storage: Any, dtype: torch.dtype) -> None:
        on_host = storage.cpu() if names_device(storage.device) else storage
        swap(on_host, dtype)
        if on_host is not storage:
            storage.copy_(on_host)

    kind.__new__ = staticmethod(create_anywhere)
    for method in (empty_anywhere, resize_anywhere, swap_anywhere):
        # Pickle finds a method by these names.
        method.__module__, method.__qualname__ = "torch", f"UntypedStorage.{method.__name__}"
        setattr(kind, method.__name__, method)
