"""Hands device tensors to other processes, as copies."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from .._device.device_names import names_device
from .._torch.layout import DEVICE_TYPE


def register_reducer() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """No two processes can share a buffer. The bytes go by value, so the sender may end at once."""
    if not names_device(storage.device):
        return reduce_storage(storage)
    contents = bytearray(storage.nbytes())
    if contents:
        torch.frombuffer(contents, dtype=torch.uint8).untyped_storage().copy_(storage)
    return _rebuild_storage, (contents,)


def _rebuild_storage(contents: bytearray) -> torch.UntypedStorage:
    from . import enable_device

    enable_device()
    storage = torch.UntypedStorage(len(contents), device=DEVICE_TYPE)
    if contents:
        storage.copy_(torch.frombuffer(contents, dtype=torch.uint8).untyped_storage())
    return storage
