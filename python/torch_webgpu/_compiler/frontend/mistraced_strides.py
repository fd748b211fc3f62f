"""Makes the ops whose strides PyTorch traces wrongly give eager's, in Dynamo's graph.

Eager lays `x[ids]` out by the strides of both, and the trace by those of `x` alone. And where a
pointwise op broadcasts an operand to a new dimension of one element, only the trace gives that a
say. With a copy after each such op, AOTAutograd traces what follows as eager runs it, down to which
reshapes are views. The copy fuses away.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from ..._torch import private
from ..._torch.arguments import map_leaves, map_nodes
from ..._torch.symbolic import UNTRACEABLE

aten = torch.ops.aten
_INDEXING = (operator.getitem, aten.index, aten.index.Tensor)


def follow_eager(module: GraphModule) -> dict[Node, Any]:
    """Returns stand-ins, with eager's strides, for the nodes whose traced ones may be stale."""
    suspects = {n for n in module.graph.nodes if _index_has_say(n) or _gains_unit_dimension(n)}
    if not suspects:
        return {}
    try:
        values, orders = _dry_run(module, suspects)
    except Exception:
        # What follows may be control flow, or a view that only the traced strides allow.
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


def _index_has_say(node: Node) -> bool:
    """An index of one dimension matters only beside a permuted source. A mask stands for such."""
    examples = (each.meta.get("example_value") for each in _indices(node))
    ranks = [each.dim() for each in examples if isinstance(each, Tensor) and each.dtype.is_signed]
    if max(ranks, default=0) != 1:
        return any(ranks)
    source: Any = node.all_input_nodes[0].meta.get("example_value")
    return private.is_plain_traced_tensor(source) and not _is_row_major(source)


def _indices(node: Node) -> list[Node]:
    found: list[Node] = []
    if node.target in _INDEXING:
        map_nodes(node.args[1:], found.append)
    return found


def _gains_unit_dimension(node: Node) -> bool:
    """Whether an operand may be broadcast so, beside one that is not in row-major order."""
    result, *inputs = (each.meta.get("example_value") for each in (node, *node.all_input_nodes))
    if not isinstance(result, Tensor) or any(each is None for each in inputs):
        return False
    operands = [each for each in inputs if isinstance(each, Tensor) and each.dim()]
    added = result.dim() - min((each.dim() for each in operands), default=result.dim())
    return (
        len(operands) > 1
        and added > 0
        and any(private.estimate(size) == 1 for size in result.shape[:added])
        and all(map(private.is_plain_traced_tensor, operands))
        and not all(map(_is_row_major, operands))
    )


def _is_row_major(example: Tensor) -> bool:
    """Here the stride of a dimension of one element counts too."""
    shape, strides = (list(map(private.estimate, x)) for x in (example.shape, example.stride()))
    return strides == [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def _dry_run(
    module: GraphModule, suspects: set[Node]
) -> tuple[dict[Node, Any], dict[Node, list[int]]]:
    """The values from each wrongly traced op onwards, and the order that each such op needs."""
    values: dict[Node, Any] = {}
    orders: dict[Node, list[int]] = {}
    corrected: list[Tensor] = []
    interpreter = Interpreter(module)

    def value_of(node: Node) -> Any:
        if node.op == "get_attr":
            return interpreter.fetch_attr(str(node.target))
        return values[node] if node in values else map_leaves(node.meta["example_value"], _stand_in)

    def run(node: Node) -> Any:
        args, kwargs = map_nodes((node.args, node.kwargs), value_of)
        if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            return args[0](*args[1:])
        return getattr(interpreter, node.op)(node.target, args, kwargs)

    def run_as_eager(op: Any, *args: Any, **kwargs: Any) -> Any:
        if op is aten.index.Tensor:
            return _index(*args, **kwargs)
        traced = op(*args, **kwargs)
        if torch.Tag.pointwise in op.tags and private.is_pure(op) and isinstance(traced, Tensor):
            eager = _pointwise(traced, [each for each in args if isinstance(each, Tensor)])
            if _steps(eager) != _steps(traced):
                corrected.append(eager)
            return eager
        return traced

    with private.dry_run(run_as_eager):
        for node in module.graph.nodes:
            is_stale = any(each in values for each in node.all_input_nodes)
            if node.op == "output" or not (is_stale or node in suspects):
                continue
            corrected.clear()
            try:
                value = run(node)
            except UNTRACEABLE:
                continue  # Its size depends on the data, and its layout stays as traced.
            if any(value is each for each in corrected) or (
                _index_has_say(node) and (is_stale or _steps(value) != _steps(value_of(node)))
            ):
                orders[node] = sorted(
                    range(value.dim()), key=lambda dim: (-value.stride(dim), value.shape[dim] == 1)
                )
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


def _pointwise(traced: Tensor, operands: Sequence[Tensor]) -> Tensor:
    shape = traced.shape
    if all(each.dim() in (0, len(shape)) for each in operands):
        return traced
    order = _order(shape, [_broadcast(each.shape, each.stride(), shape) for each in operands])
    return torch.empty_permuted(shape, order, dtype=traced.dtype, device=traced.device)


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    shape = aten.index.Tensor(x, indices).shape
    given = {dim: ids for dim, ids in enumerate(indices) if ids is not None}
    spread = [ids.long() for ids in torch.broadcast_tensors(*given.values())]
    rest = [stride for dim, stride in enumerate(x.stride()) if dim not in given]
    # The indices' dimensions stay in place if they are neighbours, and otherwise come first.
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    operands = [[*rest[:first], *[0] * spread[0].dim(), *rest[first:]]]
    padded = [*[1] * first, *spread[0].shape, *[1] * (len(rest) - first)]
    operands += [_broadcast(padded, private.reshaped_strides(ids, padded), shape) for ids in spread]
    return torch.empty_permuted(shape, _order(shape, operands), dtype=x.dtype, device=x.device)


def _broadcast(sizes: Sequence[int], strides: Sequence[int], shape: Sequence[int]) -> list[int]:
    added = len(shape) - len(sizes)
    own = zip(sizes, strides, shape[added:], strict=True)
    return [0] * added + [stride if size == whole else 0 for size, stride, whole in own]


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
