"""What many lowerings share: broadcasting, and picking dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import ReduceOp
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar
from ..ir.sizes import Size

T = TypeVar("T")


def broadcast(tensor: Tensor, at: Sequence[Index]) -> Scalar:
    """The element that broadcasting puts at `at`."""
    own = at[len(at) - tensor.rank :]
    return tensor[
        [index.ZERO if size == 1 else i for size, i in zip(tensor.shape, own, strict=True)]
    ]


def operand(value: Any, at: Sequence[Index], dtype: torch.dtype) -> Scalar:
    """A tensor or a number as an operand of an op on `dtype`. Numbers keep the wide precision."""
    if isinstance(value, Tensor):
        is_number = value.rank == 0 and dtype.is_floating_point
        return broadcast(value, at).to(scalar.widened(dtype) if is_number else dtype)
    return scalar.as_scalar(value, scalar.widened(dtype) if dtype.is_floating_point else dtype)


def replaced(items: Sequence[T], dim: int, item: T) -> tuple[T, ...]:
    copy = list(items)
    copy[dim] = item
    return tuple(copy)


def per_dimension(values: Sequence[T], count: int) -> tuple[T, ...]:
    """ATen lets one stride, padding or dilation stand for all."""
    return tuple(values) * count if len(values) == 1 else tuple(values)


def converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return high_ir.compute(tensor.shape, dtype, tensor.__getitem__)


def reshaped(tensor: Tensor, shape: Sequence[Size], dtype: torch.dtype | None = None) -> Tensor:
    def element(at: Indices) -> Scalar:
        return tensor[index.unflatten(index.flatten(at, shape), tensor.shape)]

    return high_ir.compute(shape, dtype or tensor.dtype, element)


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.rank else reshaped(x, (1,))


def chosen(number: Index, options: Sequence[Scalar]) -> Scalar:
    """`options[number]`."""
    if not number.terms and isinstance(number.offset, int):
        return options[number.offset]
    found = options[0]
    for place, option in enumerate(options[1:], 1):
        found = scalar.where(scalar.position(number).eq(place), option, found)
    return found


def side_by_side(*tensors: Tensor) -> list[Tensor]:
    """Views of one buffer that holds them all, for a kernel that is short of bindings.

    They have one shape, and are int32 or float32.
    """
    shape = (*tensors[0].shape, len(tensors))
    *at, number = index.axes(shape)

    def as_bits(x: Tensor, value: Scalar) -> Scalar:
        return scalar.bitcast(value) if x.dtype.is_floating_point else value

    body = chosen(number, [as_bits(x, x[at]) for x in tensors])
    whole, at = high_ir.Materialized(shape, torch.int32, body), list(index.axes(shape[:-1]))
    parts = (as_bits(x, whole[(*at, index.as_index(n))]) for n, x in enumerate(tensors))
    return [high_ir.View(x.shape, x.dtype, part) for x, part in zip(tensors, parts, strict=True)]


def identity(reduce_op: ReduceOp, dtype: torch.dtype) -> float:
    """The value that changes nothing that it is combined with."""
    if reduce_op in ("add", "mul") or dtype == torch.bool:
        return int(reduce_op in ("mul", "min"))
    if dtype.is_floating_point:
        return math.inf if reduce_op == "min" else -math.inf
    return torch.iinfo(dtype).max if reduce_op == "min" else torch.iinfo(dtype).min


class Rows:
    """A shape seen as rows that run along some of its dimensions. None or no dims means all."""

    def __init__(self, shape: Sequence[Size], dims: int | Sequence[int] | None) -> None:
        chosen = [dims] if isinstance(dims, int) else dims or range(len(shape))
        self.dims = sorted({dim % len(shape) for dim in chosen}) if shape else []
        self._kept = [dim for dim in range(len(shape)) if dim not in self.dims]
        self.shape = tuple(shape[dim] for dim in self._kept)
        self.inner = tuple(shape[dim] for dim in self.dims)
        self.length = sizes.product(self.inner)

    def row(self, at: Sequence[Index]) -> Indices:
        """The row that holds an element."""
        return tuple(at[dim] for dim in self._kept)

    def along(self, at: Sequence[Index]) -> Indices:
        return tuple(at[dim] for dim in self.dims)

    def place(self, at: Sequence[Index]) -> Index:
        """An element's position in its row."""
        return index.flatten(self.along(at), self.inner)

    def element(self, row: Sequence[Index], along: Sequence[Index]) -> Indices:
        by_dim = dict(zip([*self._kept, *self.dims], [*row, *along], strict=True))
        return tuple(by_dim[dim] for dim in range(len(by_dim)))

    def reduce(self, reduce_op: ReduceOp, element: Callable[[Indices], Scalar]) -> Tensor:
        """One result a row, in the type that `element` computes in."""
        return high_ir.reduce(
            reduce_op, self.shape, self.inner, lambda *at: element(self.element(*at))
        )

    def mean(self, element: Callable[[Indices], Scalar]) -> Callable[[Indices], Scalar]:
        """The mean of each row, as a function of the row."""
        total = self.reduce("add", element)
        return lambda row: total[row] / count(self.length, total.dtype)


def count(size: Size, dtype: torch.dtype) -> Scalar:
    """A number of elements as a value."""
    return (
        scalar.as_scalar(size, dtype) if isinstance(size, int) else scalar.position(size).to(dtype)
    )
