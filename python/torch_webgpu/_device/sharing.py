"""Hands device tensors to other libraries through DLPack, and to other processes as copies."""

from __future__ import annotations

import functools
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage
from torch.utils.dlpack import DLDeviceType

from .._torch.layout import DEVICE_TYPE, is_on_device
from .naming import names_device


def install() -> None:
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    tensor_type: Any = torch.Tensor
    locate = tensor_type.__dlpack_device__

    @functools.wraps(locate)
    def locate_anywhere(tensor: torch.Tensor) -> Any:
        return (DLDeviceType.kDLExtDev, 0) if is_on_device(tensor) else locate(tensor)

    tensor_type.__dlpack_device__ = locate_anywhere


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
