"""Gives `torch.profiler` the GPU time of each kernel. While it records, every launch waits."""

from __future__ import annotations

import functools
from typing import Any

from .. import _native
from .._runtime.graph import launcher
from .._torch.dispatch import hide_from_dynamo
from .._torch.layout import DEVICE_TYPE
from .._torch.profiler import DeviceTimes, Kernels, Recording


def _switch(recording: Recording | None) -> None:
    launcher.set(None if recording is None else functools.partial(_launch, recording))


@hide_from_dynamo
def _launch(recording: Recording, program: _native.Program, *call: Any) -> None:
    recording.add(functools.partial(_measure, program, *call))


def _measure(program: _native.Program, symbols: Any, scalars: Any, buffers: Any) -> Kernels:
    rows = program.profile(symbols, scalars, buffers, (0, 1, "null"))
    return [(f"{kernel} ({schedule})", seconds) for kernel, schedule, seconds, *_ in rows]


times = DeviceTimes(DEVICE_TYPE, _switch)
