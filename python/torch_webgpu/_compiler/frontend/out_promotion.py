"""Some ops compute in the dtype of their `out=`, and PyTorch's trace would round before that."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

_NAMES = """
    cat column_stack concat concatenate cumprod cumsum dstack hstack logsumexp mean nanmean nansum
    prod row_stack stack sum vstack
"""
_TARGETS = {getattr(torch, name) for name in _NAMES.split()}


def widen_inputs(module: GraphModule) -> None:
    """For Dynamo's graph."""
    nodes = [n for n in module.graph.nodes if n.kwargs.get("out") and n.target in _TARGETS]
    for node in nodes:
        with module.graph.inserting_before(node):
            if node.args:
                node.update_arg(
                    0, module.graph.call_function(widened, (node.args[0], node.kwargs["out"]))
                )
            for name in node.kwargs.keys() & {"input", "tensors"}:
                given = (node.kwargs[name], node.kwargs["out"])
                node.update_kwarg(name, module.graph.call_function(widened, given))
    if nodes:
        module.recompile()


def widened(value: Any, out: Tensor) -> Any:
    """A tensor, or each in a list, in the dtype of `out` if that is the wider."""
    if isinstance(value, list | tuple):
        return [widened(each, out) for each in value]
    is_wider = torch.promote_types(value.dtype, out.dtype) == out.dtype
    return value.to(out.dtype) if is_wider else value
