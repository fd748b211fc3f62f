"""Makes `make_fx` fast on a model's repeated layers, by tracing each kind of call only once.

The model's own Python still runs throughout. But when it calls a function of PyTorch's with the
layouts and numbers of an earlier call, that call's nodes are copied.

A copy has the first call's traced values, so those no longer tell which nodes share a storage.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node, Proxy
from torch.fx.experimental import proxy_tensor
from torch.overrides import TorchFunctionMode

_BY_VALUE = (bool, int, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format)
_DATA_DEPENDENT = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class _Trace(NamedTuple):
    arguments: list[Node]
    nodes: list[Node]
    result: Node


class _Unknown(Exception):
    """An argument is of a kind that cannot be compared."""


class CopyingRepeatedCalls(TorchFunctionMode):
    def __init__(self) -> None:
        """It must be made inside the trace."""
        super().__init__()
        mode: Any = proxy_tensor.get_proxy_mode()
        self._tracer = mode.tracer
        self._traces: dict[object, _Trace] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, arguments = kwargs or {}, list[Node]()
        home = getattr(function, "__module__", None) or "torch"
        if home.partition(".")[0] != "torch" or getattr(function, "__name__", "") == "__get__":
            return function(*args, **kwargs)
        try:
            with torch._C.DisableTorchFunction():
                described = self._describe((args, *kwargs.items()), arguments)
        except _Unknown:
            return function(*args, **kwargs)
        key = (function, described, torch._C._is_any_autocast_enabled())
        if key in self._traces:
            return self._copy(self._traces[key], arguments)

        root = self._tracer.graph._root
        before, result = root.prev, function(*args, **kwargs)
        nodes = []
        while (before := before.next) is not root:
            nodes.append(before)
        if (node := self._node_of(result)) in nodes and all(map(_is_pure, nodes)):
            self._traces[key] = _Trace(arguments, nodes, node)
        return result

    def _node_of(self, value: Any) -> Any:
        """`None` unless it is a plain tensor of this trace whose values are unknown."""
        if type(value) is not FakeTensor or value.requires_grad:
            return None
        slot = proxy_tensor.get_proxy_slot(value, self._tracer, None)
        return slot.proxy.node if slot is not None and slot.constant is None else None

    def _describe(self, value: Any, arguments: list[Node]) -> object:
        """This adds the node of each distinct tensor to `arguments`."""
        kind = type(value)
        if kind in _BY_VALUE:
            return kind, value
        if kind is float:
            return value.hex()
        if kind is torch.SymInt:
            return value.node.expr
        if kind in (tuple, list, torch.Size):
            return kind, *[self._describe(each, arguments) for each in value]
        if kind is slice:
            return kind, self._describe((value.start, value.stop, value.step), arguments)
        if (node := self._node_of(value)) is None:
            raise _Unknown
        if node not in arguments:
            arguments.append(node)
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        layout = [each if type(each) is int else each.node.expr for each in numbers]
        kinds = (value.dtype, value.fake_device, value.is_conj(), value.is_neg())
        return arguments.index(node), *kinds, *layout

    def _copy(self, trace: _Trace, arguments: list[Node]) -> Any:
        """Any other node that the trace reads is a size, and serves again as it is."""
        copies = dict(zip(trace.arguments, arguments, strict=True))
        for node in trace.nodes:
            if not isinstance(node.meta.get("val"), torch.SymInt):
                copies[node] = self._tracer.graph.node_copy(node, lambda n: copies.get(n, n))
        node = copies[trace.result]
        with torch._C.DisableTorchFunction():
            result: Any = proxy_tensor.snapshot_fake(node.meta["val"])
        slot = proxy_tensor._ProxyTensor(Proxy(node, self._tracer), None)
        proxy_tensor.set_proxy_slot(result, self._tracer, slot)
        return result


def _is_pure(node: Node) -> bool:
    """Whether it writes nothing, and gives no size that depends on the data."""
    if not isinstance(op := node.target, torch._ops.OpOverload):
        return node.op == "call_function"
    return not op._schema.is_mutable and _DATA_DEPENDENT.isdisjoint(op.tags)
