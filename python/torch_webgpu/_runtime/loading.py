"""Turns the compiler's artifact into a function that runs on this process's GPU."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._artifact import Artifact, Body, Boxed, Frame, HostStep, Partitioned, Step, Subgraph
from .._torch.private import takes_boxed_arguments
from .._torch.settings import DEFAULT_MODE, Mode
from .device import counters
from .graph import CompiledGraph
from .stages import StagedGraph


def load(artifact: Artifact, mode: Mode = DEFAULT_MODE) -> Boxed:
    compiled = _load(artifact.body, mode)
    return Updating(compiled, artifact.updated) if artifact.updated else compiled


def _load(body: Body, mode: Mode) -> Boxed:
    if isinstance(body, Partitioned):
        return PartitionedGraph(body, mode)
    if body.stages:
        return StagedGraph(body, mode)
    program = _native.Program(body.low_ir, *mode) if body.counts["kernels"] else None
    return CompiledGraph(program, body.signature)


class PartitionedGraph:
    """GPU programs, with steps on the host between them."""

    def __init__(self, body: Partitioned, mode: Mode) -> None:
        self._bind_symbols, self._results = body.bind_symbols, body.results
        self._steps = [(_load_step(step, mode), spent) for step, spent in body.steps]
        takes_boxed_arguments(self)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        frame = Frame(dict(enumerate(arguments)), self._bind_symbols(arguments))
        for step, spent in self._steps:
            step(frame)
            for key in spent:
                frame.values.pop(key, None)
        return [result(frame) for result in self._results]


def _load_step(step: Step, mode: Mode) -> Callable[[Frame], None]:
    if isinstance(step, HostStep):
        return _counted_as_fallback(step.run) if step.is_fallback else step.run
    graph = _load(step.body, mode)
    if isinstance(step, Subgraph):
        key = step.key
        return lambda frame: operator.setitem(frame.values, key, graph)
    symbols, sources, targets = step.symbols, step.sources, step.targets

    def run(frame: Frame) -> None:
        arguments = [*map(frame.symbols.get, symbols), *map(frame.values.__getitem__, sources)]
        frame.values.update(zip(targets, graph(arguments), strict=True))

    return run


def _counted_as_fallback(step: Callable[[Frame], None]) -> Callable[[Frame], None]:
    def run(frame: Frame) -> None:
        step(frame)
        counters["cpu_fallbacks"] += 1

    return run


@dataclass
class Updating:
    """Takes the new values of the arguments off the results again."""

    compiled: Boxed
    updated: Sequence[int]

    def __post_init__(self) -> None:
        takes_boxed_arguments(self)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        results = self.compiled(arguments)
        for position, value in zip(self.updated, results, strict=False):
            # A program that wrote in place returns the argument itself.
            if value is not arguments[position]:
                arguments[position].detach().copy_(value)
        return results[len(self.updated) :]
