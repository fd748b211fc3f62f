"""Gives a graph's results back the strides and the separate storage that decomposing lost."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import private
from ..ir import sizes
from .mistraced_strides import follow_eager


def fresh_results(module: GraphModule) -> list[torch.Tensor | None]:
    """Each result of Dynamo's graph as eager gives it, if it is dense and shares no storage.

    This also fixes the graph where its trace departs from eager.
    """
    fixed = follow_eager(module)
    returned: Any = module.graph.output_node().args[0]
    if not isinstance(returned, list | tuple):
        return []
    nodes = [*returned, *module.graph.find_nodes(op="placeholder")]
    traced = [_tensor(node, "example_value") for node in nodes]
    eager = [
        fixed.get(node, each) if each is not None else None
        for node, each in zip(nodes, traced, strict=True)
    ]
    # The stand-ins know only of aliases among themselves.
    traced_owners, eager_owners = _storage_counts(traced), _storage_counts(eager)
    return [
        each
        if each is not None
        and before is not None
        and traced_owners[private.storage_identity(before)] == 1
        and eager_owners[private.storage_identity(each)] == 1
        and sizes.is_dense(*_layout(each))
        else None
        for each, before in zip(eager[: len(returned)], traced, strict=False)
    ]


def _dense_or_none(traced: Any) -> torch.Tensor | None:
    is_dense = private.is_plain_traced_tensor(traced) and sizes.is_dense(*_layout(traced))
    return traced if is_dense else None


def restore_layouts(module: GraphModule, wanted: Sequence[Any], places: range) -> None:
    """`wanted` are the fresh results before decomposing, and `places` their positions after."""
    output = module.graph.output_node()
    if not wanted or len(places) != len(wanted):
        return
    returned: Any = output.args[0]
    returned = list(returned)
    inputs = module.graph.find_nodes(op="placeholder")
    visible = [*inputs, *returned[: max(places, default=0) + 1]]
    owners = _storage_counts([_tensor(node, "val") for node in visible])
    for place, example in zip(places, map(_dense_or_none, wanted), strict=True):
        traced = _tensor(returned[place], "val")
        if example is None or traced is None or traced.dim() != example.dim():
            continue
        (shape, want), have = _layout(example), _layout(traced)[1]
        differs = any(n > 1 and a != b for n, a, b in zip(shape, want, have, strict=True))
        if differs or owners[private.storage_identity(traced)] > 1:
            order = sorted(range(len(shape)), key=lambda dim: (-want[dim], shape[dim] == 1))
            with module.graph.inserting_before(output):
                copy = module.graph.call_function(torch.ops.aten.clone.default, (returned[place],))
            copy.meta.update(returned[place].meta, val=private.traced_empty(traced, order))
            returned[place] = copy
    output.args = (tuple(returned),)


def _tensor(node: Any, key: str) -> torch.Tensor | None:
    value = node.meta.get(key) if isinstance(node, Node) else None
    return value if private.is_plain_traced_tensor(value) else None


def _storage_counts(tensors: Sequence[torch.Tensor | None]) -> Counter[int]:
    return Counter(private.storage_identity(each) for each in tensors if each is not None)


def _layout(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    return list(map(private.estimate, tensor.shape)), list(map(private.estimate, tensor.stride()))
