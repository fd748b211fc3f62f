"""The table from ATen ops to the functions that lower them.

Such a function takes what the op returns as a `Meta` (or a tuple of them), then the op's own
arguments: tensors as High IR, symbolic integers as sizes, and dynamic floats as host values.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ..._torch import private
from ..ir import high_ir
from ..ir.high_ir import Element, Tensor
from ..ir.sizes import Shape, Size

aten = torch.ops.aten
prims = torch.ops.prims

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

_lowerings: dict[Any, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Meta:
    """The shape and dtype that eager gives a result."""

    shape: Shape
    dtype: torch.dtype
    on_device: bool = False

    def of(self, element: Element) -> Tensor:
        return high_ir.compute(self.shape, self.dtype, element)


@dataclass(frozen=True)
class StorageView:
    """What an op that addresses storage gets in place of its first argument."""

    #: The tensor that owns the storage, and its strides in eager.
    base: Tensor
    strides: Shape
    #: Where the result starts, counted from the start of `base`.
    start: Size


@dataclass(frozen=True)
class Placed:
    """What an op that writes to storage gets in place of its first argument."""

    tensor: Tensor
    #: Both as in eager.
    strides: Shape
    offset: Size


def lowers(*targets: Any) -> Callable[[Lowering], Lowering]:
    """Registers a function for each overload named, or for all of an op's functional overloads.

    Another library's op is given as a string, since it exists only once that is imported.
    """

    def register(function: Lowering) -> Lowering:
        _lowerings.update(dict.fromkeys(overloads_in(targets), function))
        return function

    return register


def overloads_in(targets: Iterable[Any]) -> Iterator[Any]:
    for target in targets:
        if isinstance(target, private.OpOverloadPacket):
            overloads = (getattr(target, name) for name in target.overloads())
            yield from (op for op in overloads if not private.is_out_variant(op))
        else:
            yield target


def find(target: Any) -> Callable[..., Any] | None:
    return _lowerings.get(target) or _lowerings.get(str(target))


def reads_storage(target: Any) -> bool:
    return target is aten.as_strided.default


def writes_storage(target: Any) -> bool:
    return target is aten.as_strided_scatter.default
