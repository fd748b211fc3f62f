"""Refuses an in-place op whose result its target cannot hold, such as `integers.mul_(floats)`.

Eager checks that in its kernels. Functionalization never reaches them, and casts the result.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._torch import private
from ..._torch.arguments import map_leaves, map_nodes
from ..._torch.symbolic import clean_thread
from .errors import source_line
from .expanded_writes import OPERATORS, name_of

_NUMBERS = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def check_inplace_casts(module: GraphModule) -> None:
    """For Dynamo's graph. Eager's own kernel is asked, with one element of each tensor."""
    for node in filter(_computes_in_place, module.graph.nodes):
        examples = map_nodes((node.args, node.kwargs), lambda n: n.meta.get("example_value"))
        if not _mixes_kinds(examples):
            continue
        run: Any = getattr(Tensor, name_of(node)) if node.op == "call_method" else node.target
        with clean_thread(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            args, kwargs = map_leaves(examples, _stand_in)
            try:
                run(*args, **kwargs)
            except Exception as error:
                if "can't be cast" in str(error):
                    raise RuntimeError(
                        f"{error}.{source_line(node)}\n"
                        "Fix: convert the tensor first, or use the op that is not in place."
                    ) from None


def _computes_in_place(node: Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return False
    name = name_of(node)
    if node.target in OPERATORS or name.startswith("__i"):
        return node.op == "call_function" or hasattr(Tensor, name)
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    if not isinstance(packet, private.OpOverloadPacket):
        return False
    # A draw would move the generator.
    ops = (getattr(packet, overload) for overload in packet.overloads())
    return not any(torch.Tag.nondeterministic_seeded in op.tags for op in ops)


def _mixes_kinds(examples: Any) -> bool:
    """Whether a target may be of a lower kind than the result: bool, integer, real or complex."""
    targets: list[Any] = []
    operands: list[Any] = []
    map_leaves(examples[0][:1], targets.append)
    map_leaves(examples, operands.append)
    dtypes = [each.dtype for each in targets if isinstance(each, Tensor)]
    has_complex = any(
        each.is_complex() if isinstance(each, Tensor) else isinstance(each, complex)
        for each in operands
    )
    return any(
        not each.is_complex and (has_complex or not each.is_floating_point) for each in dtypes
    )


def _stand_in(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.ones([1] * value.dim(), dtype=value.dtype, device="cpu")
    return _NUMBERS.get(type(value), value)
