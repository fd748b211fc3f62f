"""From an exported program to the High IR, with every buffer in row-major order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from .._compiler.frontend import host_steps
from .._compiler.frontend.errors import listed
from .._compiler.frontend.importer import Importer
from .._compiler.frontend.symbols import Symbols
from .._compiler.ir import high_ir, sizes
from .._compiler.ir.high_ir import Source
from .._compiler.ir.host import HostValue
from .._compiler.ir.low_ir import Role
from .._compiler.ops.searching import with_repeats_checked
from .._compiler.ops.unsupported import Unsupported
from .._torch import private

_ON_SIZES = host_steps.CHECKS - private.VALUE_CHECKS


def user_inputs(program: ExportedProgram) -> list[Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        node
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind is InputKind.USER_INPUT and isinstance(node.meta.get("val"), torch.Tensor)
    ]


class FileImporter(Importer):
    def __init__(
        self, program: ExportedProgram, symbols: Symbols, names: Mapping[Node, str]
    ) -> None:
        """`names` are those of the user's inputs."""
        super().__init__(program.graph_module, (), ())
        self.symbols, self._names = symbols, dict(names)
        #: The contents of each source that is not an input.
        self.stored: dict[Source, torch.Tensor] = {}
        self._contents: dict[Node, torch.Tensor] = {}
        self._by_place: dict[object, Source] = {}
        found = {**program.state_dict, **program.constants}
        for node, spec in zip(self.positions, program.graph_signature.input_specs, strict=True):
            if isinstance(tensor := found.get(spec.target or ""), torch.Tensor):
                self._names[node], self._contents[node] = str(spec.target), tensor
        # A loader checks these before it runs anything.
        for node in list(program.graph.nodes):
            if node.target in _ON_SIZES:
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
            return Source(shape, example.dtype, name, Role.INPUT, strides)
        tensor = self._contents.get(node, example)
        if tensor.is_meta:
            raise ValueError(f"{name} is on the meta device. Fix: load the model's weights first.")
        # Tied weights are stored once.
        place = (private.storage_identity(tensor), tensor.storage_offset(), tensor.stride())
        source = Source(shape, example.dtype, name, Role.WEIGHT, strides)
        source = self._by_place.setdefault((*place, shape, tensor.dtype, tensor.is_neg()), source)
        self.stored[source] = tensor
        return source
