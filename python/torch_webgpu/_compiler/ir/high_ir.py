"""The High IR: a graph of tensors, each defined by a scalar expression of its coordinates.

ATen's thousands of ops come down to these few kinds of node. A view is no node of the graph at
all: reading it reads its source at other indices.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from . import index, scalar, sizes
from .enums import Precision, ReduceOp, Role
from .index import Index, Indices
from .scalar import Read, Scalar
from .sizes import Shape, Size


@dataclass(frozen=True, eq=False)
class Origin:
    """The ATen op that a node came from."""

    name: str
    is_pointwise: bool = False


current_origin: ContextVar[Origin] = ContextVar("origin", default=Origin("copy"))  # noqa: B039


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    shape: Shape
    dtype: torch.dtype
    origin: Origin = field(default_factory=current_origin.get, init=False)
    #: Grows with each node, so it orders a graph.
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return sizes.product(self.shape)

    @property
    def domain(self) -> Shape:
        """The extent of each axis that its expressions may name."""
        return self.shape

    def expressions(self) -> tuple[Scalar, ...]:
        return ()

    def __getitem__(self, indices: Sequence[Index]) -> Scalar:
        assert len(indices) == self.rank, "one index for each dimension"
        if 0 in self.shape:
            return scalar.as_scalar(0, self.dtype)  # Only masked or empty work reads this.
        return Read(self.dtype, self, tuple(indices))

    def __repr__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False, repr=False)
class Source(Tensor):
    """A tensor that comes with the call."""

    name: str
    role: Role
    strides: Shape
    on_device: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Tensor):
    body: Scalar

    def expressions(self) -> tuple[Scalar, ...]:
        return (self.body,)


class Map(Computed):
    """Each element is `body` at its coordinates."""


class Materialized(Map):
    """A map that is stored, and never moves into its readers."""


@dataclass(frozen=True, eq=False, repr=False)
class Reordered(Materialized):
    """A copy for a GEMM to read, with `dim` fastest in memory. It is dropped where needless."""

    dim: int
    #: The GEMM is nearly as fast without it, so it only asks for that order.
    is_optional: bool


class View(Map):
    """A map that only moves or repeats elements, or reads nothing. Readers copy its body."""

    def __getitem__(self, indices: Sequence[Index]) -> Scalar:
        if 0 in self.shape:
            return super().__getitem__(indices)
        return scalar.rewrite([self.body], tuple(indices))[0]


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Computed):
    """Each element reduces `body` over the `inner` axes, which are numbered after its own."""

    inner: Shape
    reduce_op: ReduceOp

    @property
    def domain(self) -> Shape:
        return (*self.shape, *self.inner)


@dataclass(frozen=True, eq=False, repr=False)
class Gemm(Reduce):
    """Its axes are batch, row, column and K, and `body` multiplies a row's value by a column's."""

    #: What its operands may be rounded to, if no narrower type holds them exactly.
    precision: Precision = "exact"

    @property
    def is_gemv(self) -> bool:
        """Whether it has so few rows that it runs as a reduction, several of which can be one."""
        rows = self.shape[1]
        return type(self) is Gemm and isinstance(rows, int) and rows <= 4


class Attention(Gemm):
    """Its inner axes are depth and key, and `body` holds its own sums over them."""


@dataclass(frozen=True, eq=False, repr=False)
class LogSumExp(Computed):
    """For each batch and row of the `Attention` that `body` reads, the logsumexp of its logits.

    That kernel stores it. It is `empty` for a row that is masked throughout.
    """

    empty: float
    #: Whether it has a last dimension of two, for both of `logsumexp_parts`.
    in_parts: bool


def softmax_mean(
    logit: Scalar, value: Scalar, precision: Precision, masked: float, factor: Scalar | None
) -> Scalar:
    """The body of an `Attention` under a softmax. A row that is masked throughout is `masked`."""
    row_sum = scalar.SoftmaxRow(logit.dtype, "row_sum", logit)
    output = scalar.SoftmaxContract(logit.dtype, logit, value, precision, factor)
    # Zero weights still pass on a NaN among the values.
    return output * scalar.where(row_sum.eq(0), masked, 1 / row_sum)


def logsumexp(mean: Scalar, empty: float) -> list[Scalar]:
    """Its parts, from what `softmax_mean` gave."""
    row_sum = next(each for each in scalar.walk([mean]) if isinstance(each, scalar.SoftmaxRow))
    row_max = scalar.SoftmaxRow(row_sum.dtype, "row_max", row_sum.logit)
    return logsumexp_parts(row_max, row_sum, row_sum.eq(0), empty)


def logsumexp_parts(
    row_max: Scalar, row_sum: Scalar, is_masked: Scalar, empty: float
) -> list[Scalar]:
    """A row's logsumexp, and what its rounding lost, which beside a huge row max is the log."""
    log = scalar.apply("log", row_sum)
    total = row_max + log
    lost = log - (total - row_max)
    return [scalar.where(is_masked, empty, total), scalar.where(is_masked, 0, lost)]


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Computed):
    """Each element reduces `body` along the last axis, up to and including its own place."""

    reduce_op: ReduceOp


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Computed):
    """`body` in the order of a stable sort `by` an integer key along the last axis."""

    by: Scalar

    def expressions(self) -> tuple[Scalar, ...]:
        return (self.body, self.by)


