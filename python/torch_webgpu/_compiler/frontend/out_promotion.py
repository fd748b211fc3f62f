"""Some ops compute in the dtype of their `out=`, and PyTorch's trace would round before that."""

import torch
from torch.fx import GraphModule, Node

from ..._torch.dtypes import widened

_NAMES = """
    cat column_stack concat concatenate cumprod cumsum dstack hstack logsumexp mean nanmean nansum
    prod row_stack stack sum vstack
"""
_TARGETS = {getattr(home, name) for name in _NAMES.split() for home in (torch, torch.ops.aten)}


def widen_inputs(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule) and (nodes := list(filter(_has_out, part.graph.nodes))):
            for node in nodes:
                _widen(node)
            part.recompile()


def _has_out(node: Node) -> bool:
    op = getattr(node.target, "overloadpacket", node.target)
    return bool(node.kwargs.get("out")) and op in _TARGETS


def _widen(node: Node) -> None:
    graph, out = node.graph, node.kwargs["out"]
    with graph.inserting_before(node):
        if node.args:
            node.update_arg(0, graph.call_function(widened, (node.args[0], out)))
        for name in node.kwargs.keys() & {"input", "tensors"}:
            node.update_kwarg(name, graph.call_function(widened, (node.kwargs[name], out)))
