"""Runs an op over lists of tensors in a few dispatches, as CUDA's `multi_tensor_apply` does.

A row is the tensors at one position of the lists. The op is traced for one row of flat tensors, and
that program is replicated as often as the bindings allow. So no list needs a trace of its own.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._artifact import CallValues, Home, Layout, Passed, Stored
from .._compiler.ir import replication, sizes
from .._runtime.allocation import allocator
from .._runtime.graph import CompiledGraph, launcher
from .._runtime.loading import Updating
from .._torch.dispatch import arguments_of, hide_from_dynamo, returns_list
from .._torch.layout import is_on_device, lies_as
from .._torch.private import OpOverload
from .calls import Call, Runner
from .eager import Kernel, find_variant
from .subclasses import plain
from .tracing import Variant, describe, open_floats, takes_floats

_variants: dict[OpOverload, dict[Hashable, list[Variant]]] = defaultdict(lambda: defaultdict(list))


def multi_tensor(op: OpOverload, row_op: OpOverload, one_by_one: Kernel) -> Kernel:
    """`row_op` takes lists of one tensor, and a number where `op` takes a list of numbers.

    `one_by_one` takes the rows that do not suit, and whole calls that write to a shared storage.
    """

    @hide_from_dynamo
    def resolve(*args: Any, **kwargs: Any) -> Runner:
        call = Call(op, tuple(map(plain, args)), {k: plain(v) for k, v in kwargs.items()})
        return hide_from_dynamo(_Plan(call, row_op, one_by_one).run)

    return _native.CallCache(resolve, takes_floats(row_op))


@dataclass(frozen=True, eq=False)
class _Kind:
    """A row's program."""

    variant: Variant
    graph: CompiledGraph
    #: The numbers of the input buffers that are the same tensor in every row.
    shared: tuple[int, ...]

    @property
    def low_ir(self) -> bytes:
        return self.variant.artifact.programs[0].low_ir


@dataclass(frozen=True)
class _Row:
    number: int
    kind: _Kind
    numel: int
    symbols: dict[str, int]
    #: Places among the call's leaves: of the program's arguments, its inputs, and its numbers.
    arguments: list[int]
    inputs: list[int]
    scalars: list[int]
    #: What the variant's guard tests, and the place of the leaf behind each float in that.
    guarded: tuple[list[float], dict[int, int]]
    output: _native.Allocator | None

    def scalar_bits(self, leaves: Sequence[Any]) -> list[int] | None:
        """`None` if a float has left the range that the program serves."""
        variant, (numbers, floats) = self.kind.variant, self.guarded
        if variant.depends_on_floats:
            now = [leaves[floats[n]] if n in floats else each for n, each in enumerate(numbers)]
            if not variant.holds(now):
                return None
        call = CallValues([leaves[place] for place in self.arguments], self.symbols)
        return [bits(call) for bits in self.kind.graph.signature.scalars]


@dataclass(frozen=True)
class _Launch:
    program: _native.Program
    rows: list[_Row]
    symbols: list[int]
    shared: list[int]


class _Plan:
    """The launches for one exact layout of a call. It keeps no tensor alive."""

    def __init__(self, call: Call, row_op: OpOverload, one_by_one: Kernel) -> None:
        self._shell, self._one_by_one = call.emptied(), one_by_one
        leaves = [leaf for _, leaf in call.leaves()]
        places = call.with_leaves(range(len(leaves)))
        # An optimizer passes an empty list for a state that it does not keep.
        lengths = {
            len(each)
            for argument, each in zip(arguments_of(call.op), places.args, strict=False)
            if isinstance(each, list) and (each or argument.type != "Tensor[]")
        }
        self._count = count = lengths.pop() if len(lengths) == 1 else 0
        kinds: dict[_Kind, list[_Row]] = defaultdict(list)
        #: The calls for the rows that do not suit, with places for leaves.
        self._others: dict[int, Call] = {}
        for number in range(count):
            own = _with_row(places, number, row_op)
            if (row := _row(number, own, leaves)) is not None:
                kinds[row.kind].append(row)
            else:
                self._others[number] = _with_row(places, number, call.op)
        self._launches = [each for kind, rows in kinds.items() for each in _launches(kind, rows)]
        tensors = [
            (place, argument.is_written)
            for place, (argument, leaf) in enumerate(call.leaves())
            if isinstance(leaf, Tensor) and leaf.numel() and is_on_device(leaf)
        ]
        self._tensors = [place for place, _ in tensors]
        written = [n for n, (_, is_written) in enumerate(tensors) if is_written]
        if self._launches:
            self._layouts = _native.Layouts([leaves[place] for place in self._tensors], written)

    def run(self, leaves: list[Any]) -> Any:
        found = self._launches and self._layouts.addresses([leaves[n] for n in self._tensors])
        if not found:
            call = self._shell.with_leaves(leaves)
            return self._one_by_one(*call.args, **call.kwargs)
        if (scalars := self._scalars(leaves)) is None:
            return NotImplemented
        addresses = dict(zip(self._tensors, found, strict=True))
        results: list[Any] = [None] * self._count
        for number, places in self._others.items():
            call = places.with_leaves([leaves[place] for _, place in places.leaves()])
            (results[number],) = self._one_by_one(*call.args, **call.kwargs) or [None]
        start = launcher.get() or _native.Program.run
        for launch, bits in zip(self._launches, scalars, strict=True):
            buffers = [addresses[place] for place in launch.shared]
            for row in launch.rows:
                buffers += map(addresses.__getitem__, row.inputs)
                if row.output:
                    results[row.number] = result = row.output()
                    buffers.append(result.data_ptr())
            start(launch.program, launch.symbols, bits, buffers)
        return results if returns_list(self._shell.op) else None

    def _scalars(self, leaves: list[Any]) -> list[list[int]] | None:
        """Those of each launch. Most rows have the same, so they are worked out once."""
        known: dict[Hashable, list[int] | None] = {}
        found = []
        for launch in self._launches:
            found.append(scalars := list[int]())
            for row in launch.rows:
                key = (row.kind, *map(leaves.__getitem__, row.scalars))
                if key not in known:
                    known[key] = row.scalar_bits(leaves)
                if (bits := known[key]) is None:
                    return None
                scalars += bits
        return found


