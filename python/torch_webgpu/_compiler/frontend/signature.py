"""Relates a graph's arguments and results to the buffers and scalars of its program."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import torch

from ..._artifact import CallValues, Home, Layout, Signature
from ..._torch import packed_int4
from ..._torch.layout import check_size
from ..ir import scalar, sizes
from ..ir.complex_ir import Pairs
from ..ir.encoded import Bits
from ..ir.enums import Role
from ..ir.high_ir import Source, Tensor
from ..ir.scalar import bits_of
from .importer import Importer
from .quantized import PackedInt4
from .results import Results

_Described = tuple[torch.dtype, sizes.Shape, sizes.Shape, Home]


def signature_of(
    importer: Importer,
    results: Results,
    symbols: Sequence[str],
    scalars: Sequence[scalar.Parameter],
    sources: Sequence[Source],
) -> Signature:
    """The last three are what the program takes, each in its order."""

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
        if isinstance(source, Bits):
            return source.stands_for, source.shape, source.strides, home(source)
        if isinstance(source, Pairs):
            return *source.complex_layout, home(source)
        return _describe(source, source.strides, home(source))

    inputs = list(map(argument, sources))
    outputs = [
        _describe(output.tensor, output.strides, place)
        for output, place in zip(results.outputs, results.homes, strict=True)
        if output.target is None
    ]
    return Signature(
        bind_symbols=importer.symbols.binder(),
        symbols=symbols,
        scalars=[functools.partial(_scalar_bits, parameter) for parameter in scalars],
        inputs=[importer.sources[source] for source in sources],
        updated=frozenset(results.updated),
        layouts=lambda values: (_layouts(inputs, values), _layouts(outputs, values)),
        results=results.results,
    )


def _describe(tensor: Tensor, strides: sizes.Shape, home: Home) -> _Described:
    return tensor.dtype, tensor.shape, strides, home


def _layouts(buffers: Sequence[_Described], symbols: Mapping[str, int]) -> list[Layout]:
    layouts = []
    for dtype, symbolic_shape, symbolic_strides, home in buffers:
        shape = tuple(sizes.evaluate(size, symbols) for size in symbolic_shape)
        strides = tuple(sizes.evaluate(stride, symbols) for stride in symbolic_strides)
        length = sizes.evaluate(sizes.span(shape, strides), symbols)
        check_size(shape, 2 * length if dtype.is_complex else length)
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
