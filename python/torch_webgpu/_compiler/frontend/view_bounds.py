"""Works out on the host the length and the offset of a view whose bounds depend on the data.

PyTorch gives each a new symbol when it cannot tell how a bound will be wrapped or clamped.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from ..._torch import private

aten = torch.ops.aten

VIEWS = (aten.slice.Tensor, aten.select.int)


def define_bounds(node: Node) -> None:
    """Puts a node before one of `VIEWS` for each symbol that is new in its result."""
    view, (source, *rest) = node.meta["val"], node.args
    assert isinstance(source, Node)
    known = private.symbols_in([each.meta.get("val") for each in node.all_input_nodes])
    if private.symbols_in(view) <= known:
        return
    whole, dim = source.meta["val"], rest[0] if rest else 0

    def add(function: Callable[..., Any], value: Any, *args: Any) -> Any:
        if isinstance(value, int):
            return value
        with node.graph.inserting_before(node):
            added = node.graph.call_function(function, args)
        added.meta.update(val=value, stack_trace=node.meta.get("stack_trace"))
        return added

    def is_new(value: Any) -> bool:
        return private.symbol_name(value) is not None and not private.symbols_in(value) <= known

    size = add(aten.sym_size.int, whole.shape[dim], source, dim)
    is_slice = node.target is aten.slice.Tensor
    if is_slice and is_new(view.shape[dim]):
        add(_slice_length, view.shape[dim], size, *rest[1:])
    if is_new(view.storage_offset()):
        offset = add(aten.sym_storage_offset.default, whole.storage_offset(), source)
        stride = add(aten.sym_stride.int, whole.stride(dim), source, dim)
        find = _slice_offset if is_slice else _select_offset
        add(find, view.storage_offset(), offset, stride, size, rest[1])


def _slice_length(size: int, start: int | None, end: int | None = None, step: int = 1) -> int:
    return len(range(size)[start:end:step])


def _slice_offset(offset: int, stride: int, size: int, start: int | None) -> int:
    return offset + stride * range(size)[start:].start


def _select_offset(offset: int, stride: int, size: int, position: int) -> int:
    if not -size <= position < size:
        raise IndexError(
            f"Index {position} is out of range for a dimension of size {size}. "
            "Fix: check the value that the index was read from."
        )
    return offset + stride * (position % size)