def _with_row(call: Call, number: int, op: OpOverload) -> Call:
    def picked(value: Any, is_list: bool) -> Any:
        if not isinstance(value, list):
            return value
        return value[number : number + 1] if is_list else value[number]

    are_lists = (each.type.endswith("[]") for each in arguments_of(op))
    return Call(op, tuple(map(picked, call.args, are_lists)), call.kwargs)


def _row(number: int, places: Call, leaves: Sequence[Any]) -> _Row | None:
    """There is one if its tensors lie alike, so that their shape does not matter."""
    own = [place for _, place in places.leaves()]
    call = places.with_leaves([leaves[place] for place in own])
    tensors = {
        n: (argument.type.endswith("[]"), leaf)
        for n, (argument, leaf) in enumerate(call.leaves())
        if isinstance(leaf, Tensor)
    }
    like = next((x for is_listed, x in tensors.values() if is_listed and x.dim()), None)
    if not all(_suits(x, like if is_listed else None) for is_listed, x in tensors.values()):
        return None
    flat = [leaves[place] for place in own]
    for n, (is_listed, x) in tensors.items():
        flat[n] = x.detach().as_strided((x.numel(),), (1,)) if is_listed and x.dim() else x
    call = call.with_leaves(flat)
    try:
        variant = find_variant(call, _variants[call.op])
    except (RuntimeError, TypeError, ValueError):
        return None  # One by one, the row raises eager's own error.
    unlisted = tuple(n for n, (is_listed, _) in tensors.items() if not is_listed)
    if (kind := _kind(variant, unlisted)) is None:
        return None

    signature = kind.graph.signature
    symbols = signature.bind_symbols([flat[n] for n in variant.taken])
    inputs, outputs = signature.layouts(symbols)
    if any(each.home is not Home.DEVICE for each in inputs + outputs):
        return None
    arguments, numbers = [own[n] for n in variant.taken], describe(call)[1]
    floats = (n for n, each in enumerate(numbers) if isinstance(each, float))
    return _Row(
        number,
        kind,
        1 if like is None else like.numel(),
        symbols,
        arguments,
        [place for n, place in enumerate(_inputs(kind, arguments)) if n not in kind.shared],
        [place for n, place in enumerate(own) if n not in tensors],
        (numbers, dict(zip(floats, (own[n] for n in open_floats(call)), strict=True))),
        _output(outputs[0], like) if outputs else None,
    )


def _suits(x: Tensor, like: Tensor | None) -> bool:
    if not (is_on_device(x) and x.is_floating_point() and x.layout is torch.strided) or x.is_neg():
        return False
    if like is None or not x.dim():
        return x.numel() == 1 and not x.dim()
    is_dense = x.numel() > 0 and sizes.is_dense(x.shape, x.stride())
    return is_dense and x.shape == like.shape and lies_as(x, like.stride())


def _output(flat: Layout, like: Tensor | None) -> _native.Allocator:
    if like is None or not flat.shape:
        return allocator(flat)
    return allocator(Layout(flat.dtype, tuple(like.shape), like.stride(), flat.nbytes, flat.home))


@functools.lru_cache(1024)
def _kind(variant: Variant, unlisted: tuple[int, ...]) -> _Kind | None:
    """There is one if a single program does all, and gives at most one fresh tensor."""
    graph = variant.program
    wanted: list[Passed | Stored] = [Stored(0)]
    if isinstance(graph, Updating):
        wanted = list(map(Passed, graph.updated))
        graph = graph.compiled
    if not isinstance(graph, CompiledGraph) or graph.program is None:
        return None
    inputs, results = graph.signature.inputs, list(graph.signature.results)
    if results != wanted or not all(isinstance(at, int) for at in inputs):
        return None
    taken = [variant.taken[at] for at in inputs if isinstance(at, int)]
    return _Kind(variant, graph, tuple(n for n, leaf in enumerate(taken) if leaf in unlisted))


def _inputs(kind: _Kind, arguments: Sequence[int]) -> list[int]:
    return [arguments[at] for at in kind.graph.signature.inputs if isinstance(at, int)]


def _launches(kind: _Kind, rows: list[_Row]) -> list[_Launch]:
    # Rows of like sizes get like schedules, so that most launches share their shaders.
    rest = iter(sorted(rows, key=lambda row: row.numel))
    most = replication.most_copies(kind.low_ir, kind.shared, _native.limits()[0])
    inputs, names = _inputs(kind, rows[0].arguments), kind.graph.signature.symbols
    launches = []
    while batch := list(itertools.islice(rest, most)):
        symbols = [row.symbols[name] for row in batch for name in names]
        shared = [inputs[number] for number in kind.shared]
        launches.append(_Launch(_program(kind, len(batch)), batch, symbols, shared))
    return launches


@functools.lru_cache(256)
def _program(kind: _Kind, count: int) -> _native.Program:
    program = _native.Program(replication.replicated(kind.low_ir, kind.shared, count))
    program.set_single_op()
    return program