@dataclass(frozen=True, eq=False, repr=False)
class Fourier(Computed):
    """The forward transform of `body` along the last axis, whose pairs are complex numbers."""

    #: Whether `body` is real numbers and a spare pair, whose transform's first half fills the axis.
    takes_real: bool


@dataclass(frozen=True, eq=False)
class Write:
    """At each point of `domain` where `mask` holds, `value` goes to the element `position`."""

    domain: Shape
    #: Counts through the target as if it were contiguous.
    position: scalar.Position
    value: Scalar
    mask: Scalar
    atomic: ReduceOp | None


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Tensor):
    """What `writes` leave, one after the other. Together they must reach every element."""

    writes: tuple[Write, ...]

    def expressions(self) -> tuple[Scalar, ...]:
        return tuple(e for w in self.writes for e in (w.position, w.value, w.mask))


class Concatenation(Scatter):
    """No two of its writes reach the same element, so they may run at once."""


@dataclass(frozen=True, eq=False, repr=False)
class Routine(Scatter):
    """What an algorithm of the Low IR leaves, which updates in place what `writes` leave."""

    name: str
    attributes: Shape
    #: What else it reads. They are scatters too, since those are always stored contiguously.
    operands: tuple[Tensor, ...]

    def operand_reads(self) -> tuple[Scalar, ...]:
        return tuple(each[[index.ZERO] * each.rank] for each in self.operands)

    def expressions(self) -> tuple[Scalar, ...]:
        return (*super().expressions(), *self.operand_reads())


@dataclass(frozen=True)
class Output:
    """A tensor that the program hands back, with strides that give each element its own place."""

    tensor: Tensor
    strides: Shape
    #: The argument that it overwrites, if it has no buffer of its own.
    target: Source | None = None


def reads(expressions: Sequence[Scalar]) -> Iterator[Read]:
    return (value for value in scalar.walk(expressions) if isinstance(value, Read))


def ancestry(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors and all that they read, each after its inputs."""
    found, stack = set(tensors), list(tensors)
    while stack:
        for read in reads(stack.pop().expressions()):
            if read.tensor not in found:
                found.add(read.tensor)
                stack.append(read.tensor)
    return sorted(found, key=lambda tensor: tensor.serial)


Element = Callable[[Indices], scalar.Operand]


def compute(shape: Sequence[Size], dtype: torch.dtype, element: Element) -> Tensor:
    """The tensor whose element at each coordinate is `element`, converted to `dtype`."""
    body = scalar.as_scalar(element(index.axes(shape)), dtype)
    is_free = isinstance(body, Read | scalar.Const | scalar.Parameter) and not body.arguments
    # Indices grow with every view of a view, and storing one starts afresh.
    is_simple = not isinstance(body, Read) or sum(len(i.key) for i in body.indices) < 2000
    return (View if is_free and is_simple else Map)(tuple(shape), dtype, body)


def reduce(
    reduce_op: ReduceOp,
    shape: Sequence[Size],
    inner: Sequence[Size],
    element: Callable[[Indices, Indices], Scalar],
    kind: Callable[..., Reduce] = Reduce,
) -> Tensor:
    """`element(outer, inner)` reduced over `inner`, in the type that it computes in."""
    axes = index.axes((*shape, *inner))
    body = element(axes[: len(shape)], axes[len(shape) :])
    if sizes.product(inner) == 1:
        return compute(shape, body.dtype, lambda _: body)
    if 0 in inner and reduce_op in ("add", "mul"):
        return compute(shape, body.dtype, lambda _: int(reduce_op == "mul"))
    if body.dtype == torch.bool:
        # A count could wrap to zero.
        logical: ReduceOp = "max" if reduce_op in ("add", "max") else "min"
        found = Reduce(tuple(shape), torch.int32, body.to(torch.int32), tuple(inner), logical)
        return compute(shape, torch.bool, lambda at: found[at] > 0)
    return kind(tuple(shape), body.dtype, body, tuple(inner), reduce_op)


def write(
    target: Sequence[Size],
    domain: Sequence[Size],
    element: Callable[
        [Indices], tuple[Sequence[Index], Scalar] | tuple[Sequence[Index], Scalar, Scalar]
    ],
    atomic: ReduceOp | None = None,
) -> Write:
    """A write into a tensor of shape `target`. `element` gives indices, value and maybe a mask."""
    indices, value, *mask = element(index.axes(domain))
    position = scalar.Position(torch.int32, index.flatten(indices, target))
    # A write at a bad index is skipped, since it may go to a tensor that outlives the error.
    conditions = [*mask, *checks_of(position.index)]
    is_live = functools.reduce(operator.and_, conditions) if conditions else scalar.TRUE
    return Write(tuple(domain), position, value, is_live, atomic)


def checks_of(at: Index) -> list[Scalar]:
    """Whether each index from the user in it is in range."""
    return [each >= 0 for each in scalar.indirect_values(at) if isinstance(each, scalar.Checked)]


def updated(base: Tensor, *writes: Write) -> Tensor:
    """A copy of `base` after `writes`."""
    copy = write(base.shape, base.shape, lambda at: (at, base[at]))
    return Scatter(base.shape, base.dtype, (copy, *(w for w in writes if 0 not in w.domain)))
