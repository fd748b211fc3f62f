"""The buffers of arguments and results, also for the dtypes that the passes never see."""

import torch

from ..._torch.dtypes import ENCODED
from . import complex_ir
from .complex_ir import Complex, ComplexSource, Pairs, of_pairs, pair_strides
from .encoded import Bits, Encoded
from .high_ir import Output, Source, Tensor
from .sizes import Shape


def buffer_of(source: Source) -> Source:
    """What a program takes for an argument of any dtype."""
    name, role, on_device = source.name, source.role, source.on_device
    if source.dtype in ENCODED:
        layout = name, role, source.strides, on_device
        return Bits(source.shape, ENCODED[source.dtype], *layout, stands_for=source.dtype)
    if not source.dtype.is_complex:
        return source
    shape, strides = (*source.shape, 2), pair_strides(source.strides)
    return Pairs(shape, source.dtype.to_real(), name, role, strides, on_device)


def value_of(buffer: Source) -> Tensor:
    """What ops take for it."""
    if isinstance(buffer, Bits):
        return Encoded(buffer.shape, buffer.stands_for, buffer)
    if not isinstance(buffer, Pairs):
        return buffer
    z = of_pairs(buffer)
    return ComplexSource(z.shape, z.dtype, z.real, z.imag, buffer)


def buffer_behind(value: Tensor) -> Tensor:
    """Undoes `value_of`."""
    if isinstance(value, Encoded):
        return value.bits
    return value.pairs if isinstance(value, ComplexSource) else value


def overwriting(buffer: Source, value: Tensor) -> Output:
    """The output that stores `value` into an argument."""
    return Output(_elements(value), buffer.strides, buffer)


def as_stored(output: Output) -> Output:
    is_complex = isinstance(output.tensor, Complex)
    strides = pair_strides(output.strides) if is_complex else output.strides
    return Output(_elements(output.tensor), strides, output.target)


def zeros(shape: Shape, dtype: torch.dtype) -> Tensor:
    """A tensor of any dtype whose bytes are all zero."""
    if dtype in ENCODED:
        return Encoded(shape, dtype, complex_ir.zeros(shape, ENCODED[dtype]))
    return complex_ir.zeros(shape, dtype)


def _elements(value: Tensor) -> Tensor:
    if isinstance(value, Encoded):
        return value.bits
    return value.interleaved() if isinstance(value, Complex) else value
