"""Sizes: plain ints, or polynomials of symbols in a canonical form.

Index simplification asks thousands of small questions about them (is this a multiple of that, is
it smaller), which SymPy answers too slowly. An answer of "no" here means "not known".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Symbol:
    """An integer that comes with each call."""

    name: str
    low: int | None
    example: int

    def __str__(self) -> str:
        return self.name

    def evaluate(self, values: Mapping[str, int] | None) -> int:
        return self.example if values is None else values[self.name]


@dataclass(frozen=True)
class Function:
    """A size that is no polynomial of its two arguments."""

    name: Literal["div", "min", "max"]
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.name}({self.left}, {self.right})"

    @cached_property
    def low(self) -> int | None:
        left, right = lower_bound(self.left), lower_bound(self.right)
        if self.name == "max":
            return max((low for low in (left, right) if low is not None), default=None)
        if left is None or right is None:
            return None
        if self.name == "min":
            return min(left, right)
        if isinstance(self.right, int) and right > 0:
            return left // right
        return 0 if left >= 0 and right >= 0 else None

    def evaluate(self, values: Mapping[str, int] | None) -> int:
        left, right = evaluate(self.left, values), evaluate(self.right, values)
        if self.name == "div":
            return left // right if right else 0
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right) if self.name == "min" else max(left, right)
        # An export passes symbols for the values, to get a formula back.
        return minimum(left, right) if self.name == "min" else maximum(left, right)


Monomial: TypeAlias = tuple[Symbol | Function, ...]


@dataclass(frozen=True)
class Polynomial:
    """A dynamic size: monomials with their coefficients, highest first. Never a constant."""

    terms: tuple[tuple[Monomial, int], ...]

    def __str__(self) -> str:
        products = (
            "*".join(map(str, factors if scale == 1 and factors else (scale, *factors)))
            for factors, scale in self.terms
        )
        return " + ".join(products)

    __repr__ = __str__

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return _collect(
            (tuple(sorted(mine + theirs, key=str)), scale * factor)
            for mine, scale in self.terms
            for theirs, factor in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        quotient = exact_quotient(self, other)
        return of(Function("div", self, other)) if quotient is None else quotient

    def __rfloordiv__(self, other: int) -> Size:
        return of(Function("div", other, self)) if other else 0

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self


Size: TypeAlias = int | Polynomial
Shape: TypeAlias = tuple[Size, ...]


def of(factor: Symbol | Function) -> Polynomial:
    return Polynomial((((factor,), 1),))


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for factors, scale in terms:
        sums[factors] = sums.get(factors, 0) + scale
    kept = [(factors, scale) for factors, scale in sums.items() if scale]
    if not any(factors for factors, _ in kept):
        return sums.get((), 0)
    kept.sort(key=lambda term: (-len(term[0]), [str(factor) for factor in term[0]]))
    return Polynomial(tuple(kept))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def exact_quotient(top: Size, bottom: Size) -> Size | None:
    """`top / bottom` if that is whole for all values of the symbols."""
    if bottom == 0:
        return None
    if isinstance(top, int) and isinstance(bottom, int):
        return None if top % bottom else top // bottom
    divisor, divisor_scale = terms_of(bottom)[0]
    quotient: Size = 0
    while top != 0:
        factors, scale = terms_of(top)[0]
        rest = list(factors)
        for factor in divisor:
            if factor not in rest:
                return None
            rest.remove(factor)
        if scale % divisor_scale:
            return None
        step = _collect([(tuple(rest), scale // divisor_scale)])
        quotient, top = quotient + step, top - step * bottom
    return quotient


def lower_bound(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    # With each factor written as its bound plus something not negative, no term may subtract.
    shifted: Size = 0
    for factors, scale in size.terms:
        term: Size = scale
        for factor in factors:
            if factor.low is None:
                return None
            term = term * (of(factor) + factor.low)
        shifted = shifted + term
    if any(scale < 0 for factors, scale in terms_of(shifted) if factors):
        return None
    return dict(terms_of(shifted)).get((), 0)


def at_most(size: Size, limit: Size) -> bool:
    low = lower_bound(limit - size)
    return low is not None and low >= 0


def minimum(left: Size, right: Size) -> Size:
    if at_most(left, right) or at_most(right, left):
        return left if at_most(left, right) else right
    return of(Function("min", left, right))


def maximum(left: Size, right: Size) -> Size:
    if at_most(left, right) or at_most(right, left):
        return right if at_most(left, right) else left
    return of(Function("max", left, right))


def without_floors(size: Size) -> Size:
    """`size` with each factor `max(1, x)` replaced by `x`."""

    def bare(factor: Symbol | Function) -> Size:
        if (
            isinstance(factor, Function)
            and factor.name == "max"
            and 1 in (factor.left, factor.right)
        ):
            return factor.left * factor.right
        return of(factor)

    return sum(scale * product(map(bare, factors)) for factors, scale in terms_of(size))


def evaluate(size: Size, values: Mapping[str, int] | None) -> int:
    if isinstance(size, int):
        return size
    return sum(
        scale * math.prod(factor.evaluate(values) for factor in factors)
        for factors, scale in size.terms
    )


def example(size: Size) -> int:
    """Its value in the call that was traced. Only choices of speed may rest on this."""
    return evaluate(size, None)


def run_length(size: Size, most: int) -> int:
    """The length of the runs, at most `most`, into which to cut a dimension. Best is no rest."""
    if not isinstance(size, int):
        return min(most, 4)
    whole = (length for length in range(most, 3, -1) if size % length == 0)
    return max(size, 1) if size <= most else next(whole, min(most, 4))


def contiguous_strides(shape: Sequence[Size]) -> Shape:
    strides: list[Size] = []
    stride: Size = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size
    return tuple(reversed(strides))


def is_dense(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Whether the strides give each element its own place, and leave no gap."""
    left = [(stride, size) for size, stride in zip(shape, strides, strict=True) if size != 1]
    covered: Size = 1
    while left:
        found = next((pair for pair in left if pair[0] == covered), None)
        if found is None:
            return False
        left.remove(found)
        covered = covered * found[1]
    return True


def span(shape: Sequence[Size], strides: Sequence[Size]) -> Size:
    """The number of elements from a strided tensor's first to its last."""
    if 0 in shape:
        return 0
    total: Size = 1
    for size, stride in zip(shape, strides, strict=True):
        total = total + (size - 1) * stride
    return total


def without_gaps(shape: Sequence[Size], strides: Shape) -> Shape:
    return strides if is_dense(shape, strides) else compact_strides(shape, strides)


def compact_strides(shape: Sequence[Size], strides: Sequence[Size]) -> Shape:
    """Dense strides that order the dimensions as `strides` does."""
    order = sorted(range(len(shape)), key=lambda dim: (-example(strides[dim]), shape[dim] == 1))
    dense = contiguous_strides([shape[dim] for dim in order])
    return tuple(dense[order.index(dim)] for dim in range(len(shape)))
