"""Puts a device's times into PyTorch's profiler, which otherwise needs a C++ plug-in."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd import DeviceType, ProfilerActivity
from torch.autograd.profiler_util import FunctionEvent

#: The name and the seconds of each kernel of one launch.
Kernels = Sequence[tuple[str, float]]

Method = Callable[..., Any]

_MARK = "webgpuMeasure"


class Recording:
    """The launches of one profile."""

    def __init__(self) -> None:
        self.launches: list[Kernels] = []

    def add(self, measure: Callable[[], Kernels]) -> None:
        """The wait gets a row of its own, which also says which op the launch belongs to."""
        mark: AbstractContextManager[None]
        mark = torch._C._profiler._RecordFunctionFast(f"{_MARK}#{len(self.launches)}")
        self.launches.append(())
        with mark:
            self.launches[-1] = measure()


class DeviceTimes:
    """Each method takes a part of PyTorch's profiler, and gives what replaces it."""

    def __init__(self, device: str, switch: Callable[[Recording | None], object]) -> None:
        """`switch` is told when a profile that asks for any device's times starts and stops."""
        self._device, self._switch = device, switch
        self._recordings: weakref.WeakKeyDictionary[Any, Recording] = weakref.WeakKeyDictionary()

    def creating(self, create: Method) -> Method:
        @functools.wraps(create)
        def create_anywhere(profile: Any, *args: Any, **options: Any) -> None:
            if options.get("use_device") is not None:
                self._recordings[profile] = Recording()
            if options.get("use_device") == self._device:
                options.update(use_device=None, use_cpu=True)
            create(profile, *args, **options)

        return create_anywhere

    def starting(self, start: Method) -> Method:
        @functools.wraps(start)
        def start_recording(profile: Any) -> None:
            start(profile)
            if profile in self._recordings:
                self._recordings[profile] = Recording()
                self._switch(self._recordings[profile])

        return start_recording

    def stopping(self, stop: Method) -> Method:
        @functools.wraps(stop)
        def stop_recording(profile: Any, *exception: Any) -> Any:
            if profile in self._recordings:
                self._switch(None)
            return stop(profile, *exception)

        return stop_recording

    def parsing(self, parse: Method) -> Method:
        @functools.wraps(parse)
        def parse_with_kernels(profile: Any, *args: Any, **options: Any) -> Any:
            events = parse(profile, *args, **options)
            if profile in self._recordings and self._recordings[profile].launches:
                events += list(_kernel_events(events, self._recordings[profile]))
                events.sort(key=_outermost_first)
                profile.use_device = self._device
                for event in events:
                    event.use_device = self._device
            return events

        return parse_with_kernels

    def supporting(self, activities: Method) -> Method:
        return lambda: activities() | {ProfilerActivity.PrivateUse1}


def _outermost_first(event: Any) -> tuple[float, float]:
    return event.time_range.start, -event.time_range.end


def _kernel_events(events: Sequence[Any], recording: Recording) -> Iterator[Any]:
    """Also credits each kernel to the innermost op that was running on its thread."""
    running: dict[int, list[Any]] = {}
    for event in sorted(events, key=_outermost_first):
        if event.device_type != DeviceType.CPU or event.is_async:
            continue
        ops, began = running.setdefault(event.thread, []), event.time_range.start
        while ops and ops[-1].time_range.end <= began:
            ops.pop()
        name, _, number = event.name.partition("#")
        if name != _MARK:
            ops += [event] * (not getattr(event, "is_python_function", False))
            continue
        event.name = _MARK
        for kernel, seconds in recording.launches[int(number)]:
            (ops[-1] if ops else event).append_kernel(kernel, 0, 1e6 * seconds)
            times = (began, began := began + 1e6 * seconds)
            yield FunctionEvent(
                event.id, kernel, event.thread, *times, stack=[], device_type=DeviceType.PrivateUse1
            )
