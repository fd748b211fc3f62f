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


def report_device_times(device: str, switch: Callable[[Recording | None], object]) -> None:
    """`switch` is told when a profile that asks for any device's times starts and stops."""
    kind: Any = torch.autograd.profiler.profile
    create, start, stop = kind.__init__, kind._start_trace, kind.__exit__
    parse, activities = kind._parse_kineto_results, torch.autograd._supported_activities
    recordings: weakref.WeakKeyDictionary[Any, Recording] = weakref.WeakKeyDictionary()

    @functools.wraps(create)
    def create_anywhere(self: Any, *args: Any, **options: Any) -> None:
        if options.get("use_device") is not None:
            recordings[self] = Recording()
        if options.get("use_device") == device:
            options.update(use_device=None, use_cpu=True)
        create(self, *args, **options)

    @functools.wraps(start)
    def start_recording(self: Any) -> None:
        start(self)
        if self in recordings:
            recordings[self] = Recording()
            switch(recordings[self])

    @functools.wraps(stop)
    def stop_recording(self: Any, *exception: Any) -> Any:
        if self in recordings:
            switch(None)
        return stop(self, *exception)

    @functools.wraps(parse)
    def parse_with_kernels(self: Any, *args: Any, **options: Any) -> Any:
        events = parse(self, *args, **options)
        if self in recordings and recordings[self].launches:
            events += list(_kernel_events(events, recordings[self]))
            events.sort(key=_outermost_first)
            self.use_device = device
            for event in events:
                event.use_device = device
        return events

    kind.__init__, kind._start_trace = create_anywhere, start_recording
    kind.__exit__, kind._parse_kineto_results = stop_recording, parse_with_kernels
    torch.autograd._supported_activities = lambda: activities() | {ProfilerActivity.PrivateUse1}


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
