"""From a functional ATen graph to the High IR, one node at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection
from typing import Any, TypeGuard

import torch
from torch.fx import GraphModule, Node

from ..._torch import private
from ..._torch.arguments import map_leaves, map_nodes
from ..._torch.dtypes import is_supported
from ..._torch.fallbacks import fetched
from ..._torch.layout import DEVICE_TYPE, check_size, is_on_device
from .. import ops
from ..ir import buffers, complex_ir, high_ir, sizes
from ..ir.enums import Role
from ..ir.high_ir import Origin, Source
from ..ir.host import KEY_ARGUMENT, Formula, HostValue, Keys, current_keys
from ..ops import encodings, precision
from ..ops.unsupported import Unsupported
from . import host_steps, quantized
from .reinterpreting import Reading
from .symbols import Symbols

aten = torch.ops.aten
_PYTHON_KINDS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class Importer:
    def __init__(
        self,
        module: GraphModule,
        weights: Collection[int],
        on_gpu: Collection[str],
        verbose: bool = False,
    ) -> None:
        """`weights` are positions of arguments, and `on_gpu` names those that are saved there."""
        self.module, self.verbose = module, verbose
        placeholders = module.graph.find_nodes(op="placeholder")
        self.positions = {node: position for position, node in enumerate(placeholders)}
        self.weights, self.on_gpu = weights, on_gpu
        self.symbols = Symbols(
            [node.meta.get("val") for node in placeholders],
            [position for node, position in self.positions.items() if node.name in on_gpu],
        )
        self.bind_arguments = self.symbols.binder()
        returned: Any = module.graph.output_node().args[0]
        self.returned: list[Any] = (
            list(returned) if isinstance(returned, list | tuple) else [returned]
        )
        #: Each node as a tensor, a size, a host value, a plain value, or a sequence of them.
        self.values: dict[Node, Any] = {}
        #: The nodes that stand for Python numbers.
        self.host: dict[Node, HostValue] = {}
        #: Where each source comes from: the position of an argument, or a constant.
        self.sources: dict[Source, int | torch.Tensor] = {}
        self.problems: dict[Node, Unsupported] = {}
        #: The ops that only the CPU could run: the problems, and those that read what they give.
        self.fallbacks: dict[Node, None] = {}
        #: The fallbacks, and the nodes that read, check or steer. If there are any, the values are
        #: of no use: the graph must be partitioned at these, and each part imported.
        self.needs_host: set[Node] = set()
        self._bases: dict[Node, Node] = {}
        #: For a view, the outermost of its sources that reads memory as it does.
        self._alike_bases: dict[Node, Node] = {}
        self._keys = Keys()

    def run(self) -> None:
        for node in self.module.graph.nodes:
            if node.op == "output":
                continue
            try:
                is_for_host = self._is_for_host(node)
                self.values[node] = self._stand_in(node) if is_for_host else self._value(node)
            except (Unsupported, _Unknown) as problem:
                if isinstance(problem, Unsupported):
                    self.problems[node] = problem
                if node.op == "call_function":
                    self.fallbacks[node] = None
                self.values[node] = self._stand_in(node)

    def example(self, node: Node) -> Any:
        """The node's value as traced."""
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self.module)
        return node.meta.get("val")

    def is_on_device(self, node: Node) -> bool:
        example = self.example(node)
        return isinstance(example, torch.Tensor) and is_on_device(example)

    def base_of(self, node: Node) -> Node:
        """The node that owns the storage which `node` views.

        Arguments that shared a storage in the trace need not in a call, so each is its own base.
        """
        return self._bases.get(node, node)

    def _note_base(self, node: Node, example: torch.Tensor) -> None:
        if node.target is aten.view.dtype:
            return  # Its elements are not its source's, so it is computed.
        sources = node.all_input_nodes[:1]
        if node.target is operator.getitem:
            sources = sources[0].all_input_nodes[:1]
        for source in sources:
            viewed = source.meta.get("val")
            if _is_strided(viewed) and private.storage_identity(viewed) == private.storage_identity(
                example
            ):
                self._bases[node] = self.base_of(source)
                if Reading.of(viewed) == Reading.of(example):
                    self._alike_bases[node] = self._alike_bases.get(source, source)

    def _is_for_host(self, node: Node) -> bool:
        if node.target is host_steps.READ:
            return node.all_input_nodes[0] not in self.host
        if host_steps.is_sparse_step(node):
            return True
        return node.target in host_steps.CHECKS or node.target in host_steps.CONTROL_FLOW

    def meta(self, example: Any) -> Any:
        """The shape and dtype of each tensor in a traced value."""
        if isinstance(example, list | tuple):
            return tuple(map(self.meta, example))
        if not isinstance(example, torch.Tensor):
            return None
        if example.device.type not in ("cpu", DEVICE_TYPE):
            raise Unsupported(
                f"a tensor is on {example.device}",
                "keep the model and its inputs on the CPU or on the webgpu device",
            )
        if not is_supported(example):
            kind = example.dtype if example.layout == torch.strided else example.layout
            raise Unsupported(f"a tensor is {kind}", "use dense tensors of another dtype")
        shape = self.symbols.shape(example)
        if all(isinstance(size, int) for size in shape):
            lengths = [sizes.example(size) for size in shape]
            check_size(lengths, math.prod(lengths) * Reading.of(example).width)
        return ops.Meta(shape, example.dtype, is_on_device(example))

    def _value(self, node: Node) -> Any:
        example = self.example(node)
        host = self._host_value(node, example)
        if host is not None:
            self.host[node] = host
        if isinstance(example, torch.SymInt) and host and not self.symbols.knows(example):
            self.symbols.define(example, host.compute)
        if isinstance(example, torch.SymInt) and self.symbols.knows(example):
            return self.symbols.size(example)
        if not isinstance(example, torch.Tensor):
            return (
                self._call(node, example) if host is None and node.op == "call_function" else host
            )

        meta = self.meta(example)
        self._note_base(node, example)
        if host is not None and (
            node.target is not aten.scalar_tensor.default or node.all_input_nodes
        ):
            return high_ir.compute((), meta.dtype, lambda _: host)
        return (
            self._call(node, example) if node.op == "call_function" else self._source(node, example)
        )

    def _source(self, node: Node, example: torch.Tensor) -> high_ir.Tensor:
        position = self.positions.get(node)
        if position is not None and quantized.is_packed(node):
            words = quantized.PackedInt4.of(node.name, example.shape)
            self.sources[words] = position
            return words.unpacked()
        shape = self.symbols.shape(example)
        is_on_host = not (node.name in self.on_gpu or is_on_device(example))
        if position is not None and is_on_host and (shape, example.dtype) == ((), torch.complex128):
            return complex_ir.number_at(position)
        if node.name in self.on_gpu:
            strides = self.symbols.resident_strides(example)
        else:
            strides = self.symbols.strides(example)
        role = Role.WEIGHT if position is None or position in self.weights else Role.INPUT
        source = Source(shape, example.dtype, node.name, role, strides, is_on_device(example))
        source = buffers.buffer_of(source)
        self.sources[source] = example if position is None else position
        return buffers.value_of(source)

    def _call(self, node: Node, example: Any) -> Any:
        lower = None if node.target is operator.getitem else self._lowering(node, example)
        if any(self.values[argument] is _UNKNOWN for argument in node.all_input_nodes):
            raise _Unknown
        args, kwargs = map_nodes((node.args, node.kwargs), self.values.__getitem__)
        if lower is None:
            return args[0][args[1]]
        name = str(node.target).split(".")[1]
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        kwargs = dict(kwargs)
        self._keys.start_op(kwargs.pop(KEY_ARGUMENT, None))
        token = high_ir.current_origin.set(Origin(name, is_pointwise))
        keys_token = current_keys.set(self._keys)
        try:
            if ops.reads_storage(node.target):
                args = (self._storage(node.all_input_nodes[0], example), *args[1:])
            if ops.writes_storage(node.target):
                traced = self.example(node.all_input_nodes[0])
                *strides, offset = self.symbols.sizes((*traced.stride(), traced.storage_offset()))
                args = (ops.Placed(args[0], tuple(strides), offset), *args[1:])
            whole = node.meta.get("original_aten") or node.target
            with precision.exact_unless(precision.is_product(whole)):
                result = lower(self.meta(example), *args, **kwargs)
        finally:
            high_ir.current_origin.reset(token)
            current_keys.reset(keys_token)
        if self.verbose:
            shown = [*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())]
            print(f"{node.name} = {node.target}({', '.join(shown)}) -> {result}")
        return result

    def _lowering(self, node: Node, example: Any) -> Callable[..., Any]:
        given = map_nodes((node.args, tuple(node.kwargs.values())), self.example)
        for_reals = ops.find(node.target)
        if not ops.complex_valued.is_involved((example, given)):
            if for_reals is None:
                raise Unsupported
            return encodings.adapted(node.target, for_reals, (example, given))
        if (lower := ops.complex_valued.find(node.target)) is None:
            raise Unsupported(
                "it has no form for complex numbers",
                "write it with the tensors' .real and .imag, or wrap it in a function marked "
                "@torch.compiler.disable so that PyTorch runs it",
            )
        return encodings.adapted(node.target, lower, (example, given))

    def _storage(self, node: Node, view: torch.Tensor) -> ops.StorageView:
        base = self._alike_bases.get(node, node)
        whole = base.meta["val"]
        start = self.symbols.size(view.storage_offset()) - self.symbols.size(whole.storage_offset())
        # The op checks its bounds at the example's sizes.
        private.keep_outcome(view.storage_offset() >= whole.storage_offset())
        private.keep_outcome(_last_place(view) <= _last_place(whole))
        return ops.StorageView(self.values[base], self.symbols.strides(whole), start)

    def _host_value(self, node: Node, example: Any) -> HostValue | None:
        """The node as a function of the call, if it is arithmetic on Python numbers.

        PyTorch passes a dynamic float as a 0-d float64 tensor, and spells arithmetic on it with
        tensor ops that came from no ATen call.
        """
        is_tensor = isinstance(example, torch.Tensor)
        kind: type
        if is_tensor:
            kind = (
                float
                if example.is_floating_point()
                else bool
                if example.dtype == torch.bool
                else int
            )
        else:
            kind = _PYTHON_KINDS.get(type(example), type(example))
        if kind not in (float, int, bool) or (
            is_tensor and (example.dim() or example.is_complex())
        ):
            return None
        if node.op == "placeholder":
            position = self.positions[node]
            is_number = not is_tensor or (
                example.dtype == torch.float64
                and not (node.name in self.on_gpu or is_on_device(example))
            )
            return HostValue(lambda call: call.arguments[position], kind) if is_number else None
        if isinstance(example, torch.SymInt) and self.symbols.knows(example):
            size = self.symbols.size(example)
            return HostValue(lambda call: sizes.evaluate(size, call.symbols), int)
        is_traced_op = is_tensor and "original_aten" in node.meta
        if node.op != "call_function" or (
            is_traced_op and node.target is not aten.scalar_tensor.default
        ):
            return None
        if not all(argument in self.host for argument in node.all_input_nodes):
            return None
        function: Any = node.target
        arguments = map_leaves(map_nodes((node.args, node.kwargs), self.host.__getitem__), fetched)

        operands = [self.host[argument] for argument in node.all_input_nodes]

        def compute(numbers: list[Any]) -> Any:
            args, kwargs = map_leaves(
                arguments, lambda a: numbers[operands.index(a)] if isinstance(a, HostValue) else a
            )
            return function(*args, **kwargs)

        return HostValue(Formula(compute, operands), kind)

    def _stand_in(self, node: Node) -> Any:
        """Something like the result of a node for the host, so that the rest can be judged too."""
        self.needs_host.add(node)
        example = node.meta.get("val")
        for value in private.symbolic_integers(example):
            if private.symbol_name(value) is not None:
                self.symbols.define(value, lambda _: 0)

        def like(example: Any) -> Any:
            if isinstance(example, torch.Tensor):
                meta = self.meta(example)
                return buffers.zeros(meta.shape, meta.dtype)
            if isinstance(example, torch.SymInt):
                return self.symbols.size(example)
            return example

        try:
            kind = _PYTHON_KINDS.get(type(example), type(example))
            if kind not in (float, int, bool):
                return _UNKNOWN if example is None else map_leaves(example, like)
            self.host[node] = HostValue(lambda _: kind(), kind)
            return like(example) if kind is int else self.host[node]
        except Unsupported:
            return _UNKNOWN


def _last_place(tensor: torch.Tensor) -> Any:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.storage_offset() + sum((size - 1) * stride for size, stride in steps)


def _is_strided(value: Any) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


class _Unknown(Exception):
    """An op reads the result of one that is unsupported."""


_UNKNOWN = object()
