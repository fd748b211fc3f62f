"""Pinned memory is ordinary memory with a mark, since uploads are staged anyway.

PyTorch pins for the accelerator, so without this it would raise even where CUDA is there.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._torch.patching import intercepting
from .library import aten, implements

_pinned: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()


def pinned(x: Tensor) -> Tensor:
    """Marks a fresh tensor."""
    if type(x) is Tensor and x.is_cpu and x.layout == torch.strided:
        storage = x.untyped_storage()
        _pinned[id(storage)] = storage
    return x


@implements(aten.is_pinned.default, keys=("CPU",))
def is_pinned(x: Tensor, device: torch.device | None = None) -> bool:
    return id(x.untyped_storage()) in _pinned


@implements(aten._pin_memory.default, keys=("CPU",))
def pin_memory(x: Tensor, device: torch.device | None = None) -> Tensor:
    return pinned(x.clone())


def _create(factory: Callable[..., Tensor], *args: Any, pin_memory: Any, **options: Any) -> Tensor:
    result = factory(*args, **options)
    return pinned(result) if pin_memory else result


#: For a function that makes a tensor.
taking_pin_memory = intercepting("pin_memory", _create)
