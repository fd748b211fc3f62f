"""Scalar expressions: what a tensor computes for one element.

They compute in bool, int32, int64, float32 or float64. A narrower dtype is widened when read, and
a cast to it rounds or wraps the wide value. Python's operators build expressions, and take a
plain number on either side.
"""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import torch

from . import host
from .enums import PREDICATES, Op, Over, Precision, ReduceOp
from .index import Axis, Index, Indices, Indirect, as_index, of_term
from .interning import Interned
from .sizes import Polynomial, Size

if TYPE_CHECKING:
    from .high_ir import Tensor

Number: TypeAlias = float | Polynomial | host.HostValue
Operand: TypeAlias = "Scalar | Number"


def widened(dtype: torch.dtype) -> torch.dtype:
    if dtype.itemsize >= 4 or dtype == torch.bool:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def bits_of(number: float, dtype: torch.dtype) -> int:
    """A number as an element of `dtype`, which is one of the types that kernels compute in."""
    if dtype == torch.bool:
        return int(bool(number))
    if not dtype.is_floating_point:
        return int(number) % (1 << 8 * dtype.itemsize)
    try:
        packed = struct.pack("<f" if dtype == torch.float32 else "<d", number)
    except OverflowError:
        packed = struct.pack("<f", number * float("inf"))
    return int.from_bytes(packed, "little")


