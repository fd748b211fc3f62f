"""From an exported program to High IR that needs no host, with each buffer in row-major order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from ..._artifact import CallValues
from ..._torch import exported, packed_int4, private
from ..._torch.layout import is_on_device
from ..._torch.linalg_errors import CHECK_INFO, without_tokens
from ..ir import buffers, high_ir, scalar, sizes
from ..ir.encoded import Bits
from ..ir.enums import Role
from ..ir.high_ir import Output, Source
from ..ir.host import HostValue
from ..ops import Meta
from ..ops.decompositions import decompositions, fft_lengths
from ..ops.routines import with_info_checked
from ..ops.searching import with_repeats_checked
from ..ops.unsupported import Unsupported
from . import host_steps, quantized
from .errors import listed
from .importer import Importer
from .one_hot import one_hot
from .reinterpreting import Reading
from .rewrites import rewrite
from .symbols import Symbols
from .whole_attention import attention

_ON_SIZES = host_steps.CHECKS - private.VALUE_CHECKS - {CHECK_INFO}


def decompose_exported(program: ExportedProgram) -> ExportedProgram:
    """A new program of the functional ATen ops that the compiler knows."""
    int4_storages = quantized.int4_storages(_tensors_of(program).values())
    program = exported.with_own_graph(program)
    exported.drop_metadata_checks(program.graph_module)
    rewrite(program.graph_module)
    # The device has a kernel of its own for this op, which keeps PyTorch from decomposing it.
    target = torch.ops.aten.scaled_dot_product_attention.default
    for node in program.graph.find_nodes(op="call_function", target=target):
        if is_on_device(node.meta["val"]):
            node.target = attention
    program.graph_module.recompile()
    rules = exported.composite_rules() | decompositions() | fft_lengths.guards(may_fix=False)
    rules[torch.ops.aten.one_hot.default] = one_hot
    with without_tokens(), exported.with_converting_copies():
        program = program.run_decompositions(rules)

    written = {spec.target for spec in program.graph_signature.output_specs}
    for node, (name, tensor) in _contents_of(program).items():
        if name not in written and private.storage_identity(tensor) in int4_storages:
            quantized.mark_as_packed(node)
    return program


def _tensors_of(program: ExportedProgram) -> dict[str, Any]:
    return {**program.state_dict, **program.constants}


def _contents_of(program: ExportedProgram) -> dict[Node, tuple[str, torch.Tensor]]:
    """The name and the tensor of each input that the model itself holds."""
    found, nodes = _tensors_of(program), program.graph.find_nodes(op="placeholder")
    return {
        node: (str(spec.target), tensor)
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if isinstance(tensor := found.get(spec.target or ""), torch.Tensor)
    }


@dataclass(frozen=True)
class ExportedGraph:
    #: From `decompose_exported`.
    program: ExportedProgram
    #: The dynamic sizes.
    symbols: Symbols
    #: The user's tensors, each with its name.
    inputs: Mapping[Node, str]
    #: The tensors to return.
    outputs: Sequence[Node]
    #: The identities of the storages that this program or another of its file updates.
    states: Collection[int]


@dataclass(frozen=True)
class StoredTensor:
    name: str
    buffer: int
    contents: torch.Tensor
    #: Whether any program of the file updates it.
    is_state: bool
    #: Equal for the same memory read in the same way. Its first item is the storage's identity.
    place: tuple[Hashable, ...]


@dataclass(frozen=True)
class TracedScalar:
    dtype: torch.dtype
    #: The Python number as it was traced. A size or a seed that an op asked for has none.
    traced: Any
    compute: Callable[[CallValues], Any]


@dataclass(frozen=True)
class Interface:
    """What a standalone program's buffers and scalars stand for."""

    #: The buffer of each input, unless nothing reads it.
    inputs: Mapping[Node, int | None]
    stored: Sequence[StoredTensor]
    outputs: Sequence[Meta]
    scalars: Sequence[TracedScalar]


