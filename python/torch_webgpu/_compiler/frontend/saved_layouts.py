"""Saves the activations around 16-bit convolutions with their channels last.

That is how `passes/channels_last.py` wants them in both graphs, and no user sees their strides.
"""

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import private
from .. import ops
from ..ir.scalar import PRECISIONS

aten = torch.ops.aten


def save_channels_last(forward: GraphModule, backward: GraphModule, visible: int) -> None:
    """The results of `forward` after the first `visible` are arguments of `backward`."""
    if not (channels := _channel_dims(forward)):
        return
    returned: Any = forward.graph.output_node().args[0]
    held = [*forward.graph.find_nodes(op="placeholder"), *returned]
    # These count on the strides that were traced.
    held += (
        node.args[0]
        for node in (*forward.graph.nodes, *backward.graph.nodes)
        if ops.reads_storage(node.target) or ops.writes_storage(node.target)
    )
    owners = Counter(private.storage_identity(n.meta["val"]) for n in held if _is_plain(n))
    taken = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for node in returned[visible:]:
        if node not in channels or node.name not in taken or not _is_plain(node):
            continue
        example, dim = node.meta["val"], channels[node]
        is_expanded = 0 in map(private.estimate, example.stride())
        if owners[private.storage_identity(example)] == 1 and not is_expanded:
            order = [*range(dim), *range(dim + 1, example.dim()), dim]
            for each in (node, taken[node.name]):
                each.meta = {**each.meta, "val": private.traced_empty(example, order)}


def _channel_dims(module: GraphModule) -> dict[Node, int]:
    """Where the channels are, in all that is joined to such a convolution by ops that keep them."""
    found: dict[Node, int] = {}
    waiting: list[tuple[Node, int]] = []
    for node in module.graph.find_nodes(op="call_function", target=aten.convolution.default):
        for side in (node, node.all_input_nodes[0]):
            dtype, count, *_ = _kind(side, 1)
            if dtype in PRECISIONS and count % ops.convolution.VECTOR == 0:
                waiting.append((side, 1))
    while waiting:
        node, dim = waiting.pop()
        if node in found:
            continue
        found[node] = dim
        edges = [(each, node) for each in node.all_input_nodes] + [(node, u) for u in node.users]
        for source, user in edges:
            other = source if user is node else user
            if user.target is aten.permute.default:
                order: Any = user.args[1]
                order = [each % len(order) for each in order]
                waiting.append((other, order[dim] if other is source else order.index(dim)))
            elif user.target is not aten.convolution.default and _is_like(other, node, dim):
                waiting.append((other, dim))
    return found


def _is_like(node: Node, known: Node, dim: int) -> bool:
    return _kind(node, dim)[1:] == _kind(known, dim)[1:]


def _kind(node: Node, dim: int) -> tuple[Any, ...]:
    """The dtype, the channels, the rank and the batch. Of several results, those of the first."""
    example = node.meta.get("val")
    if isinstance(example, list | tuple) and all(u.target is operator.getitem for u in node.users):
        example = next(iter(example), None)
    if not isinstance(example, torch.Tensor) or example.dim() <= dim:
        return None, 0
    shape = list(map(private.estimate, example.shape))
    return example.dtype, shape[dim], len(shape), shape[0]


def _is_plain(node: Any) -> bool:
    return isinstance(node, Node) and private.is_plain_traced_tensor(node.meta.get("val"))
