"""`torch.webgpu`: what `torch.cuda` offers, for the one GPU that the process uses."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from .._runtime.device import open_device
from .._torch.seeds import device_generator
from .device_names import Device, check_device
from .memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_stats_as_nested_dict,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    total_memory,
)
from .streams import Event, Stream

__all__ = [
    "Event",
    "Stream",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device",
    "device_count",
    "device_of",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

default_generators = (device_generator,)
reset_max_memory_allocated = reset_peak_memory_stats


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    backend: str
    driver: str
    is_integrated: bool


@functools.cache
def is_available() -> bool:
    return any(adapter["selected"] for adapter in _native.adapters())


def init() -> None:
    open_device()


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return int(is_available())


def current_device() -> int:
    return 0


def set_device(device: Device) -> None:
    check_device(device)


def device(device: Device) -> contextlib.AbstractContextManager[None]:
    check_device(device)
    return contextlib.nullcontext()


def device_of(tensor: torch.Tensor) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def get_device_name(device: Device = None) -> str:
    return get_device_properties(device).name


def get_device_properties(device: Device = None) -> DeviceProperties:
    check_device(device)
    adapter = open_device()
    is_integrated = "discrete" not in adapter["device_type"].lower()
    return DeviceProperties(
        adapter["name"], total_memory(), adapter["backend"], adapter["driver"], is_integrated
    )


def synchronize(device: Device = None) -> None:
    """Waits for all queued work. A bad index in it raises `IndexError` here."""
    _native.synchronize()


def current_stream(device: Device = None) -> Stream:
    return Stream(device)


def default_stream(device: Device = None) -> Stream:
    return Stream(device)


def set_stream(stream: torch.Stream | None) -> None:
    """Every stream is the one queue."""


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext()


def is_current_stream_capturing() -> bool:
    return False


def ipc_collect() -> None:
    """Another process gets a copy of a tensor, so nothing is held for it."""


def manual_seed(seed: int) -> None:
    device_generator.manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    manual_seed(seed)


def seed() -> None:
    device_generator.seed()


def seed_all() -> None:
    seed()


def initial_seed() -> int:
    return device_generator.initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    return device_generator.get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    device_generator.set_state(new_state.cpu())


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        check_device(index)
        set_rng_state(state)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False
