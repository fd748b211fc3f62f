"""Activations that stay on the GPU between forward and backward.

Autograd saves tensors, so each gets a stand-in of the right shape and dtype with one element of
memory. The GPU storage lives exactly as long as that element.
"""

import weakref
from collections.abc import Sequence

import torch

from .. import _native
from .._torch.private import storage_identity

_storages: dict[int, _native.Storage] = {}


def stand_in(storage: _native.Storage, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.zeros((), dtype=dtype, device="cpu").expand(shape)
    identity = storage_identity(tensor)
    _storages[identity] = storage
    weakref.finalize(tensor.untyped_storage(), _storages.pop, identity).atexit = False
    return tensor


def behind(tensor: torch.Tensor) -> _native.Storage:
    storage = _storages.get(storage_identity(tensor))
    if storage is None:
        raise RuntimeError(
            "An activation that was saved on the GPU came back as a copy, which holds no data. "
            "Fix: do not copy saved tensors in saved_tensors_hooks around a compiled model."
        )
    return storage