def _operator(op: Op, *, swap: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    return lambda left, right: apply(op, right, left) if swap else apply(op, left, right)


@dataclass(frozen=True, eq=False)
class Scalar(metaclass=Interned):
    #: The narrowest dtype known to hold the value exactly.
    exact: torch.dtype

    @property
    def dtype(self) -> torch.dtype:
        return widened(self.exact)

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @cached_property
    def arguments(self) -> tuple[Scalar, ...]:
        """The expressions that it reads, those inside its indices too."""
        found: list[Scalar] = []
        for part in self.parts:
            for item in part if isinstance(part, tuple) else (part,):
                if isinstance(item, Scalar):
                    found.append(item)
                elif isinstance(item, Index):
                    found += indirect_values(item)
        return tuple(found)

    def __bool__(self) -> bool:
        raise TypeError("a scalar expression has no truth value; use where()")

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    eq = _operator("eq")

    def __neg__(self) -> Scalar:
        return apply("neg", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def is_nan(self) -> Scalar:
        return apply("is_nan", self) if self.dtype.is_floating_point else FALSE

    def to(self, dtype: torch.dtype) -> Scalar:
        return self if dtype in (self.exact, self.dtype) else Cast(dtype, self)


@dataclass(frozen=True, eq=False)
class Const(Scalar):
    bits: int

    def to(self, dtype: torch.dtype) -> Scalar:
        # Narrowing it now spares the adapter float64.
        if (self.exact, dtype) == (torch.float64, torch.float32):
            return as_scalar(struct.unpack("<d", self.bits.to_bytes(8, "little"))[0], dtype)
        return super().to(dtype)


@dataclass(frozen=True, eq=False)
class Parameter(Scalar):
    """A number that the host computes in each call."""

    source: host.HostValue

    def to(self, dtype: torch.dtype) -> Scalar:
        # Narrowing a Python float on the host spares the adapter float64.
        if self.exact == torch.float64 and dtype.is_floating_point:
            return Scalar.to(Parameter(widened(dtype), self.source), dtype)
        return super().to(dtype)


@dataclass(frozen=True, eq=False)
class Position(Scalar):
    """An index as an int32."""

    index: Index


@dataclass(frozen=True, eq=False)
class Read(Scalar):
    tensor: Tensor
    indices: Indices


@dataclass(frozen=True, eq=False)
class Cast(Scalar):
    value: Scalar


@dataclass(frozen=True, eq=False)
class Bitcast(Scalar):
    value: Scalar


@dataclass(frozen=True, eq=False)
class Unpack(Scalar):
    """As a float32, the field of `word` from bit `shift` on: `f16`, `bf16`, or as `i4` or `u6`."""

    field: str
    word: Scalar
    shift: Scalar


@dataclass(frozen=True, eq=False)
class Dequantize(Scalar):
    """`code * scale + offset`. A GEMV scales a block's sum, and not each of its weights."""

    code: Scalar
    scale: Scalar
    offset: Scalar | None


@dataclass(frozen=True, eq=False)
class Apply(Scalar):
    op: Op
    operands: tuple[Scalar, ...]


@dataclass(frozen=True, eq=False)
class Select(Scalar):
    condition: Scalar
    yes: Scalar
    no: Scalar


@dataclass(frozen=True, eq=False)
class Checked(Scalar):
    """An integer in `0..size` as an int32. Any other raises IndexError, and gives -1."""

    value: Scalar
    size: Size


@dataclass(frozen=True, eq=False)
class Reduced(Scalar):
    """`value` reduced along its kernel's inner axis: all of it, or up to here if `running`."""

    reduce_op: ReduceOp
    value: Scalar
    running: bool


@dataclass(frozen=True, eq=False)
class Sorted(Scalar):
    """`value` in the order of a stable ascending sort by `key` along its kernel's inner axis."""

    key: Scalar
    value: Scalar


@dataclass(frozen=True, eq=False)
class Transformed(Scalar):
    """The Fourier transform of `value` along its kernel's inner axis, taken in pairs."""

    value: Scalar
    takes_real: bool


@dataclass(frozen=True, eq=False)
class Contract(Scalar):
    """The float32 sum of `a * b` over one of its kernel's axes."""

    axis: Over
    a: Scalar
    b: Scalar
    precision: Precision


@dataclass(frozen=True, eq=False)
class SoftmaxRow(Scalar):
    """The largest logit of a row of attention, or the sum of `exp(logit - row max)` in it."""

    part: Literal["row_max", "row_sum"]
    logit: Scalar


@dataclass(frozen=True, eq=False)
class SoftmaxContract(Scalar):
    """The sum of `exp(logit - row max) * factor * b` over the keys."""

    logit: Scalar
    b: Scalar
    precision: Precision
    factor: Scalar | None


@dataclass(frozen=True, eq=False)
class Masked(Scalar):
    """A logit or a weight of attention, with the keys that count. A kernel has one such mask."""

    value: Scalar
    first: Scalar | None
    last: Scalar | None
    keep: Scalar | None

    @property
    def mask(self) -> dict[str, Scalar]:
        parts = {"first": self.first, "last": self.last, "keep": self.keep}
        return {name: part for name, part in parts.items() if part is not None}


#: The dtypes that tensor cores take.
PRECISIONS: dict[torch.dtype, Precision] = {torch.float16: "f16", torch.bfloat16: "bf16"}

FALSE = Const(torch.bool, 0)
TRUE = Const(torch.bool, 1)


def as_scalar(value: Operand, dtype: torch.dtype) -> Scalar:
    """`value` converted to `dtype`."""
    if isinstance(value, Polynomial):
        value = host.of_size(value)
    if isinstance(value, host.HostValue):
        value = Parameter(widened(dtype), value)
    if not isinstance(value, Scalar):
        value = Const(widened(dtype), bits_of(value, widened(dtype)))
    return value.to(dtype)


def _alike(operands: Iterable[Operand]) -> tuple[Scalar, ...]:
    operands = tuple(operands)
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Scalar))
    return tuple(o if isinstance(o, Scalar) else as_scalar(o, dtype) for o in operands)


# What arithmetic on bools means.
_LOGICAL: dict[Op, Op] = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def apply(op: Op, *operands: Operand) -> Scalar:
    values = _alike(operands)
    if values[0].dtype == torch.bool:
        op = _LOGICAL.get(op, op)
        if op in ("lt", "le"):
            values = tuple(value.to(torch.int32) for value in values)
        if op in ("and", "or") and (neutral := TRUE if op == "and" else FALSE) in values:
            return values[values[0] is neutral]
    return Apply(torch.bool if op in PREDICATES else values[0].dtype, op, values)


