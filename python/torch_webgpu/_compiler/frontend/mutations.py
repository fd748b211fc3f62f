"""A graph that updates its inputs ends in a `copy_` for each. Here those become results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..._torch import private

aten = torch.ops.aten


#: In a node's `meta`: backward takes it as a tensor of its own, wherever it lives.
SNAPSHOT = "is_snapshot"


def expose_mutations(module: GraphModule, visible: int | None) -> list[int]:
    """Puts each input's new value before the graph's results, and returns their positions.

    The results after the first `visible` are saved for backward.
    """
    graph = module.graph
    inputs = {node: n for n, node in enumerate(graph.find_nodes(op="placeholder"))}
    updates = graph.find_nodes(op="call_function", target=aten.copy_.default)
    if visible is not None:
        _save_old_values(graph, visible, [node.args[0] for node in updates])
    positions, values = [], []
    for node in updates:
        target = node.args[0]
        positions.append(inputs[target])
        node.replace_all_uses_with(target)
        example = target.meta["val"]
        # `find_nodes` looks in a table of targets, which only a new node enters.
        with graph.inserting_before(node):
            value = graph.call_function(aten.copy.default, node.args)
        value.meta.update(node.meta, val=private.traced_empty(example, range(example.dim())))
        values.append(value)
        graph.erase_node(node)
    if values:
        output = graph.output_node()
        returned: Any = output.args[0]
        output.args = ((*values, *returned),)
    return positions


def _save_old_values(graph: Graph, visible: int, targets: Sequence[Any]) -> None:
    """PyTorch may save an input that the graph overwrites, though backward needs it as it was."""
    overwritten = {private.storage_identity(target.meta["val"]) for target in targets}
    output = graph.output_node()
    returned: Any = output.args[0]
    returned = list(returned)
    for place, node in enumerate(returned[visible:], visible):
        example: Any = node.meta.get("val") if isinstance(node, Node) else None
        if (
            private.is_plain_traced_tensor(example)
            and private.storage_identity(example) in overwritten
        ):
            with graph.inserting_before(output):
                copy = returned[place] = graph.call_function(aten.clone.default, (node,))
            copy.meta.update(node.meta, val=private.traced_empty_like(example), **{SNAPSHOT: True})
    output.args = (tuple(returned),)
