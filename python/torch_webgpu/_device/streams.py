"""Streams and events. The GPU has one queue, so every stream is a name for it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from .._torch.layout import DEVICE_TYPE
from .._torch.patching import Replacement, is_timed
from .device_names import Device, check_device, names_device


class Stream(torch.Stream):
    """As `torch.cuda.Stream`. Work on all streams runs in the order in which it was queued."""

    def __new__(cls, device: Device = None, priority: int = 0) -> Stream:
        check_device(device)
        return super().__new__(cls, DEVICE_TYPE, priority=priority)


class Event(torch.Event):
    """A point in the queue of work, as `torch.cuda.Event` is."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, **options: Any) -> Event:
        return super().__new__(
            cls, DEVICE_TYPE, enable_timing=enable_timing, blocking=blocking, **options
        )


_marks: weakref.WeakKeyDictionary[torch.Event, _native.Event] = weakref.WeakKeyDictionary()


def record(event: torch.Event, stream: torch.Stream | None = None) -> None:
    _marks[event] = _native.Event(is_timed(event))


def has_passed(event: torch.Event, wait: bool = False) -> bool:
    return event not in _marks or _marks[event].has_passed(wait)


def wait_for(event: torch.Event) -> None:
    has_passed(event, wait=True)


def elapsed_time(event: torch.Event, end_event: torch.Event) -> float:
    """In milliseconds. It waits for both events."""
    if not all(each in _marks and is_timed(each) for each in (event, end_event)):
        raise ValueError(
            "Both events must be timed and recorded. "
            "Fix: create them with enable_timing=True, and call record() on each."
        )
    return 1e3 * _marks[event].seconds_until(_marks[end_event])


def record_event(stream: torch.Stream, event: torch.Event | None = None) -> torch.Event:
    event = Event() if event is None else event
    event.record(stream)
    return event


def is_idle(stream: torch.Stream) -> bool:
    return _native.Event(False).has_passed(False)


def drain(stream: torch.Stream) -> None:
    _native.synchronize()


def on_device(ours: Callable[..., Any]) -> Replacement:
    """PyTorch's own method would ask the device's C++ guard, which neither waits nor times."""

    def replacement(theirs: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(theirs)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return (ours if names_device(self.device) else theirs)(self, *args, **kwargs)

        method.__module__ = "torch"
        return method

    return replacement
