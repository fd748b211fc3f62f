"""Writes a model as one file: its Low IR, the plan for browsers, and its weights."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .. import _native
from .._compiler.ir import high_ir, scalar, sizes
from .._compiler.ir.high_ir import Output, Source
from .._compiler.ir.low_ir import Json
from .._compiler.passes import Budget, lowering
from .._runtime.call_values import CallValues
from .._torch import exported, private
from .._torch.dtypes import DTYPE_NAMES
from . import container, trees
from .importing import FileImporter, user_inputs
from .shapes import Shapes, declarations, exact, unsupported
from .tracing import trace

#: What every WebGPU implementation binds, so that the one Low IR serves them all.
_BASELINE = Budget(bindings=8, binding_bytes=128 << 20)


def export(
    model: torch.nn.Module,
    args: Any,
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
) -> None:
    """Writes `model` to one file, which `load`, the Rust crate and a browser can run.

    `args` is an example call: a tuple of arguments, or a dict of them by name. `dynamic_shapes` is
    as for `torch.export.export`. Buffers that the model mutates keep their state between runs.
    """
    target = Path(path)
    traced = trace(model, args, dynamic_shapes)
    program = traced.program
    names = dict(zip(user_inputs(program), traced.input_names, strict=True))
    shapes = Shapes(
        traced,
        {name: node.meta["val"] for node, name in names.items()},
        dict(declarations(traced.parameters, dynamic_shapes)),
    )
    importer = FileImporter(program, shapes.symbols, names)
    importer.run()
    results, outputs = _results(program, importer)
    updates = _updates(program, importer)
    lowered = lowering.lower([*updates, *outputs.values()], _BASELINE)

    symbols = shapes.number_as(lowered.symbols)
    low_ir = json.loads(lowered.encoded) | {"symbols": [symbol["name"] for symbol in symbols]}
    buffers: dict[Any, int] = {source: number for number, source in enumerate(lowered.sources)}
    written = [number for number, each in enumerate(low_ir["buffers"]) if each["role"] == "output"]
    states = {update.target for update in updates}
    # An empty cache takes no room in the file.
    stored = {
        source: None if source in states and _is_zeros(tensor) else tensor
        for source, tensor in importer.stored.items()
        if source in buffers
    }
    weights: dict[str, torch.Tensor] = {}
    labels: dict[Source, str] = {}
    for source, tensor in stored.items():
        if tensor is not None:
            labels[source] = container.free_name(source.name, weights)
            weights[labels[source]] = tensor
    manifest = {
        "symbols": symbols,
        "conditions": shapes.conditions(),
        "inputs": [
            _port(name, node.meta["val"], shapes.extent, buffers.get(importer.values[node]))
            for node, name in names.items()
        ],
        "outputs": [
            _port(name, output.tensor, shapes.size, buffer)
            for (name, output), buffer in zip(outputs.items(), written, strict=True)
        ],
        "stored": [{"buffer": buffers[source], "tensor": labels.get(source)} for source in stored],
        "scalars": [_scalar(parameter, importer, shapes) for parameter in lowered.scalars],
        "parameters": traced.parameters,
        "signature": traced.signature,
        "results": results,
    }
    documents = {"manifest": _encoded(manifest), "low_ir": _encoded(low_ir)}
    documents["plan"], is_complete = _native.browser_plan(
        documents["low_ir"], documents["manifest"]
    )
    if not is_complete:
        warnings.warn(
            "At its largest dynamic sizes this model's tensors are too large for a browser, which "
            "will refuse those. Fix: give each Dim a smaller max.",
            stacklevel=2,
        )
    container.write(target, documents, weights)


def _returned(program: ExportedProgram, importer: FileImporter) -> list[tuple[Any, Any]]:
    return list(zip(program.graph_signature.output_specs, importer.returned, strict=True))


def _results(
    program: ExportedProgram, importer: FileImporter
) -> tuple[trees.Tree, dict[str, Output]]:
    """How the results nest, and each tensor among them by name."""
    values: dict[int, high_ir.Tensor] = {}
    leaves = []
    for spec, node in _returned(program, importer):
        if spec.kind is not OutputKind.USER_OUTPUT:
            continue
        leaf = node.meta.get("val") if isinstance(node, Node) else node
        if isinstance(leaf, torch.Tensor):
            values[id(leaf := torch.empty(0, device="cpu"))] = importer.values[node]
        leaves.append(leaf)
    nested = exported.nest_results(program, leaves)
    tree = trees.describe(nested, "output", is_root=True)
    found = {name: values[id(leaf)] for name, leaf in trees.tensors(tree, nested)}
    if len(found) < len(values):
        raise ValueError("Two of the model's outputs get one name. Fix: use keys with no dot.")
    return tree, {n: Output(t, sizes.contiguous_strides(t.shape)) for n, t in found.items()}


def _updates(program: ExportedProgram, importer: FileImporter) -> list[Output]:
    """The new value of each buffer that the model mutates."""
    specs = program.graph_signature.input_specs
    holders = {spec.target: node for spec, node in zip(specs, importer.positions, strict=True)}
    updates = []
    for spec, node in _returned(program, importer):
        if spec.kind is OutputKind.USER_OUTPUT:
            continue
        if spec.kind is OutputKind.USER_INPUT_MUTATION or spec.target not in holders:
            raise NotImplementedError(
                f"The model writes to its input {spec.target!r}, and a file keeps only its own "
                "buffers between runs. Fix: use register_buffer for it, or return the new value."
            )
        target: Source = importer.values[holders[spec.target]]
        value = importer.values[node]
        if 0 not in target.shape:
            updates.append(Output(value, target.strides, target))
    return updates


def _is_zeros(tensor: torch.Tensor) -> bool:
    return not (tensor.any() or tensor.signbit().any())


def _port(name: str, tensor: Any, describe: Any, buffer: int | None) -> Json:
    shape: Sequence[Json] = list(map(describe, tensor.shape))
    return {"name": name, "dtype": DTYPE_NAMES[tensor.dtype], "shape": shape, "buffer": buffer}


def _scalar(parameter: scalar.Parameter, importer: FileImporter, shapes: Shapes) -> Json:
    dtype = DTYPE_NAMES[parameter.dtype]
    for node, value in importer.host.items():
        if value is parameter.source:
            example = node.meta["val"]
            if isinstance(example, torch.SymBool):
                raise unsupported("a truth value")
            is_symbolic = isinstance(example, torch.SymInt | torch.SymFloat)
            expression = private.expression_of(example) if is_symbolic else sympy.S(example + 0)
            return {"number": [dtype, shapes.number(expression)]}
    # Any other is a size or a seed. Symbols in the place of a size's values give its formula.
    symbolic: Any = shapes.values
    with torch.random.fork_rng(devices=[]):
        try:
            found = parameter.source.compute(CallValues((), symbolic))
        except KeyError:
            raise unsupported("the size of a tensor by rounding a float") from None
    if isinstance(found, torch.Tensor):
        return "seed"
    return {"number": [dtype, exact(shapes.size(found))]}


def _encoded(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
