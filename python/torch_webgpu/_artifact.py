"""What the compiler hands the runtime. It holds nothing of a GPU.

A program is serialized Low IR. Around it are functions of the host alone, which work out sizes,
scalars and views from a call's arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

import torch

#: A graph as AOTAutograd calls it: from a list of arguments to a list of results.
Boxed = Callable[[list[Any]], list[Any]]


@dataclass(slots=True)
class CallValues:
    arguments: Sequence[Any]
    symbols: Mapping[str, int]
    #: Those drawn so far, for a graph whose arguments hold none.
    keys: tuple[Any, ...] = ()
    #: The arithmetic on Python numbers that is done so far.
    numbers: dict[Any, Any] | None = None


@dataclass(frozen=True, slots=True)
class Passed:
    """A result that is one of the arguments."""

    position: int

    def __call__(self, call: CallValues, outputs: Sequence[Any]) -> Any:
        return call.arguments[self.position]


@dataclass(frozen=True, slots=True)
class Stored:
    """A result that is one of the program's outputs, as it is."""

    number: int

    def __call__(self, call: CallValues, outputs: Sequence[Any]) -> Any:
        return outputs[self.number]


class Home(Enum):
    """Where a buffer's contents live between calls."""

    HOST = auto()
    #: On the host, with a copy kept on the GPU.
    WEIGHT = auto()
    #: On the host, with a copy kept on the GPU at four bits a value.
    PACKED_INT4 = auto()
    #: On the GPU only, behind a stand-in tensor.
    HANDLE = auto()
    #: On the GPU only, as a tensor of the webgpu device.
    DEVICE = auto()


@dataclass(frozen=True)
class Layout:
    """A buffer at one call's sizes."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    nbytes: int
    home: Home


@dataclass(frozen=True)
class Signature:
    """How a graph's arguments and results relate to its program's."""

    #: The value of every symbol, from the arguments.
    bind_symbols: Callable[[Sequence[Any]], dict[str, int]]
    #: Those that the program takes, in its order.
    symbols: Sequence[str]
    #: The bits of each scalar.
    scalars: Sequence[Callable[[CallValues], int]]
    #: For each input buffer, the position of its argument or a constant.
    inputs: Sequence[int | torch.Tensor]
    #: The positions of the arguments that the program writes to.
    updated: frozenset[int]
    #: The input buffers and the output buffers, given the symbols.
    layouts: Callable[[Mapping[str, int]], tuple[list[Layout], list[Layout]]]
    #: Each result of the graph, from the call and the output tensors.
    results: Sequence[Callable[[CallValues, Sequence[torch.Tensor]], Any]]


@dataclass(frozen=True)
class Stage:
    """Some consecutive kernels of a program, as a program with the same symbols and scalars."""

    low_ir: bytes
    #: Its arguments, as numbers among the program's inputs, its outputs and then the carried.
    buffers: Sequence[int]
    #: The bytes of each temporary that it leaves for later stages, given the symbols.
    carried: Mapping[int, Callable[[Mapping[str, int]], int]]


@dataclass(frozen=True)
class Program:
    """A graph, or a part of one, that runs on the GPU from start to end."""

    low_ir: bytes
    signature: Signature
    #: What `last_log` reports.
    counts: Mapping[str, int]
    #: If there are any, these run in its place.
    stages: Sequence[Stage] = ()
    #: With those, the positions of the arguments that results are views of.
    returned_arguments: Collection[int] = ()


@dataclass(frozen=True)
class Frame:
    """What one call of a partitioned graph knows so far."""

    values: dict[Hashable, Any]
    symbols: dict[str, int]


@dataclass(frozen=True)
class HostStep:
    run: Callable[[Frame], None]
    is_fallback: bool = False


@dataclass(frozen=True)
class Segment:
    """Calls `body` with the frame's `symbols` and `sources`, and files the results as `targets`."""

    body: Body
    symbols: Sequence[str]
    sources: Sequence[Hashable]
    targets: Sequence[Hashable]


@dataclass(frozen=True)
class Subgraph:
    """Files `body` as a function under `key`, for a branch or a loop to call."""

    body: Body
    key: Hashable


Step: TypeAlias = HostStep | Segment | Subgraph


@dataclass(frozen=True)
class Partitioned:
    """A graph that needs the host on the way. Each argument is in the frame under its position."""

    bind_symbols: Callable[[Sequence[Any]], dict[str, int]]
    #: Each with the keys that it is the last to read.
    steps: Sequence[tuple[Step, Collection[Hashable]]]
    results: Sequence[Callable[[Frame], Any]]


Body: TypeAlias = Program | Partitioned


@dataclass(frozen=True)
class Artifact:
    """A compiled graph."""

    body: Body
    #: The first results of `body` are new values for the arguments at these positions.
    updated: Sequence[int]
    #: The names of the results that are saved for backward, and stay on the GPU.
    saved_on_gpu: Collection[str]

    @property
    def programs(self) -> list[Program]:
        return list(_programs(self.body))


def _programs(body: Body) -> Iterator[Program]:
    if isinstance(body, Program):
        yield body
        return
    for step, _ in body.steps:
        if not isinstance(step, HostStep):
            yield from _programs(step.body)
