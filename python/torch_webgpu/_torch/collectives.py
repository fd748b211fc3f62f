"""The dispatcher's ops behind `torch.distributed`, and the boxed `Work` that they return."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._C import _distributed_c10d
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

_c10d: Any = _distributed_c10d


def collectives() -> Iterator[OpOverload]:
    """Those that PyTorch hands to a process group's backend for the device."""
    for name in torch._C._dispatch_get_all_op_names():
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        if name.startswith("c10d::") and has_kernel(name, "PrivateUse1"):
            yield getattr(torch.ops.c10d, name.removeprefix("c10d::")).default


def wait_for(boxed: Any) -> None:
    _c10d.Work.unbox(boxed).wait()


def finished_work(tensors: list[torch.Tensor]) -> Any:
    """Work that is done, and whose future holds `tensors`."""
    future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return _c10d._create_work_from_future(future).boxed()


def deferred_work(boxed: Any, finish: Callable[[], None]) -> Any:
    """Work that calls `finish` once it has been waited for."""
    _unfinished.add(work := _Deferred(_c10d.Work.unbox(boxed), finish))
    return work.boxed()


class _Deferred(_c10d.Work):  # type: ignore[misc]
    def __init__(self, work: Any, finish: Callable[[], None]) -> None:
        super().__init__()
        self._work, self._finish = work, finish

    def wait(self, *args: Any, **options: Any) -> bool:
        if self in _unfinished:
            try:
                self._work.wait(*args, **options)
            finally:
                _unfinished.discard(self)
            self._finish()
        return True

    def is_completed(self) -> bool:
        return self not in _unfinished

    def _source_rank(self) -> Any:
        return self._work._source_rank()


#: A box holds only the C++ half of an object.
_unfinished: set[_Deferred] = set()


def usage_map_on_host() -> AbstractContextManager[Any]:
    """Keeps on the host the map of used weights that `DistributedDataParallel` is making.

    To fill a map on the device, its C++ would ask for pinned memory. Its other tensors are floats.
    """
    return _IntegersOnHost()  # type: ignore[no-untyped-call]


class _IntegersOnHost(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        options = options or {}
        if op is torch.ops.aten.empty.memory_format and options.get("dtype") == torch.int32:
            options = options | {"device": torch.device("cpu")}
        return op(*args, **options)
