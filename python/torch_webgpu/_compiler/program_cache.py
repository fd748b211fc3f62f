"""Keeps lowered programs on disk, so that a later process skips the passes.

The key is a digest of everything that the passes see: the High IR, the limits and their own code.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from .ir import index, scalar, sizes
from .ir.high_ir import Origin, Output, Tensor, Write
from .ir.host import HostValue
from .passes import Limits, lowering
from .passes.lowering import Lowered


class Cache(Protocol):
    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, contents: bytes) -> None: ...


def lower(outputs: Sequence[Output], limits: Limits, cache: Cache) -> Lowered:
    """As `lowering.lower`."""
    graph = _Description(outputs)
    digest = hashlib.sha256(repr((_code_digest(), limits, graph.lines)).encode()).hexdigest()
    name = f"program-{digest[:32]}"
    if (saved := cache.read(name)) is not None:
        head, _, encoded = saved.partition(b"\n")
        symbols, sources, scalars, counts = json.loads(head)
        sources, scalars = ([graph.nodes[n] for n in each] for each in (sources, scalars))
        return Lowered(encoded, symbols, sources, scalars, counts)
    lowered = lowering.lower(outputs, limits)
    numbers = (
        [graph.numbers[node] for node in each] for each in (lowered.sources, lowered.scalars)
    )
    head = json.dumps([lowered.symbols, *numbers, lowered.counts]).encode()
    cache.write(name, head + b"\n" + lowered.encoded)
    return lowered


@functools.cache
def _code_digest() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


#: These are equal only if they are one object.
_NODES = (Tensor, scalar.Scalar, index.Index, index.Term, Origin, HostValue, Write, Output)
#: A counter of the process, and a function of the call.
_UNSEEN = {"serial", "key", "compute"}


class _Description:
    """A line for each node of a graph, which names the nodes in it by number."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.nodes: list[Any] = []
        self.numbers: dict[Any, int] = {}
        self.lines: list[Any] = [self._part(tuple(outputs))]
        # The list grows while this walks it.
        for node in self.nodes:
            names = _fields(node.__class__)
            self.lines.append((type(node).__name__, *(self._part(getattr(node, n)) for n in names)))
        tensors = (node for node in self.nodes if isinstance(node, Tensor))
        self.lines.append([self.numbers[t] for t in sorted(tensors, key=lambda t: t.serial)])

    def _part(self, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(self._part, part))
        # A size's text leaves out the bounds of its symbols, on which the passes rest.
        if isinstance(part, sizes.Polynomial):
            return self._part(part.terms)
        if isinstance(part, sizes.Function):
            return part.name, self._part((part.left, part.right))
        if isinstance(part, sizes.Symbol):
            return part.name, part.low
        if not isinstance(part, _NODES):
            return part
        if part not in self.numbers:
            self.numbers[part] = len(self.nodes)
            self.nodes.append(part)
        return [self.numbers[part]]


@functools.cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in _UNSEEN]
