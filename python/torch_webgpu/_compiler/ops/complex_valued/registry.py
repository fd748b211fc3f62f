"""The table of lowerings for complex numbers, which take the same arguments as those for reals."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..registry import Lowering, overloads_in

_lowerings: dict[Any, Callable[..., Any]] = {}


def lowers_complex(*targets: Any) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        _lowerings.update(dict.fromkeys(overloads_in(targets), function))
        return function

    return register


def find(target: Any) -> Callable[..., Any] | None:
    return _lowerings.get(target)


def is_involved(value: Any) -> bool:
    """Whether there is anything complex among an op's traced arguments or results."""
    if isinstance(value, list | tuple):
        return any(map(is_involved, value))
    return value.dtype.is_complex if isinstance(value, Tensor) else isinstance(value, complex)