def where(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    yes, no = _alike((yes, no))
    if isinstance(condition, Const):
        return yes if condition is TRUE else no
    return Select(yes.exact if yes.exact == no.exact else yes.dtype, condition, yes, no)


def bitcast(value: Scalar) -> Scalar:
    """A float's bits as an integer of its width, or the other way round."""
    pairs = {torch.float32: torch.int32, torch.float64: torch.int64}
    return Bitcast({**pairs, **{v: k for k, v in pairs.items()}}[value.dtype], value)


def position(index: Index | Size) -> Scalar:
    return Position(torch.int32, as_index(index))


def in_range(index: Index, size: Size) -> Scalar:
    """Whether `index` lies in `0..size`."""
    if index.lies_in(size):
        return TRUE
    return (position(index) >= 0) & (position(index) < position(size))


def indirect(value: Scalar, size: Size) -> Index:
    """A data-dependent int32 as an index, clamped to `0..size`."""
    if size == 1:
        return Index(0, ((Indirect(value, 1), 1),))  # Keeps a check inside `value` alive.
    return of_term(Indirect(value, size))


def checked(value: Scalar, size: Size, *, wrap: bool = False) -> Index:
    """A user's index, which raises IndexError out of range. With `wrap`, -1 is the last."""
    if wrap:
        value = where(value < 0, value + position(size).to(value.dtype), value)
    return indirect(Checked(torch.int32, value, size), size)


def indirect_values(index: Index) -> list[Scalar]:
    return [leaf.value for leaf in index.leaves() if isinstance(leaf, Indirect)]


def walk(roots: Iterable[Scalar]) -> Iterator[Scalar]:
    """Each expression under `roots` once, after those that it reads."""
    seen: set[Scalar] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        value, expanded = stack.pop()
        if expanded:
            yield value
        elif value not in seen:
            seen.add(value)
            stack.append((value, True))
            stack += [(argument, False) for argument in reversed(value.arguments)]


def lossless_precision(*operands: Scalar, otherwise: Precision = "exact") -> Precision:
    """A 16-bit precision that rounds none of them, if there is one."""
    held: dict[Scalar, set[torch.dtype]] = {}
    for value in walk(operands):
        held[value] = {value.exact}
        if isinstance(value, Select):
            held[value] |= held[value.yes] & held[value.no]
        elif isinstance(value, Const) and value.bits == 0:
            held[value].update(PRECISIONS)
    fitting = (
        name for dtype, name in PRECISIONS.items() if all(dtype in held[o] for o in operands)
    )
    return next(fitting, otherwise)


def rewrite(
    roots: Iterable[Scalar],
    coordinates: Indices | None = None,
    read: Callable[[Read], Scalar] | None = None,
) -> list[Scalar]:
    """The expressions with `coordinates` for their axes, and each read passed through `read`."""
    roots = list(roots)
    done: dict[Scalar, Scalar] = {}

    def leaf(term: Axis | Indirect) -> Index:
        if isinstance(term, Indirect):
            return indirect(done[term.value], term.extent)
        return of_term(term) if coordinates is None else coordinates[term.number]

    def rebuilt(part: Any) -> Any:
        if isinstance(part, Scalar):
            return done[part]
        if isinstance(part, Index):
            return (
                part.substitute(leaf) if coordinates is not None or indirect_values(part) else part
            )
        return tuple(map(rebuilt, part)) if isinstance(part, tuple) else part

    for value in walk(roots):
        new = type(value)(*map(rebuilt, value.parts))
        done[value] = read(new) if read and isinstance(new, Read) else new
    return [done[root] for root in roots]
