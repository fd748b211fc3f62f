"""Decides what a program must store so that a graph's results have eager's strides and aliasing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from ..._artifact import CallValues, Home, Passed, Stored
from ..ir import buffers, complex_ir, high_ir, sizes
from ..ir.encoded import Encoded
from ..ir.high_ir import Output, Source
from ..ir.sizes import Shape, Size
from .importer import Importer
from .mutations import SNAPSHOT
from .reinterpreting import Reading

Result = Callable[[CallValues, Sequence[torch.Tensor]], Any]


class Results:
    def __init__(self, importer: Importer, visible: int | None, updated: Sequence[int]) -> None:
        """The first results are new values for the arguments at the positions `updated`.

        Those after the first `visible` are only saved for backward.
        """
        self._importer = importer
        self._arguments = list(importer.positions)
        returned = importer.returned
        shown, saved = returned[len(updated) : visible], returned[len(returned[:visible]) :]
        real = [*shown, *(n for n in saved if _is_tensor(n) and importer.is_on_device(n))]
        self._aliases = Counter(importer.base_of(node) for node in real if _is_tensor(node))
        self._numbers: dict[object, int] = {}
        self.outputs: list[Output] = []
        self.homes: list[Home] = []
        #: The names of the saved results that stay on the GPU behind a stand-in.
        self.on_gpu: set[str] = set()
        #: The positions of the arguments that the program itself writes to.
        self.updated: list[int] = []
        self.results = [
            *map(self._update, returned, updated),
            *map(self._shown, shown),
            *map(self._saved, saved),
        ]

    def _update(self, node: Node, position: int) -> Result:
        importer = self._importer
        target = buffers.buffer_behind(importer.values[self._arguments[position]])
        if not (isinstance(target, Source) and target.on_device):
            return self._shown(node)
        if 0 not in target.shape:
            self.updated.append(position)
            self.outputs.append(buffers.overwriting(target, importer.values[node]))
            self.homes.append(Home.DEVICE)
        return Passed(position)

    def _shown(self, node: Any) -> Result:
        importer = self._importer
        if not isinstance(node, Node):
            return lambda call, outputs: node
        if not _is_tensor(node):
            host = importer.host.get(node)
            return lambda call, outputs: host and host.compute(call)
        base = importer.base_of(node)
        if node is base and self._is_argument(base):
            return Passed(importer.positions[base])
        shape, strides, _ = self._view(node)
        if self._is_argument(base):
            position, view = importer.positions[base], self._viewer(node, base)
            return lambda call, outputs: view(call.arguments[position], call)

        overlaps = _overlaps(shape, strides)
        if node is not base and (self._aliases[base] > 1 or overlaps) and self._is_dense(base):
            whole, view = self._store(base), self._viewer(node, base)
            return lambda call, outputs: view(outputs[whole], call)
        number = self._store(node)
        if self._is_dense(node) or overlaps or importer.is_on_device(node):
            return Stored(number)
        # Only the elements of a slice are computed and downloaded, and then spread out.
        return lambda call, outputs: _spread(outputs[number], strides, call)

    def _viewer(self, node: Node, base: Node) -> Callable[[torch.Tensor, CallValues], torch.Tensor]:
        """From the tensor of `base` to that of `node`."""
        (shape, strides, offset), first = self._view(node), self._view(base)[2]
        own, whole = Reading.of(node.meta["val"]), Reading.of(base.meta["val"])
        start = offset - first if own == whole else offset * own.width - first * whole.width
        if own == whole:
            return lambda x, call: _as_strided(x, shape, strides, start, call)
        return lambda x, call: own.view(
            whole.reals(x),
            _evaluated(shape, call),
            _evaluated(strides, call),
            sizes.evaluate(start, call.symbols),
        )

    def _saved(self, node: Any) -> Result:
        importer = self._importer
        if (
            not _is_tensor(node)
            or importer.is_on_device(node)
            or SNAPSHOT in node.meta
            or self._is_argument(importer.base_of(node))
        ):
            return self._shown(node)
        self.on_gpu.add(node.name)
        shape, strides, offset = self._view(node)
        resident, whole = importer.symbols.resident_strides(node.meta["val"]), importer.values[node]
        # Of an expanded dimension one element is kept.
        kept = tuple(1 if step == 0 else size for size, step in zip(shape, resident, strict=True))
        # Dense views of the same elements lie alike in memory, so they share one buffer.
        is_as_traced = all(
            n == 1 or a == b for n, a, b in zip(kept, strides, resident, strict=True)
        )
        elements = (
            importer.base_of(node),
            Reading.of(node.meta["val"]),
            offset,
            sizes.product(kept),
        )
        key = elements if is_as_traced else (node,)
        if key not in self._numbers:
            part = whole if kept == shape else _corner(whole, kept)
            self._add(key, Output(part, tuple(step or 1 for step in resident)), Home.HANDLE)
        number = self._numbers[key]
        return lambda call, outputs: _as_strided(outputs[number], shape, (0,) * len(shape), 0, call)

    def _is_argument(self, node: Node) -> bool:
        """Whether the caller's tensor holds it, and no mere stand-in."""
        return node in self._importer.positions and node.name not in self._importer.on_gpu

    def _add(self, key: object, output: Output, home: Home) -> None:
        self._numbers[key] = len(self.outputs) - len(self.updated)
        self.outputs.append(output)
        self.homes.append(home)

    def _store(self, node: Node) -> int:
        if node not in self._numbers:
            shape, strides, _ = self._view(node)
            compact = sizes.compact_strides(shape, strides)
            if self._is_dense(node):
                # The stride of a dimension of size one means nothing, but users can see it.
                compact = tuple(
                    s if n == 1 else c for n, s, c in zip(shape, strides, compact, strict=True)
                )
            home = Home.DEVICE if self._importer.is_on_device(node) else Home.HOST
            # Gaps cost nothing where nothing is downloaded.
            if home is Home.DEVICE and not _overlaps(shape, strides):
                compact = strides
            self._add(node, Output(self._importer.values[node], compact), home)
        return self._numbers[node]

    def _view(self, node: Node) -> tuple[Shape, Shape, Size]:
        example, symbols = node.meta["val"], self._importer.symbols
        return (
            symbols.shape(example),
            symbols.strides(example),
            symbols.size(example.storage_offset()),
        )

    def _is_dense(self, node: Node) -> bool:
        shape, strides, _ = self._view(node)
        return 0 in shape or sizes.is_dense(shape, strides)


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def _corner(x: high_ir.Tensor, shape: Shape) -> high_ir.Tensor:
    if isinstance(x, Encoded):
        return Encoded(shape, x.dtype, _corner(x.bits, shape))
    if isinstance(x, complex_ir.Complex):
        return complex_ir.compute(shape, x.dtype, x.at)
    return high_ir.compute(shape, x.dtype, x.__getitem__)


def _overlaps(shape: Shape, strides: Shape) -> bool:
    is_expanded = any(step == 0 and size != 1 for size, step in zip(shape, strides, strict=True))
    span, count = sizes.span(shape, strides), sizes.product(shape)
    return is_expanded or sizes.example(span) < sizes.example(count)


def _evaluated(shape: Shape, call: CallValues) -> list[int]:
    return [sizes.evaluate(size, call.symbols) for size in shape]


def _as_strided(
    base: torch.Tensor, shape: Shape, strides: Shape, start: Size, call: CallValues
) -> torch.Tensor:
    offset = int(base.storage_offset()) + sizes.evaluate(start, call.symbols)
    return base.as_strided(_evaluated(shape, call), _evaluated(strides, call), offset)


def _spread(compact: torch.Tensor, strides: Shape, call: CallValues) -> torch.Tensor:
    wanted = tuple(_evaluated(strides, call))
    if wanted == compact.stride():
        return compact
    return compact.new_empty_strided(compact.shape, wanted).copy_(compact)
