"""Lets a model call `copy.deepcopy` on its tensors while it is traced without Dynamo.

PyTorch would also copy a fake tensor's mode, and with that its raw weak references to storages.
Each is then released twice, which corrupts the heap.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode

from .private import storage_identity


class CloningDeepCopies(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        #: The clones that one deep copy has made of the tensors in one storage.
        self._clones: dict[tuple[int, int], list[tuple[Any, ...]]] = defaultdict(list)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.Tensor.__deepcopy__ or get_proxy_mode() is None:
            return function(*args, **kwargs or {})
        tensor, memo = args
        clone = memo[id(tensor)] = tensor.detach().clone()
        # Holding the memo keeps its id from being used again.
        self._clones[id(memo), storage_identity(tensor)].append((clone, memo))
        with self:
            for name in vars(tensor).keys() - vars(clone).keys():
                if not name.startswith("_"):
                    setattr(clone, name, copy.deepcopy(getattr(tensor, name), memo))
        return clone

    def __exit__(self, kind: Any, *details: Any) -> None:
        super().__exit__(kind, *details)  # type: ignore[no-untyped-call]
        views = (clone for group in self._clones.values() if len(group) > 1 for clone, _ in group)
        if kind is None and any(each.is_inference() or each._version for each in views):
            raise NotImplementedError(
                "The model writes to a deep copy of two views of one tensor, which share no memory "
                "in a trace. Fix: copy the tensor, and then take the views of that copy."
            )
