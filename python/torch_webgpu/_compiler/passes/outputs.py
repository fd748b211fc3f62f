"""Decides which tensor is stored straight into each output."""

from collections.abc import Sequence
from typing import TypeAlias

from ..ir import index, sizes
from ..ir.high_ir import Map, Output, Routine, Scatter, Source, Tensor, View
from ..ir.scalar import Read
from ..ir.sizes import Shape

#: The tensor behind each output, in their order, with its strides there.
Layouts: TypeAlias = dict[Tensor, Shape]


class Copy(Map):
    """An output that only moves the elements of another tensor."""


def serial_of(tensor: Tensor) -> int:
    """When the model computes it. A copy is made late, but must not keep its source waiting."""
    if isinstance(tensor, Copy) and isinstance(tensor.body, Read):
        return (
            tensor.serial if isinstance(tensor.body.tensor, Source) else tensor.body.tensor.serial
        )
    return tensor.serial


def place_outputs(outputs: Sequence[Output]) -> Layouts:
    """An output that only renames a tensor's elements is that tensor; any other is a copy."""
    layouts: Layouts = {}
    for output in outputs:
        shape = output.tensor.shape
        body = output.tensor[index.axes(shape)]
        if isinstance(body, Read) and body.tensor not in layouts:
            strides = _strides_behind(body, output)
            if strides is not None:
                layouts[body.tensor] = strides
                continue
        layouts[Copy(shape, output.tensor.dtype, body)] = output.strides
    return layouts


def _strides_behind(read: Read, output: Output) -> Shape | None:
    """Strides for the tensor that `read` reads which put each element where `output` wants it."""
    source = read.tensor
    # A routine works in temporaries only.
    if isinstance(source, Source | View | Routine) or source.numel != output.tensor.numel:
        return None
    if source.dtype != output.tensor.dtype:
        return None
    axes = index.axes(output.tensor.shape)
    candidates = [sizes.contiguous_strides(source.shape)]
    if all(at in axes for at in read.indices) and not isinstance(source, Scatter):
        candidates.append(tuple(output.strides[axes.index(at)] for at in read.indices))
    wanted = index.strided(axes, output.strides)
    return next((s for s in candidates if index.strided(read.indices, s) is wanted), None)
