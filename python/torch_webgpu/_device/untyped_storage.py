"""What replaces the methods of `torch.UntypedStorage` that would ask for a C++ allocator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE
from .device_names import check_device, names_device
from .storage import new_storage, resize_storage

Method = Callable[..., Any]


def creating(create: Method) -> Any:
    def create_anywhere(cls: type, *args: Any, **options: Any) -> Any:
        if not names_device(options.get("device")):
            return create(cls, *args, **options)
        check_device(options.pop("device"))
        if args and not isinstance(args[0], int):
            return create(cls, *args, **options).to(device=DEVICE_TYPE)
        return new_storage(args[0] if args else 0)

    return staticmethod(create_anywhere)


def creating_empty(empty: Method) -> Method:
    def empty_anywhere(storage: torch.UntypedStorage) -> Any:
        return new_storage(0) if names_device(storage.device) else empty(storage)

    return _named_as(empty, empty_anywhere)


def resizing(resize: Method) -> Method:
    def resize_anywhere(storage: torch.UntypedStorage, nbytes: int) -> Any:
        if not names_device(storage.device):
            return resize(storage, nbytes)
        resize_storage(storage, nbytes)
        return storage

    return _named_as(resize, resize_anywhere)


def swapping_bytes(swap: Method) -> Method:
    def swap_anywhere(storage: Any, dtype: torch.dtype) -> None:
        on_host = storage.cpu() if names_device(storage.device) else storage
        swap(on_host, dtype)
        if on_host is not storage:
            storage.copy_(on_host)

    return _named_as(swap, swap_anywhere)


def _named_as(original: Method, method: Method) -> Method:
    """Pickle finds a method by these names."""
    functools.update_wrapper(method, original)
    method.__module__, method.__qualname__ = "torch", f"UntypedStorage.{method.__name__}"
    return method
