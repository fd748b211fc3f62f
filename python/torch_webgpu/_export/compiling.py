"""From the trace of one entry point to its Low IR, its manifest, and the plan for browsers."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .. import _native
from .._artifact import CallValues
from .._compiler import api
from .._compiler.ir.low_ir import Json
from .._torch import exported, private
from .._torch.dtypes import DTYPE_NAMES, ENCODED
from ..compiler.lowering import is_debugging
from . import trees
from .shapes import Shapes, declarations, exact, unsupported
from .stored import Stored
from .tracing import Trace


def documents_of(traced: Trace, stored: Stored) -> dict[str, bytes]:
    """It adds the entry point's weights and states to `stored`."""
    program = traced.program
    names = dict(zip(exported.user_inputs(program), traced.input_names, strict=True))
    shapes = Shapes(
        traced,
        {name: node.meta["val"] for node, name in names.items()},
        dict(declarations(traced.parameters, traced.dynamic_shapes)),
    )
    results, outputs = _results(program)
    graph = api.ExportedGraph(program, shapes.symbols, names, list(outputs.values()), stored.states)
    compiled = api.compile(graph, api.ANY_GPU, api.Options(verbose=is_debugging()))
    interface = compiled.interface

    symbols = shapes.number_as(compiled.symbols)
    low_ir = json.loads(compiled.low_ir) | {"symbols": [symbol["name"] for symbol in symbols]}
    written = [number for number, each in enumerate(low_ir["buffers"]) if each["role"] == "output"]
    scalars = [_scalar(each, shapes) for each in interface.scalars]
    if traced.is_reseeded and "seed" in scalars:
        raise NotImplementedError(
            "The model sets the random seed, and a file draws new numbers in each run. "
            "Fix: draw them once, and keep them in a buffer."
        )
    manifest = {
        "symbols": symbols,
        "conditions": shapes.conditions(),
        "inputs": [
            _port(name, node.meta["val"], shapes.extent, interface.inputs[node])
            for node, name in names.items()
        ],
        "outputs": [
            _port(name, output, shapes.size, buffer)
            for name, output, buffer in zip(outputs, interface.outputs, written, strict=True)
        ],
        "stored": [stored.item(each, traced.prefix) for each in interface.stored],
        "scalars": scalars,
        "parameters": traced.parameters,
        "signature": traced.signature,
        "results": results,
    }
    documents = {"manifest": encoded(manifest), "low_ir": encoded(low_ir)}
    documents["plan"], is_complete = _native.browser_plan(
        documents["low_ir"], documents["manifest"]
    )
    if not is_complete:
        warnings.warn(
            "At its largest dynamic sizes this model's tensors are too large for a browser, which "
            "will refuse those. Fix: give each Dim a smaller max.",
            stacklevel=5,
        )
    return documents


def _results(program: ExportedProgram) -> tuple[trees.Tree, dict[str, Node]]:
    """How the results nest, and each tensor among them by name."""
    values: dict[int, Node] = {}
    returned: Any = program.graph.output_node().args[0]
    leaves = []
    for spec, node in zip(program.graph_signature.output_specs, returned, strict=True):
        if spec.kind is not OutputKind.USER_OUTPUT:
            continue
        leaf = node.meta.get("val") if isinstance(node, Node) else node
        if isinstance(leaf, torch.Tensor):
            values[id(leaf := torch.empty(0, device="cpu"))] = node
        leaves.append(leaf)
    nested = exported.nest_results(program, leaves)
    tree = trees.describe(nested, "output", is_root=True)
    found = {name: values[id(leaf)] for name, leaf in trees.tensors(tree, nested)}
    if len(found) < len(values):
        raise ValueError("Two of the model's outputs get one name. Fix: use keys with no dot.")
    return tree, found


def _port(name: str, tensor: Any, describe: Any, buffer: int | None) -> Json:
    shape: Sequence[Json] = list(map(describe, tensor.shape))
    if tensor.dtype in ENCODED:
        raise NotImplementedError(
            f"A file cannot take or give {name!r} as {tensor.dtype}. Fix: convert it inside the "
            "model, or view it as signed integers."
        )
    port = {
        "name": name,
        "dtype": DTYPE_NAMES[tensor.dtype.to_real()],
        "shape": shape,
        "buffer": buffer,
    }
    # To the crate and a browser it is a real tensor of pairs.
    return port | {"shape": [*shape, 2], "complex": True} if tensor.dtype.is_complex else port


def _scalar(scalar: api.TracedScalar, shapes: Shapes) -> Json:
    dtype, traced = DTYPE_NAMES[scalar.dtype], scalar.traced
    if isinstance(traced, torch.SymBool):
        raise unsupported("a truth value")
    if traced is not None:
        is_symbolic = isinstance(traced, torch.SymInt | torch.SymFloat)
        expression = private.expression_of(traced) if is_symbolic else sympy.S(traced + 0)
        return {"number": [dtype, shapes.number(expression)]}
    # Any other is a size or a seed. Symbols in the place of a size's values give its formula.
    symbolic: Any = shapes.values
    with torch.random.fork_rng(devices=[]):
        try:
            found = scalar.compute(CallValues((), symbolic))
        except KeyError:
            raise unsupported("the size of a tensor by rounding a float") from None
    if isinstance(found, torch.Tensor):
        return "seed"
    return {"number": [dtype, exact(shapes.size(found))]}


def encoded(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
