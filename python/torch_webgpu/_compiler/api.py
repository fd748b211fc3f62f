"""The compiler's one entrance, for `torch.compile`, the eager device and export. It needs no GPU.

1. A tracer gives a functional ATen graph. `trace_with_autograd` takes Dynamo's graph, and
   `decompose_exported` that of `torch.export`. Both first apply `frontend/rewrites.py`.
2. `compile` imports that graph into the High IR, runs `passes`, and writes the Low IR.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

from .._artifact import Artifact, Body, Home, Program
from .._torch.fallbacks import warn_of_fallbacks
from . import ops, program_cache
from .frontend.aten_graph import AtenGraph
from .frontend.autograd import trace_with_autograd
from .frontend.data_dependent import expose_host_reads
from .frontend.eager_layout import restore_layouts
from .frontend.errors import unsupported_ops
from .frontend.importer import Importer
from .frontend.late_rules import apply_late_rules
from .frontend.mutations import expose_mutations
from .frontend.partitioning import partition
from .frontend.results import Results
from .frontend.signature import signature_of
from .frontend.standalone import (
    ExportedGraph,
    Interface,
    StandaloneImporter,
    StoredTensor,
    TracedScalar,
    decompose_exported,
)
from .frontend.symbols import Symbols
from .frontend.whole_attention import attention
from .ir import buffers
from .ir.high_ir import Output
from .ir.low_ir import BASELINE_BINDING_BYTES, MOST_SCALARS
from .ir.stages import in_stages
from .ops import precision
from .ops.cached_attention import CACHED_ATTENTION
from .ops.decompositions import decompositions
from .ops.decompositions.indices import CHECKS as INDEX_CHECKS
from .passes import Limits, lowering
from .passes.limits import example_bytes

__all__ = [
    "ANY_GPU",
    "BASELINE",
    "CACHED_ATTENTION",
    "INDEX_CHECKS",
    "AtenGraph",
    "ExportedGraph",
    "Limits",
    "Options",
    "Standalone",
    "StoredTensor",
    "Symbols",
    "TracedScalar",
    "attention",
    "compile",
    "decompose_exported",
    "decompositions",
    "has_rule",
    "precision",
    "trace_with_autograd",
]

#: What every WebGPU implementation can bind.
BASELINE = Limits(bindings=8, binding_bytes=BASELINE_BINDING_BYTES)
#: For a file, whose one Low IR serves every GPU. Many have twice the baseline's bindings.
ANY_GPU = replace(BASELINE, likely_extra_bindings=BASELINE.bindings)
#: A backward graph that is given this much runs in stages, and frees it on the way.
STAGED_BYTES = 32 << 20


@dataclass(frozen=True)
class Options:
    #: Whether an op with no lowering becomes a step on the host, and not an error.
    cpu_fallback: bool = False
    #: Prints each op with its shapes as it is imported.
    verbose: bool = False
    cache: program_cache.Cache | None = None


@dataclass(frozen=True)
class Standalone:
    """One program that runs with no Python, as an exported file holds it."""

    low_ir: bytes
    symbols: Sequence[str]
    interface: Interface


_DEFAULTS = Options()


@overload
def compile(graph: AtenGraph, limits: Limits, options: Options = ...) -> Artifact: ...
@overload
def compile(graph: ExportedGraph, limits: Limits, options: Options = ...) -> Standalone: ...
def compile(
    graph: AtenGraph | ExportedGraph, limits: Limits, options: Options = _DEFAULTS
) -> Artifact | Standalone:
    """The Low IR of a graph, and how to call it. This rewrites the graph in place."""
    if isinstance(graph, ExportedGraph):
        apply_late_rules(graph.program.graph_module)
        importer = StandaloneImporter(graph, options.verbose)
        importer.run()
        lowered = _lower(importer.outputs(), limits, options)
        interface = importer.interface(lowered.sources, lowered.scalars)
        return Standalone(lowered.encoded, lowered.symbols, interface)

    restore_layouts(graph.module, graph.eager_results, graph.eager_positions)
    updated = expose_mutations(graph.module, graph.visible_outputs)
    apply_late_rules(graph.module)
    expose_host_reads(graph.module)
    body, saved_on_gpu = _compile_body(graph, limits, options, updated)
    return Artifact(body, updated, saved_on_gpu)


def has_rule(op: Any) -> bool:
    """Whether an ATen op has a lowering or a decomposition."""
    return (ops.find(op) or ops.complex_valued.find(op)) is not None or op in decompositions()


def _compile_body(
    graph: AtenGraph, limits: Limits, options: Options, updated: Sequence[int] = ()
) -> tuple[Body, set[str]]:
    importer = Importer(graph.module, graph.weights, graph.inputs_on_gpu, options.verbose)
    importer.run()
    if importer.problems and not options.cpu_fallback:
        raise unsupported_ops(list(importer.problems.items()))
    if importer.fallbacks:
        warn_of_fallbacks(node.target for node in importer.fallbacks)
    visible = None if graph.visible_outputs is None else graph.visible_outputs + len(updated)
    if importer.needs_host:
        again = functools.partial(_compile_body, limits=limits, options=options)
        return partition(importer, visible, again)
    results = Results(importer, visible, updated)
    lowered = _lower(results.outputs, limits, options)
    signature = signature_of(importer, results, lowered.symbols, lowered.scalars, lowered.sources)
    program = Program(lowered.encoded, signature, lowered.counts)
    is_large = sum(map(example_bytes, lowered.sources)) >= STAGED_BYTES
    is_on_device = set(results.homes) == {Home.DEVICE}
    if graph.owns_arguments and is_large and is_on_device and not updated:
        bases = (importer.base_of(node) for node in importer.returned if node is not None)
        returned = {importer.positions[base] for base in bases if base in importer.positions}
        program = replace(program, stages=in_stages(lowered.encoded), returned_arguments=returned)
    return program, results.on_gpu


def _lower(outputs: Sequence[Output], limits: Limits, options: Options) -> lowering.Lowered:
    outputs = list(map(buffers.as_stored, outputs))
    if options.cache is None:
        lowered = lowering.lower(outputs, limits)
    else:
        lowered = program_cache.lower(outputs, limits, options.cache)
    if len(lowered.scalars) > MOST_SCALARS:
        raise ValueError(
            f"The graph takes {len(lowered.scalars):,} dynamic numbers and random draws, and the "
            f"most is {MOST_SCALARS:,}. Fix: compile the model in parts, such as layer by layer."
        )
    return lowered
