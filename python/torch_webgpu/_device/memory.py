"""How much GPU memory there is, and how much of it is in use."""

from __future__ import annotations

import functools
import os
from collections import OrderedDict
from typing import Any

from .. import _native
from .device_names import Device

#: What is assumed where neither the adapter nor the system says.
_LEAST_MEMORY = 4 << 30

#: The most reserved bytes that were seen since the peaks were reset.
_seen = {"reserved": 0}


@functools.cache
def total_memory() -> int:
    """Only Vulkan says. Elsewhere it is the host's memory, which an integrated GPU shares."""
    if known := _native.total_memory():
        return known
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return _LEAST_MEMORY


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that this process does not hold, and all that there are."""
    return max(total_memory() - memory_reserved(), 0), total_memory()


def memory_allocated(device: Device = None) -> int:
    """The bytes that tensors hold."""
    return _native.memory_in_use(False)[0]


def max_memory_allocated(device: Device = None) -> int:
    """The most bytes that tensors and the temporaries of a call have held at once."""
    return _native.memory_in_use(False)[1]


def memory_reserved(device: Device = None) -> int:
    """All GPU memory that is held, the idle pool included."""
    reserved = _native.stats()["bytes_allocated"]
    _seen["reserved"] = max(_seen["reserved"], reserved)
    return reserved


def max_memory_reserved(device: Device = None) -> int:
    return max(memory_reserved(), max_memory_allocated(), _seen["reserved"])


def reset_peak_memory_stats(device: Device = None) -> None:
    _native.memory_in_use(True)
    _seen["reserved"] = 0


def reset_accumulated_memory_stats(device: Device = None) -> None:
    """No statistic here is a running total."""


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    allocated = {"current": memory_allocated(), "peak": max_memory_allocated()}
    reserved = {"current": memory_reserved(), "peak": max_memory_reserved()}
    return {
        "active_bytes": {"all": dict(allocated)},
        "allocated_bytes": {"all": allocated},
        "reserved_bytes": {"all": reserved},
    }


def memory_stats(device: Device = None) -> OrderedDict[str, int]:
    """Under the names of `torch.cuda.memory_stats`."""
    return OrderedDict(
        (f"{name}.all.{moment}", nbytes)
        for name, pools in memory_stats_as_nested_dict().items()
        for moment, nbytes in pools["all"].items()
    )


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name:28}{n / 2**20:12,.1f} MiB" for name, n in memory_stats().items())


def empty_cache() -> None:
    """Gives the idle pool back to the driver."""
    memory_reserved()
    _native.empty_cache()
