"""Pointwise fusion as an FX pass: each connected group becomes one call into this compiler."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, GraphModule, Node

from .._torch import fx_nodes, private
from .log import last_log
from .webgpu_compiler import webgpu_backend

Group = tuple[Node, ...]


def fuse_pointwise(gm: GraphModule) -> GraphModule:
    """Rewrites `gm` in place, so that each group of two or more pointwise ops is one GPU kernel.

    It takes graphs from `symbolic_trace`, Dynamo and `torch.export`. All other nodes stay as they
    were, and no work moves across a mutation, a random op or a change of grad mode. A group is
    compiled at its first call. `last_log["pointwise_groups"]` counts them.
    """
    if not isinstance(gm, GraphModule):
        raise TypeError(
            f"fuse_pointwise takes a torch.fx.GraphModule, not {type(gm).__name__}. "
            "Fix: pass torch.fx.symbolic_trace(model) or torch.export.export(...).module()."
        )
    pointwise, count = fx_nodes.pointwise_nodes(gm), 0
    for stretch in _stretches(gm):
        groups = _connect(stretch, pointwise)
        if len(groups) == len(stretch):
            continue
        end = stretch[-1].next
        for group in _in_running_order(groups):
            if len(group) == 1:
                end.prepend(group[0])
            else:
                _replace(gm, group, end)
                count += 1
    gm.recompile()
    last_log.update(kernels=count, pointwise_groups=count, gemm_epilogue=0)
    return gm


class FusedPointwise(nn.Module):
    """One group, which compiles itself for whatever dtypes and shapes it is called with."""

    def __init__(self, group: GraphModule) -> None:
        super().__init__()
        self.group = group
        self._compiled: Callable[..., Any] | None = None

    def forward(self, *args: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.group(*args)
        if self._compiled is None:
            compiled = torch.compile(_caller(self.group), backend=webgpu_backend, fullgraph=True)
            self._compiled = private.without_recompile_limit(compiled)
        return self._compiled(*args)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_compiled": None}


_serials = itertools.count()


def _caller(group: GraphModule) -> Callable[..., Any]:
    """A function that calls `group`, with code of its own, since Dynamo keeps its state by code."""

    def call(*args: Any) -> Any:
        return group(*args)

    call.__code__ = call.__code__.replace(co_name=f"fused_pointwise_{next(_serials)}")
    return call


def _stretches(gm: GraphModule) -> list[list[Node]]:
    """The runs of nodes without effects. Within one, only the data orders them."""
    runs = itertools.groupby(gm.graph.nodes, lambda node: fx_nodes.is_pure(gm, node))
    return [list(nodes) for is_pure, nodes in runs if is_pure]


def _connect(stretch: Sequence[Node], pointwise: set[Node]) -> list[Group]:
    """Joins pointwise nodes along their edges. Every other node is a group of its own."""
    place = {node: number for number, node in enumerate(stretch)}
    group_of: dict[Node, Group] = {node: (node,) for node in stretch}
    edges = [
        (source, node)
        for node in stretch
        # The latest source first, as an earlier one may also reach the node through it.
        for source in sorted(place.keys() & node.all_input_nodes, key=lambda n: -place[n])
        if source in pointwise and node in pointwise
    ]
    has_grown = True
    while has_grown:
        has_grown = False
        for source, node in edges:
            first, second = group_of[source], group_of[node]
            if first is not second and not _has_detour(first, second, group_of):
                joined = tuple(sorted(first + second, key=place.__getitem__))
                group_of.update(dict.fromkeys(joined, joined))
                has_grown = True
    return [group_of[node] for node in stretch if group_of[node][0] is node]


def _readers(group: Group, group_of: dict[Node, Any]) -> Iterator[Group]:
    found = {id(group_of[u]): group_of[u] for node in group for u in node.users if u in group_of}
    return (reader for reader in found.values() if reader is not group)


def _has_detour(first: Group, second: Group, group_of: dict[Node, Any]) -> bool:
    """Whether `first` also reaches `second` through a third group, so that joining is a cycle."""
    stack = [group for group in _readers(first, group_of) if group is not second]
    seen: set[Node] = set()
    while stack:
        group = stack.pop()
        if group is second:
            return True
        if group[0] not in seen:
            seen.add(group[0])
            stack += _readers(group, group_of)
    return False


def _in_running_order(groups: Sequence[Group]) -> list[Group]:
    """Each group after those that it reads, and otherwise in the order given."""
    group_of = {node: group for group in groups for node in group}
    number = {group[0]: n for n, group in enumerate(groups)}
    readers = [[number[reader[0]] for reader in _readers(group, group_of)] for group in groups]
    waits_for = [0] * len(groups)
    for reader in itertools.chain.from_iterable(readers):
        waits_for[reader] += 1
    ready, ordered = [n for n, count in enumerate(waits_for) if not count], []
    while ready:
        done = heapq.heappop(ready)
        ordered.append(groups[done])
        for reader in readers[done]:
            waits_for[reader] -= 1
            if not waits_for[reader]:
                heapq.heappush(ready, reader)
    return ordered


def _replace(gm: GraphModule, group: Group, before: Node) -> None:
    members = set(group)
    inputs = dict.fromkeys(n for node in group for n in node.all_input_nodes if n not in members)
    results = [node for node in group if not members.issuperset(node.users)]
    graph = Graph()
    copies = {node: graph.placeholder(f"input_{number}") for number, node in enumerate(inputs)}
    for node in group:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}  # Traced values can be neither copied nor pickled.
    graph.output(tuple(copies[node] for node in results))

    names = (f"fused_pointwise_{number}" for number in itertools.count())
    name = next(name for name in names if not hasattr(gm, name))
    gm.add_submodule(name, FusedPointwise(GraphModule(gm, graph)))
    with gm.graph.inserting_before(before):
        call = torch.fx.Proxy(gm.graph.call_module(name, tuple(inputs)))
        for number, node in enumerate(results):
            result = call[number].node  # type: ignore[index]
            result.meta.update(node.meta)
            node.replace_all_uses_with(result, lambda user: user not in members)
    for node in reversed(group):
        gm.graph.erase_node(node)
