"""GPU time for each dispatch of a compiled function, for benchmarks and tuning."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._runtime.graph import launcher


@dataclass(frozen=True)
class DispatchTime:
    kernel: str
    schedule: str
    seconds: float
    wgsl: str
    #: The least that it must move, and the operations of its matrix products.
    bytes: int
    flops: int


def profile(
    function: Callable[..., Any],
    *args: Any,
    repeats: int = 20,
    warm_up: float = 0.5,
    config: Mapping[str, Any] | None = None,
) -> list[DispatchTime]:
    """Calls `function` once, and replays its dispatches to take the median time of each.

    `config` forces a schedule, as `Config` in `rust/src/plan/config.rs` reads it.
    """
    times: list[DispatchTime] = []

    def launch(program: _native.Program, *call: Any) -> None:
        symbols, scalars, buffers = call
        # One warm-up serves all the programs of a call.
        timing = (0 if times else warm_up, repeats, json.dumps(config))
        times.extend(
            DispatchTime(*row) for row in program.profile(symbols, scalars, buffers, timing)
        )

    token = launcher.set(launch)
    try:
        function(*args)
    finally:
        launcher.reset(token)
    return times
