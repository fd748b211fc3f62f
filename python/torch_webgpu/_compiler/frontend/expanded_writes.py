"""Makes a write to an expanded tensor in Dynamo's graph do what eager does.

Functionalization takes any such write, and adds up the changes to all copies of an element. Eager
refuses most, and of the others the last write to an element stays.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._torch import private
from ..._torch.expanded import ALLOWED, OVERLAP, after_write, expanded_dims
from ..._torch.fx_nodes import takes_inplace
from ..._torch.layout import unexpanded
from .errors import source_line

_ARITHMETIC = "add and floordiv lshift mod mul or pow rshift sub truediv xor"
OPERATORS = {getattr(operator, f"i{name}") for name in _ARITHMETIC.split()}


def follow_expanded_writes(module: GraphModule) -> None:
    is_changed = False
    for node in module.graph.nodes:
        if not (dims := _expanded_dims_of_target(node)):
            continue
        name = name_of(node)
        if name in ALLOWED or node.target is operator.setitem:
            if not _accumulates(node):
                write = getattr(Tensor, name) if node.op == "call_method" else node.target
                node.op, node.target = "call_function", _writer(write, dims)
                is_changed = True
        elif node.target in OPERATORS or takes_inplace(node) or _writes_elements(name):
            raise RuntimeError(f"{OVERLAP}{source_line(node)}\nFix: clone() the tensor first.")
    if is_changed:
        module.recompile()


def _expanded_dims_of_target(node: Node) -> list[int]:
    first = node.args[0] if node.op in ("call_function", "call_method") and node.args else None
    example: Any = first.meta.get("example_value") if isinstance(first, Node) else None
    if not private.is_plain_traced_tensor(example):
        return []
    # An expanded dimension has a plain 0 for its stride.
    strides = [stride if type(stride) is int else 1 for stride in example.stride()]
    if 0 not in strides:
        return []
    return expanded_dims(list(map(private.estimate, example.shape)), strides)


def name_of(node: Node) -> str:
    target = getattr(node.target, "overloadpacket", node.target)
    return target if isinstance(target, str) else getattr(target, "__name__", "")


def _accumulates(node: Node) -> bool:
    """Then adding up the changes is right."""
    return name_of(node) == "index_put_" and any([*node.args[3:], node.kwargs.get("accumulate")])


def _writes_elements(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    if not isinstance(packet, private.OpOverloadPacket):
        return False
    tags = {tag for overload in packet.overloads() for tag in getattr(packet, overload).tags}
    return not (torch.Tag.inplace_view in tags or name == "requires_grad_" or name.endswith("__"))


def _writer(write: Callable[..., Any], dims: Sequence[int]) -> Callable[..., Tensor]:
    def write_once(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        new = after_write(x, dims, lambda copy: write(copy, *args, **kwargs))
        base = private.view_base(x)
        # A view of `x` would carry the change as a difference, and so round it.
        if base is None or base.dtype != x.dtype:
            unexpanded(x, x.stride()).copy_(new)
        else:
            base.as_strided(new.shape, x.stride(), x.storage_offset()).copy_(new)
        return x

    return write_once
