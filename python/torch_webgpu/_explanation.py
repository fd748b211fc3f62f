"""`torch_webgpu.explain`: what ran on the GPU in one call, and how fast."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ._profiling import DispatchTime, profile
from ._torch.private import is_compiled

_WIDEST_OPS = 60


@dataclass(frozen=True)
class Kernel:
    """One dispatch."""

    #: The ATen ops that it fused. Work that only runs beside other work stands after a `|`.
    ops: str
    schedule: str
    #: On the GPU: the median of several runs.
    seconds: float
    #: Counting each element that it reads or writes once.
    gigabytes_per_second: float
    #: Of its matrix products only.
    teraflops_per_second: float
    wgsl: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as a table."""

    kernels: tuple[Kernel, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        rows = [("#", "µs", "GB/s", "TFLOP/s", "ops", "schedule")]
        for number, kernel in enumerate(self.kernels):
            ops, rate = kernel.ops, kernel.teraflops_per_second
            rows.append((
                str(number),
                f"{kernel.seconds * 1e6:,.1f}",
                f"{kernel.gigabytes_per_second:,.1f}",
                f"{rate:.3g}" if rate else "",
                ops if len(ops) <= _WIDEST_OPS else ops[: _WIDEST_OPS - 1] + "…",
                kernel.schedule,
            ))  # fmt: skip
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{side}{width}" for side, width in zip(">>>><<", widths, strict=True)]
        lines = ["  ".join(map(format, row, forms)).rstrip() for row in rows]
        return "\n".join([*lines, f"{len(self.kernels)} kernels, {self.seconds * 1e6:,.1f} µs"])

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens. The kernels lie end to end in it."""
        events, start = [], 0.0
        for kernel in self.kernels:
            span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": kernel.seconds * 1e6}
            events.append({"name": kernel.ops, **span, "args": vars(kernel)})
            start += kernel.seconds * 1e6
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Calls `function` once, compiled unless it is already, and times each of its kernels."""
    if not callable(function):
        raise TypeError(
            f"Cannot explain a {type(function).__name__}. Fix: pass a function or a module."
        )
    compiled = function if is_compiled(function) else torch.compile(function, backend="webgpu")
    times = profile(lambda: compiled(*args, **kwargs), repeats=5, warm_up=0.1)
    return Explanation(tuple(map(_kernel, times)))


def _kernel(time: DispatchTime) -> Kernel:
    rate = 1 / time.seconds if time.seconds else 0
    speeds = (time.bytes * rate / 1e9, time.flops * rate / 1e12)
    return Kernel(time.kernel, time.schedule, time.seconds, *speeds, time.wgsl)
