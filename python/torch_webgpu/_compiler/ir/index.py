"""Index arithmetic, which is all that a view is.

An index is an offset plus strided terms. Division and remainder simplify with what is known of
each term's range, so that reshaping there and back leaves a plain strided access.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeAlias

from .interning import Interned
from .sizes import Size, at_most, contiguous_strides, exact_quotient, example

if TYPE_CHECKING:
    from .scalar import Scalar


@dataclass(frozen=True, eq=False)
class Axis(metaclass=Interned):
    """A coordinate of the node or kernel at hand. Like every term it lies in `0..extent`."""

    number: int
    extent: Size

    @cached_property
    def key(self) -> str:
        return f"a{self.number:02}"


@dataclass(frozen=True, eq=False)
class _Derived(metaclass=Interned):
    index: Index
    size: Size

    @property
    def extent(self) -> Size:
        return self.size

    @cached_property
    def key(self) -> str:
        return f"{type(self).__name__}({self.index.key}, {self.size})"


class Div(_Derived):
    """The quotient of an index that is not negative."""

    @cached_property
    def extent(self) -> Size:
        high = self.index.bounds[1]
        whole = exact_quotient(high + 1, self.size)
        return high // self.size + 1 if whole is None else whole


class Mod(_Derived):
    """The remainder of an index that is not negative."""


class Within(_Derived):
    """The index if it lies in `0..size`, and otherwise any number that does."""


@dataclass(frozen=True, eq=False)
class Indirect(metaclass=Interned):
    """A data-dependent int32, clamped to `0..extent`."""

    value: Scalar
    extent: Size
    key: str = field(default_factory=map("v{:012}".format, itertools.count()).__next__)


Term: TypeAlias = Axis | Div | Mod | Within | Indirect


@dataclass(frozen=True, eq=False)
class Index(metaclass=Interned):
    """`offset + Σ stride · term`. Build one with the functions below, which keep it canonical."""

    offset: Size
    terms: tuple[tuple[Term, Size], ...]

    @cached_property
    def key(self) -> str:
        """Orders terms the same way in every run."""
        return "+".join([*(f"{stride}*{t.key}" for t, stride in self.terms), str(self.offset)])

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        """The least and greatest value. Dynamic strides keep their sign from call to call."""
        low = high = self.offset
        for term, stride in self.terms:
            reach = stride * (term.extent - 1)
            low, high = (low + reach, high) if example(stride) < 0 else (low, high + reach)
        return low, high

    def lies_in(self, size: Size) -> bool:
        return at_most(0, self.bounds[0]) and at_most(self.bounds[1] + 1, size)

    def __add__(self, other: Index | Size) -> Index:
        return combine([(self, 1), (as_index(other), 1)])

    __radd__ = __add__

    def __sub__(self, other: Index | Size) -> Index:
        return combine([(self, 1), (as_index(other), -1)])

    def __rsub__(self, other: Size) -> Index:
        return as_index(other) - self

    def __mul__(self, factor: Size) -> Index:
        return combine([(self, factor)])

    def __floordiv__(self, size: Size) -> Index:
        return _divide(self, size)[0]

    def __mod__(self, size: Size) -> Index:
        return _divide(self, size)[1]

    def within(self, size: Size) -> Index:
        return self if self.lies_in(size) else of_term(Within(self, size))

    @cached_property
    def may_be_out_of_bounds(self) -> bool:
        """Whether it may name an arbitrary element, and another one in each access."""
        derived = (term for term, _ in self.terms if isinstance(term, _Derived))
        return any(isinstance(term, Within) or term.index.may_be_out_of_bounds for term in derived)

    def leaves(self) -> Iterator[Axis | Indirect]:
        for term, _ in self.terms:
            if isinstance(term, Axis | Indirect):
                yield term
            else:
                yield from term.index.leaves()

    def substitute(self, leaf: Callable[[Axis | Indirect], Index]) -> Index:
        def replaced(term: Term) -> Index:
            if isinstance(term, Axis | Indirect):
                return leaf(term)
            inner = term.index.substitute(leaf)
            if isinstance(term, Within):
                return inner.within(term.size)
            return inner // term.size if isinstance(term, Div) else inner % term.size

        return combine([(replaced(term), stride) for term, stride in self.terms], self.offset)

    def strides(self, rank: int) -> tuple[Size, ...] | None:
        """The stride of each axis, if the index is nothing but strided axes."""
        found = {t.number: stride for t, stride in self.terms if isinstance(t, Axis)}
        if self.offset != 0 or len(found) != len(self.terms):
            return None
        return tuple(found.get(number, 0) for number in range(rank))


Indices: TypeAlias = tuple[Index, ...]
ZERO = Index(0, ())


def as_index(value: Index | Size) -> Index:
    return value if isinstance(value, Index) else Index(value, ())


def of_term(term: Term) -> Index:
    return ZERO if term.extent == 1 else Index(0, ((term, 1),))


def axes(shape: Sequence[Size]) -> Indices:
    return tuple(of_term(Axis(number, size)) for number, size in enumerate(shape))


def strided(indices: Sequence[Index], strides: Sequence[Size]) -> Index:
    return combine(zip(indices, strides, strict=True))


def flatten(indices: Sequence[Index], shape: Sequence[Size]) -> Index:
    return strided(indices, contiguous_strides(shape))


def unflatten(position: Index, shape: Sequence[Size], strides: Sequence[Size] = ()) -> Indices:
    """The coordinates of a position, under dense strides that are by default contiguous."""
    pairs = zip(shape, strides or contiguous_strides(shape), strict=True)
    return tuple(ZERO if size == 1 else position // stride % size for size, stride in pairs)


def combine(parts: Iterable[tuple[Index, Size]], offset: Size = 0) -> Index:
    """`offset + Σ factor · index`."""
    strides: dict[Term, Size] = {}
    for index, factor in parts:
        offset = offset + index.offset * factor
        for term, stride in index.terms:
            strides[term] = strides.get(term, 0) + stride * factor
    for term, stride in strides.items():
        if isinstance(term, Mod) and stride != 0 and (found := _rejoin(term, stride, strides)):
            partner, joined = found
            rest = [(of_term(t), s) for t, s in strides.items() if t not in (term, partner)]
            return combine([*rest, (joined, stride)], offset)
    return _index(offset, strides.items())


def _index(offset: Size, terms: Iterable[tuple[Term, Size]]) -> Index:
    return Index(offset, tuple(sorted((t for t in terms if t[1] != 0), key=lambda t: t[0].key)))


def _rejoin(low: Mod, stride: Size, strides: dict[Term, Size]) -> tuple[Term, Index] | None:
    """The term that holds the digits above `low`, and the index that the two make together."""
    above = low.index // low.size
    for term, other in strides.items():
        if term is not low and other == stride * low.size:
            if of_term(term) is above:
                return term, low.index
            if isinstance(term, Mod) and of_term(term) is above % term.size:
                return term, low.index % (low.size * term.size)
    return None


def _split(index: Index, size: Size) -> tuple[Index, Index]:
    """`whole` and `rest` with `index = size · whole + rest`."""
    quotients = [(term, stride, exact_quotient(stride, size)) for term, stride in index.terms]
    offset = exact_quotient(index.offset, size)
    if offset is None:
        both_fixed = isinstance(index.offset, int) and isinstance(size, int)
        offset = index.offset // size if both_fixed else 0
    whole = _index(offset, ((term, q) for term, _, q in quotients if q is not None))
    rest = _index(index.offset - offset * size, ((t, s) for t, s, q in quotients if q is None))
    return whole, rest


@lru_cache(maxsize=4096)
def _divide(index: Index, size: Size) -> tuple[Index, Index]:
    """The quotient and remainder."""
    if size in (0, 1):
        return index, ZERO
    whole, rest = _split(index, size)
    if rest.lies_in(size):
        return whole, rest
    if whole is not ZERO and at_most(0, rest.bounds[0]):
        quotient, remainder = _divide(rest, size)
        return whole + quotient, remainder
    # With index = unit · high + low and low below the unit, only `high` is divided.
    for _, unit in index.terms:
        if unit != 1 and example(unit) > 0 and (count := exact_quotient(size, unit)) is not None:
            high, low = _split(index, unit)
            if low.lies_in(unit):
                quotient, remainder = _divide(high, count)
                return quotient, combine([(remainder, unit), (low, 1)])
    if index.offset == 0 and len(index.terms) == 1 and index.terms[0][1] == 1:
        term = index.terms[0][0]
        if isinstance(term, Div):
            return term.index // (term.size * size), of_term(Mod(index, size))
        if isinstance(term, Mod) and (count := exact_quotient(term.size, size)) is not None:
            return term.index // size % count, term.index % size
    return of_term(Div(index, size)), of_term(Mod(index, size))
