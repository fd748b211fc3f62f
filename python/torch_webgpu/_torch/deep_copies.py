"""Lets a model call `copy.deepcopy` on its tensors while it is traced without Dynamo.

PyTorch would also copy a fake tensor's mode, and with that its raw weak references to storages.
Each is then released twice, which corrupts the heap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

from .private import storage_identity


class CloningDeepCopies(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.Tensor.__deepcopy__ or get_proxy_mode() is None:
            return function(*args, **kwargs or {})
        tensor, memo = args
        if memo.setdefault((__name__, storage_identity(tensor)), tensor) is not tensor:
            raise NotImplementedError(
                "The model deep-copies two views of one tensor, whose copies cannot share their "
                "memory in a trace. Fix: copy the tensor, and then take the views of that copy."
            )
        return tensor.detach().clone()
