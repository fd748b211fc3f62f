"""Makes advanced indexing in Dynamo's graph give eager's strides.

Eager lays `x[ids]` out by the strides of both, and PyTorch's trace by those of `x` alone. With a
copy after each such op, AOTAutograd traces what follows as eager runs it, down to which reshapes
are views. The copy fuses away.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from .. import _torch_private as private
from .arguments import map_leaves, map_nodes

aten = torch.ops.aten
_INDEXING = (operator.getitem, aten.index, aten.index.Tensor)


def follow_eager_indexing(module: GraphModule) -> dict[Node, Any]:
    """Returns stand-ins, with eager's strides, for the nodes whose traced ones may be stale."""
    if not any(map(_has_index_matrix, module.graph.nodes)):
        return {}
    try:
        with private.dry_run({aten.index.Tensor: _index}):
            values, orders = _rehearse(module)
    except Exception:
        # What follows may need data, or a view that only the traced strides allow. Those then stay.
        return {}
    for node, order in orders.items():
        with module.graph.inserting_after(node):
            copy = module.graph.call_function(_laid_out, (node, order))
        node.replace_all_uses_with(copy)
        copy.args = (node, order)
        copy.meta.update(node.meta)
        values[copy] = values[node]
    if orders:
        module.recompile()
    return values


def _laid_out(x: Tensor, order: list[int]) -> Tensor:
    if len(order) != x.dim():
        return x  # A later `unsqueeze_` or the like changed the example that `order` came from.
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def _has_index_matrix(node: Node) -> bool:
    """An index of one dimension has no say in the order, and a mask stands for such."""
    examples = (each.meta.get("example_value") for each in _indices(node))
    return any(
        isinstance(each, Tensor) and each.dim() > 1 and each.dtype.is_signed for each in examples
    )


def _indices(node: Node) -> list[Node]:
    found: list[Node] = []
    if node.target in _INDEXING:
        map_nodes(node.args[1:], found.append)
    return found


def _rehearse(module: GraphModule) -> tuple[dict[Node, Any], dict[Node, list[int]]]:
    """The values from each wrongly traced op onwards, and the order that each index op needs."""
    values: dict[Node, Any] = {}
    orders: dict[Node, list[int]] = {}
    interpreter = Interpreter(module)

    def value_of(node: Node) -> Any:
        return values[node] if node in values else map_leaves(node.meta["example_value"], _stand_in)

    for node in module.graph.nodes:
        is_stale = any(each in values for each in node.all_input_nodes)
        if node.op == "output" or not (is_stale or _has_index_matrix(node)):
            continue
        args, kwargs = map_nodes((node.args, node.kwargs), value_of)
        value = getattr(interpreter, node.op)(node.target, args, kwargs)
        if _has_index_matrix(node) and (is_stale or _steps(value) != _steps(value_of(node))):
            orders[node] = sorted(range(value.dim()), key=lambda dim: -value.stride(dim))
        if is_stale or node in orders:
            values[node] = value
    return values, orders


def _stand_in(example: Any) -> Any:
    if isinstance(example, Tensor):
        layout = (list(map(private.estimate, each)) for each in (example.shape, example.stride()))
        return torch.empty_strided(*layout, dtype=example.dtype, device=example.device)
    if isinstance(example, torch.SymInt):
        return private.estimate(example)
    return 1.0 if isinstance(example, torch.SymFloat) else example


def _steps(x: Tensor) -> list[int]:
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    shape = aten.index.Tensor(x, indices).shape
    given = {dim: ids for dim, ids in enumerate(indices) if ids is not None}
    spread = [ids.long() for ids in torch.broadcast_tensors(*given.values())]
    rest = [stride for dim, stride in enumerate(x.stride()) if dim not in given]
    # The indices' dimensions stay in place if they are neighbours, and otherwise come first.
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    operands = [[*rest[:first], *[0] * spread[0].dim(), *rest[first:]]]
    operands += [[*[0] * first, *ids.stride(), *[0] * (len(rest) - first)] for ids in spread]
    return torch.empty_permuted(shape, _order(shape, operands), dtype=x.dtype, device=x.device)


def _order(shape: Sequence[int], operands: Sequence[Sequence[int]]) -> list[int]:
    """How eager orders the dimensions of a result, outermost first, by its operands' strides."""

    def is_outside(dim: int, other: int) -> bool | None:
        """The first operand that tells the two apart decides."""
        for strides in operands:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    # The relation is no total order, so the result depends on this being eager's insertion sort.
    inner_first = list(reversed(range(len(shape))))
    for place in range(1, len(shape)):
        for earlier in reversed(range(place)):
            verdict = is_outside(inner_first[earlier], inner_first[place])
            if verdict:
                inner_first[earlier], inner_first[place] = inner_first[place], inner_first[earlier]
                place = earlier
            elif verdict is not None:
                break
    return inner_first[::-1]
