"""Partitions an ATen graph into GPU segments, at the nodes that need the host.

Stage n is some steps on the host and then one segment. Tensors pass from segment to segment on the
GPU, and only those that own their storage do: each segment repeats the views that it needs.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node

from ..._artifact import Body, Frame, Partitioned, Segment, Step, Subgraph
from ..._torch import private
from . import host_steps
from .aten_graph import AtenGraph
from .importer import Importer

#: It also gives the names of the results that stay on the GPU.
Compile = Callable[[AtenGraph], tuple[Body, set[str]]]


def partition(importer: Importer, visible: int | None, compile: Compile) -> tuple[Body, set[str]]:
    """As `compile`, for a graph that `importer` has found to need the host."""
    return _Partitioner(importer, compile).run(visible)


class _Partitioner:
    def __init__(self, importer: Importer, compile: Compile) -> None:
        self._importer, self._compile = importer, compile
        #: Where each node runs. For a view it is the first stage that could repeat it.
        self._stages: dict[Node, int] = {}
        self._symbols: dict[sympy.Symbol, tuple[int, torch.SymInt]] = {}
        self._on_host: set[Node] = set()
        self._views: set[Node] = set()
        #: Each with the keys that it reads from the frame.
        self._steps: defaultdict[int, list[tuple[Step, list[Hashable]]]] = defaultdict(list)
        #: What each segment must download, and what it must leave on the GPU.
        self._downloads: defaultdict[int, dict[Node, None]] = defaultdict(dict)
        self._kept: defaultdict[int, dict[Node, None]] = defaultdict(dict)
        self._resident: set[Node] = set()

    def run(self, visible: int | None) -> tuple[Body, set[str]]:
        last = self._place_nodes()
        returned = self._importer.returned
        shown, saved = returned[:visible], returned[len(returned[:visible]) :]
        last = max([last, *(self._stages[node] for node in self._from_gpu(returned))])
        # One segment gives all results, so that those which share a storage still do.
        self._downloads[last].update(dict.fromkeys(self._from_gpu(shown)))
        self._kept[last].update(dict.fromkeys(self._from_gpu(saved)))
        # From the last to the first, as each segment tells the earlier ones what to keep.
        for stage in reversed(range(max([last, *self._downloads]) + 1)):
            if self._downloads[stage] or self._kept[stage]:
                self._add_segment(stage)

        needed: set[Hashable] = set()

        def result(node: Any, key_of: Callable[[Node], Hashable]) -> Callable[[Frame], Any]:
            if not isinstance(node, Node):
                return lambda frame: node
            key = self._key(node) if node in self._on_host else key_of(node)
            needed.add(key)
            return lambda frame: frame.values[key]

        results = [result(node, self._key) for node in shown]
        results += [result(node, self._kept_key) for node in saved]
        steps = []
        for stage in sorted(self._steps, reverse=True):
            for step, keys in reversed(self._steps[stage]):
                steps.append((step, set(keys) - needed))
                needed.update(keys)
        graph = Partitioned(self._importer.bind_arguments, steps[::-1], results)
        return graph, {node.name for node in self._from_gpu(saved) if node in self._resident}

    def _key(self, node: Node) -> Hashable:
        """Where a frame holds the node's value on the host."""
        is_argument = node in self._on_host and node in self._importer.positions
        return self._importer.positions[node] if is_argument else node.name

    def _kept_key(self, node: Node) -> Hashable:
        return self._importer.positions.get(node, (node.name, "kept"))

    def _from_gpu(self, values: Iterable[Any]) -> list[Node]:
        return [node for node in values if isinstance(node, Node) and node not in self._on_host]

    def _place_nodes(self) -> int:
        """Work keeps its order. Returns the stage that the last of it is in."""
        importer, current = self._importer, 0
        for node in importer.module.graph.nodes:
            example, inputs = node.meta.get("val"), node.all_input_nodes
            stage = max([0, *map(self._stages.__getitem__, inputs), self._symbols_stage(example)])
            is_item = node.target is operator.getitem
            if node.op == "output":
                break
            if node.op == "placeholder":
                if node.name not in importer.on_gpu:
                    self._on_host.add(node)
                self._learn_symbols(example, 0)
            elif node.op == "get_attr":
                self._add_step(node, 0, self._attribute(node))
            elif isinstance(example, torch.SymInt) and self._is_size(node):
                stage = self._symbols_stage(example)
                self._add_step(node, stage, host_steps.size(example, node.name))
            elif (
                node in importer.needs_host
                or node in importer.host
                or (is_item and inputs[0] in self._on_host)
            ):
                stage, current = self._place_on_host(node, stage, current)
            elif self._is_view(node):
                self._views.add(node)
            elif not is_item:
                stage = current = max(stage, current)
            self._stages[node] = stage
        return current

    def _is_size(self, node: Node) -> bool:
        is_known = private.symbols_in(node.meta["val"]) <= self._symbols.keys()
        return is_known and node not in self._importer.needs_host

    def _is_view(self, node: Node) -> bool:
        if isinstance(node.meta.get("val"), torch.Tensor):
            return self._importer.base_of(node) is not node
        return bool(getattr(node.target, "is_view", False))

    def _place_on_host(self, node: Node, stage: int, current: int) -> tuple[int, int]:
        importer = self._importer
        for source in self._from_gpu(node.all_input_nodes):
            self._downloads[self._stages[source]][source] = None
            stage = max(stage, self._stages[source] + 1)
        is_fallback = node in importer.fallbacks and node.target is not operator.getitem
        if is_fallback or node.target in host_steps.CONTROL_FLOW:
            # They may draw random numbers, so they stay in order.
            stage = current = max(stage, current)
        self._learn_symbols(node.meta.get("val"), stage)
        self._add_step(node, stage, host_steps.call(node, self._key, is_fallback))
        return stage, current

    def _add_step(self, node: Node, stage: int, step: Step) -> None:
        self._on_host.add(node)
        self._steps[stage].append((step, list(map(self._key, node.all_input_nodes))))

    def _attribute(self, node: Node) -> Step:
        value = operator.attrgetter(str(node.target))(self._importer.module)
        user = next(iter(node.users), None)
        if isinstance(value, GraphModule) and user and user.target in host_steps.CONTROL_FLOW:
            operands = [n for group in user.args[1:] if isinstance(group, Sequence) for n in group]
            weights = [n for n, operand in enumerate(operands) if self._is_weight(operand)]
            return Subgraph(self._compile(AtenGraph(value, weights))[0], node.name)
        return host_steps.constant(value, node.name)

    def _is_weight(self, node: Any) -> bool:
        importer = self._importer
        return isinstance(node, Node) and (
            node.op == "get_attr" or importer.positions.get(node) in importer.weights
        )

    def _learn_symbols(self, example: Any, stage: int) -> None:
        for value in private.symbolic_integers(example):
            if private.symbol_name(value) is not None:
                self._symbols.setdefault(private.expression_of(value), (stage, value))

    def _symbols_stage(self, example: Any) -> int:
        known = private.symbols_in(example) & self._symbols.keys()
        return max((self._symbols[symbol][0] for symbol in known), default=0)

    def _add_segment(self, stage: int) -> None:
        shown, kept = list(self._downloads[stage]), list(self._kept[stage])
        members, inputs = self._reach(stage, [*shown, *kept])
        resident = self._from_gpu(inputs)
        for node in resident:
            if node.op != "placeholder":
                self._kept[self._stages[node]][node] = None
        used = private.symbols_in([node.meta.get("val") for node in (*members, *inputs)])
        symbols = sorted((symbol for symbol in used if symbol in self._symbols), key=str)

        graph, copies = Graph(), {}
        for symbol in symbols:
            graph.placeholder(f"size_{symbol}").meta["val"] = self._symbols[symbol][1]
        for node in inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = {**node.meta, "val": self._importer.example(node)}
        for node in members:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in (*shown, *kept)])
        weights = [len(symbols) + n for n, node in enumerate(inputs) if self._is_weight(node)]
        segment = AtenGraph(
            GraphModule(torch.nn.Module(), graph),
            weights,
            {copies[node].name for node in resident if not self._importer.is_on_device(node)},
            len(shown),
        )
        body, on_gpu = self._compile(segment)

        names = list(map(str, symbols))
        sources = [self._key(n) if n in self._on_host else self._kept_key(n) for n in inputs]
        targets = [*map(self._key, shown), *map(self._kept_key, kept)]

        self._steps[stage].append((Segment(body, names, sources, targets), sources))
        self._resident.update(node for node in kept if copies[node].name in on_gpu)

    def _reach(self, stage: int, results: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """The nodes that a segment runs and those that it takes, each in the graph's order."""
        is_member: dict[Node, bool] = {}
        stack = list(results)
        while stack:
            node = stack.pop()
            if node not in is_member:
                is_work = node.op == "call_function" and node not in self._on_host
                is_member[node] = is_work and (node in self._views or self._stages[node] == stage)
                stack += node.all_input_nodes if is_member[node] else []
        ordered = sorted(is_member)
        return [n for n in ordered if is_member[n]], [n for n in ordered if not is_member[n]]
