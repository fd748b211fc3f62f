"""Compiles one functional ATen graph: the whole road, from FX to a callable."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence

import torch
from torch.fx import GraphModule

from .. import _native
from .._compiler import program_cache
from .._compiler.frontend.data_dependent import expose_host_reads
from .._compiler.frontend.errors import check_size, unsupported_ops, warn_of_fallbacks
from .._compiler.frontend.host_steps import Boxed
from .._compiler.frontend.importer import Importer
from .._compiler.frontend.mutations import expose_mutations, with_write_backs
from .._compiler.frontend.partitioning import cut
from .._compiler.frontend.quantized import PackedInt4
from .._compiler.frontend.results import Results
from .._compiler.ir import scalar, sizes
from .._compiler.ir.high_ir import Source, Tensor
from .._compiler.ir.low_ir import MOST_SCALARS, Role, bits_of
from .._compiler.passes import Budget
from .._runtime.call_values import CallValues
from .._runtime.device import open_device
from .._runtime.graph import CompiledGraph, Signature
from .._runtime.layout import Home, Layout
from .._torch import packed_int4, settings
from .log import last_log

_Described = tuple[torch.dtype, sizes.Shape, sizes.Shape, Home]

#: Prints each op with its shapes as it is lowered, and then the Low IR.
DEBUG_LOWERING = False


def is_debugging() -> bool:
    return DEBUG_LOWERING or settings.is_on("TORCH_WEBGPU_DEBUG")


def compile_graph(
    module: GraphModule,
    weights: Collection[int] = (),
    inputs_on_gpu: Collection[str] = (),
    visible_outputs: int | None = None,
    *,
    cpu_fallback: bool = False,
    tune_thoroughly: bool = False,
) -> tuple[Boxed, set[str]]:
    """The compiled graph, and the names of the results that it leaves on the GPU.

    `weights` are positions of arguments. Results after the first `visible_outputs` are saved for a
    backward graph, which names them in `inputs_on_gpu`.
    """
    open_device()
    updated = expose_mutations(module, visible_outputs)
    expose_host_reads(module)
    if visible_outputs is not None:
        visible_outputs += len(updated)
    options = {"cpu_fallback": cpu_fallback, "tune_thoroughly": tune_thoroughly}
    compiled, on_gpu = _compile(module, weights, inputs_on_gpu, visible_outputs, updated, **options)
    return with_write_backs(compiled, updated), on_gpu


def _compile(
    module: GraphModule,
    weights: Collection[int],
    inputs_on_gpu: Collection[str],
    visible_outputs: int | None,
    updated: Sequence[int] = (),
    *,
    cpu_fallback: bool,
    tune_thoroughly: bool,
) -> tuple[Boxed, set[str]]:
    importer = Importer(module, weights, inputs_on_gpu, is_debugging())
    importer.run()
    if importer.problems and not cpu_fallback:
        raise unsupported_ops(list(importer.problems.items()))
    if importer.fallbacks:
        warn_of_fallbacks(node.target for node in importer.fallbacks)
    if importer.needs_host:
        again = functools.partial(
            _compile, cpu_fallback=cpu_fallback, tune_thoroughly=tune_thoroughly
        )
        return cut(importer, visible_outputs, again)
    return _compile_program(importer, Results(importer, visible_outputs, updated), tune_thoroughly)


def _compile_program(
    importer: Importer, results: Results, tune_thoroughly: bool
) -> tuple[Boxed, set[str]]:
    lowered = program_cache.lower(results.outputs, Budget(*_native.limits()))
    if len(lowered.scalars) > MOST_SCALARS:
        raise ValueError(
            f"The graph takes {len(lowered.scalars):,} dynamic numbers and random draws, and the "
            f"most is {MOST_SCALARS:,}. Fix: compile the model in parts, such as layer by layer."
        )
    last_log.update(lowered.counts)
    program = _native.Program(lowered.encoded, tune_thoroughly)
    if is_debugging():
        print(program.text(), end="")

    def home(source: Source) -> Home:
        if source.name in importer.on_gpu:
            return Home.HANDLE
        if source.on_device:
            return Home.DEVICE
        return Home.WEIGHT if source.role == Role.WEIGHT else Home.HOST

    def argument(source: Source) -> _Described:
        if isinstance(source, PackedInt4):
            shape = source.unpacked_shape
            return torch.int8, shape, sizes.contiguous_strides(shape), Home.PACKED_INT4
        return _describe(source, source.strides, home(source))

    inputs = list(map(argument, lowered.sources))
    outputs = [
        _describe(output.tensor, output.strides, place)
        for output, place in zip(results.outputs, results.homes, strict=True)
        if output.target is None
    ]
    signature = Signature(
        bind_symbols=importer.symbols.binder(),
        symbols=lowered.symbols,
        scalars=[functools.partial(_scalar_bits, parameter) for parameter in lowered.scalars],
        inputs=[importer.sources[source] for source in lowered.sources],
        updated=frozenset(results.updated),
        layouts=lambda symbols: (_layouts(inputs, symbols), _layouts(outputs, symbols)),
        results=results.results,
    )
    return CompiledGraph(program if lowered.counts["kernels"] else None, signature), results.on_gpu


def _describe(tensor: Tensor, strides: sizes.Shape, home: Home) -> _Described:
    return tensor.dtype, tensor.shape, strides, home


def _layouts(buffers: Sequence[_Described], symbols: Mapping[str, int]) -> list[Layout]:
    layouts = []
    for dtype, symbolic_shape, symbolic_strides, home in buffers:
        shape = tuple(sizes.evaluate(size, symbols) for size in symbolic_shape)
        strides = tuple(sizes.evaluate(stride, symbols) for stride in symbolic_strides)
        length = sizes.evaluate(sizes.span(shape, strides), symbols)
        check_size(shape, length)
        nbytes = (
            4 * packed_int4.word_count(shape)
            if home is Home.PACKED_INT4
            else length * dtype.itemsize
        )
        layouts.append(Layout(dtype, shape, strides, nbytes, home))
    return layouts


def _scalar_bits(parameter: scalar.Parameter, call: CallValues) -> int:
    number = parameter.source.compute(call)
    return bits_of(number.item() if isinstance(number, torch.Tensor) else number, parameter.dtype)
