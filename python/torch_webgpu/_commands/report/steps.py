"""The steps of a report that use the GPU. Each takes and returns plain data, for the worker."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native, stats
from ..._profiling import profile
from ..._runtime.graph import launcher
from .cases import CASES, Case

#: More parts would leave a small case's sums nearly empty.
MOST_PARTS = 3

Config = dict[str, Any]
Launch = tuple[_native.Program, list[int]]


class Candidate(NamedTuple):
    config: Config
    #: The schedule's name in the registry, which its tile sizes do not change.
    kind: str
    description: str


class Timing(NamedTuple):
    shapes: str
    seconds: float
    bytes: int
    flops: int
    uses_tensor_cores: bool
    schedule: str


def adapters() -> list[_native.Adapter]:
    return _native.adapters()


def target() -> str:
    return _native.describe_target()


def peaks() -> tuple[float, float, float | None]:
    return _native.measure_peaks()


def timing(name: str, side: int) -> Timing:
    """The GPU's time for the large sizes, under the schedules that a user would get."""
    case = CASES[name]
    assert case.large
    shapes = case.large(side)
    times = profile(_call, case, _compiled(name), case.arguments(shapes), repeats=5, warm_up=0.3)
    _native.empty_cache()
    longest = max(times, key=lambda time: time.seconds)
    return Timing(
        ", ".join(dict.fromkeys("x".join(map(str, shape)) for shape in shapes)),
        sum(time.seconds for time in times),
        sum(time.bytes for time in times),
        round(case.density * sum(time.flops for time in times)),
        "coopMultiplyAdd" in longest.wgsl,
        longest.schedule,
    )


def candidates(name: str, side: int) -> list[Candidate]:
    """What the autotuner would try at either size, if it gives the small one a plan of its own."""
    case = CASES[name]
    small = _launches(name, case.arguments(case.small))
    large = _launches(name, case.arguments(case.large(side))) if case.large else []
    configs: dict[str, Config] = {}
    for program, symbols in small + large:
        for kernel in program.plan(symbols)[1]:
            for config in map(json.loads, kernel):
                config["split_k"] = min(config["split_k"], MOST_PARTS)
                configs.setdefault(json.dumps(config["schedule"]), config)

    def schedules(config: Config) -> tuple[str, ...]:
        plans = (program.plan(symbols, None, json.dumps(config))[0] for program, symbols in small)
        return tuple(dispatch[0] for plan in plans for dispatch in plan)

    default = schedules({})
    found = {default: Candidate({}, "", "; ".join(dict.fromkeys(default)))}
    for config in configs.values():
        planned, (kind,) = schedules(config), config["schedule"]
        changed = [each for each in planned if each not in default] or planned
        found.setdefault(planned, Candidate(config, kind, "; ".join(dict.fromkeys(changed))))
    return list(found.values())


def check(name: str, config: Config) -> str | None:
    """How the small sizes' results under `config` differ from the CPU's, if they do."""
    case, results = CASES[name], []
    arguments, before = case.arguments(case.small), stats()["dispatches"]
    profile(
        lambda: results.extend(_call(case, _compiled(name), arguments)),
        repeats=1,
        warm_up=0,
        config=config,
    )
    if stats()["dispatches"] == before:
        return "nothing ran on the GPU"
    pairs = zip(results, _expected(name), strict=True)
    return next(filter(None, (difference(*pair, case.terms) for pair in pairs)), None)


def difference(got: Tensor, precise: Tensor, terms: int) -> str | None:
    """A sum of `terms` may be off by four roundings of the largest result, in its own dtype or
    as they add up in float32."""
    wanted = precise.to(got.dtype)
    is_right = (got == wanted) | (got.isnan() & wanted.isnan())
    if terms and got.is_floating_point():
        eps = max(torch.finfo(got.dtype).eps, torch.finfo(torch.float32).eps * math.sqrt(terms))
        is_right |= (got - precise).abs() <= 4 * eps * precise.abs().nan_to_num(0, 0).max()
    if is_right.all():
        return None
    first = (~is_right).nonzero()[0].tolist()
    return (
        f"{int((~is_right).sum())} of {got.numel()} values differ: "
        f"at {first} got {got[tuple(first)].item()}, not {wanted[tuple(first)].item()}"
    )


@functools.cache
def _compiled(name: str) -> Callable[..., Any]:
    # Cases share functions, and Dynamo limits the recompiles of each.
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(CASES[name].function, backend="webgpu", fullgraph=True, dynamic=False)


@functools.cache
def _expected(name: str) -> list[Tensor]:
    case = CASES[name]
    arguments = case.arguments(case.small)
    if case.dtype.is_floating_point:
        arguments = [each.to(torch.float64 if case.terms else torch.float32) for each in arguments]
    return _call(case, case.function, arguments)


def _call(case: Case, function: Callable[..., Any], arguments: list[Any]) -> list[Tensor]:
    if case.backward:
        leaves = [each.detach().requires_grad_() for each in arguments]
        return list(torch.autograd.grad(function(*leaves), leaves, arguments[0]))
    with torch.no_grad():
        results = function(*arguments)
    return [results] if isinstance(results, Tensor) else list(results)


def _launches(name: str, arguments: list[Any]) -> list[Launch]:
    """The programs that a call would run."""
    with _recording() as launches:
        _call(CASES[name], _compiled(name), arguments)
    return launches


@contextlib.contextmanager
def _recording() -> Iterator[list[Launch]]:
    launches: list[Launch] = []
    token = launcher.set(lambda program, symbols, *_: launches.append((program, symbols)))
    try:
        yield launches
    finally:
        launcher.reset(token)