class StandaloneImporter(Importer):
    def __init__(self, graph: ExportedGraph, verbose: bool) -> None:
        program = graph.program
        super().__init__(program.graph_module, (), (), verbose)
        self._graph, self.symbols, self._names = graph, graph.symbols, dict(graph.inputs)
        #: The contents and the place of each source that is not an input.
        self._stored: dict[Source, tuple[torch.Tensor, tuple[Hashable, ...]]] = {}
        self._contents: dict[Node, torch.Tensor] = {}
        self._by_place: dict[object, Source] = {}
        for node, (name, tensor) in _contents_of(program).items():
            self._names[node], self._contents[node] = name, tensor
        checks = program.graph.find_nodes(op="call_function", target=CHECK_INFO)
        #: The `info` of each factorization that must not fail. The results check those.
        self._infos: list[Any] = [node.args[0] for node in checks]
        # A loader checks the sizes before it runs anything.
        for node in list(program.graph.nodes):
            if node.target in _ON_SIZES or node.target is CHECK_INFO:
                program.graph.erase_node(node)

    def run(self) -> None:
        super().run()
        for node in self.needs_host - self.problems.keys() - self.fallbacks.keys():
            reason = "it needs the host to look at a tensor's values"
            self.problems[node] = Unsupported(reason)
        in_order = [node for node in self.module.graph.nodes if node in self.problems]
        if entries := listed((node, self.problems[node]) for node in in_order):
            raise NotImplementedError(
                "\n".join(entries) + "\nFix: rewrite those lines with other ops, or move them out "
                "of the model. A file runs as one GPU program, with no fallback to the CPU."
            )

    def outputs(self) -> list[Output]:
        """What the program must store: the new states, and then the results."""
        results = [self.values[node] for node in self._graph.outputs]
        for info in self._infos:
            results = [with_info_checked(result, self.values[info]) for result in results]
        return [*self._updates(), *(Output(t, sizes.contiguous_strides(t.shape)) for t in results)]

    def interface(
        self, sources: Sequence[Source], scalars: Sequence[scalar.Parameter]
    ) -> Interface:
        """For the program that takes these, in this order."""
        numbers: dict[Any, int] = {source: number for number, source in enumerate(sources)}
        traced = {value: node.meta["val"] for node, value in self.host.items()}
        results = (self.values[node] for node in self._graph.outputs)
        return Interface(
            {n: numbers.get(buffers.buffer_behind(self.values[n])) for n in self._graph.inputs},
            [
                StoredTensor(
                    source.name, numbers[source], tensor, place[0] in self._graph.states, place
                )
                for source, (tensor, place) in self._stored.items()
                if source in numbers
            ],
            [Meta(tensor.shape, tensor.dtype) for tensor in results],
            [TracedScalar(s.dtype, traced.get(s.source), s.source.compute) for s in scalars],
        )

    def _updates(self) -> list[Output]:
        """The new value of each buffer that the model mutates."""
        signature = self._graph.program.graph_signature
        specs = signature.input_specs
        holders = {spec.target: node for spec, node in zip(specs, self.positions, strict=True)}
        updates = []
        for spec, node in zip(signature.output_specs, self.returned, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                continue
            if spec.kind is OutputKind.USER_INPUT_MUTATION or spec.target not in holders:
                raise NotImplementedError(
                    f"The model writes to its input {spec.target!r}, and a file keeps only its "
                    "own buffers between runs. Fix: use register_buffer for it, or return the new "
                    "value."
                )
            target: Any = buffers.buffer_behind(self.values[holders[spec.target]])
            if 0 not in target.shape:
                updates.append(buffers.overwriting(target, self.values[node]))
        return updates

    def _call(self, node: Node, example: Any) -> Any:
        result = super()._call(node, example)
        if node.target is not torch.ops.aten.repeat_interleave.Tensor:
            return result
        return with_repeats_checked(result, self.values[node.all_input_nodes[0]])

    def _host_value(self, node: Node, example: Any) -> HostValue | None:
        """Tensors are all computed on the GPU, since a loader has no PyTorch."""
        is_tensor = isinstance(example, torch.Tensor)
        return None if is_tensor else super()._host_value(node, example)

    def _source(self, node: Node, example: torch.Tensor) -> high_ir.Tensor:
        shape = self.symbols.shape(example)
        name, strides = self._names.get(node, node.name), sizes.contiguous_strides(shape)
        if node in self.positions and node not in self._contents:
            given = Source(shape, example.dtype, name, Role.INPUT, strides)
            return buffers.value_of(buffers.buffer_of(given))
        tensor = self._contents.get(node, example)
        if tensor.is_meta:
            raise ValueError(f"{name} is on the meta device. Fix: load the model's weights first.")
        # Tied weights are stored once.
        place = (private.storage_identity(tensor), tensor.storage_offset(), tensor.stride())
        key = (*place, shape, Reading.of(tensor))
        if key not in self._by_place:
            # What is computed from weights alone is computed only once.
            role = Role.INPUT if place[0] in self._graph.states else Role.WEIGHT
            source = buffers.buffer_of(Source(shape, example.dtype, name, role, strides))
            if tensor.is_complex():
                tensor = torch.view_as_real(tensor.detach().resolve_conj())
            if isinstance(source, Bits):
                tensor = tensor.detach().view(source.dtype)
            if quantized.is_packed(node):
                source = quantized.PackedInt4.of(name, tensor.shape)
                tensor = packed_int4.packed(tensor.cpu()).view(torch.int32)
            self._by_place[key], self._stored[source] = source, (tensor, key)
        source = self._by_place[key]
        if isinstance(source, quantized.PackedInt4):
            return source.unpacked()
        return buffers.value_of(source)
