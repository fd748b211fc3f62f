"""Complex tensors as pairs of real ones. The passes and the kernels never see one.

The two parts are separate nodes of the High IR, so they fuse like any others. Only in the buffers
of arguments and results are they interleaved, as eager stores them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from . import high_ir, index, scalar
from .high_ir import Source, Tensor
from .host import HostValue
from .index import Index, Indices
from .scalar import Operand, Read, Scalar
from .sizes import Shape, Size

#: The places of the two parts in a pair.
REAL, IMAG = index.as_index(0), index.as_index(1)


@dataclass(frozen=True, eq=False)
class ComplexScalar:
    """One element. Its operators are the textbook's, and a product with a real scales each part."""

    real: Scalar
    imag: Scalar

    def __add__(self, other: ComplexScalar | Operand) -> ComplexScalar:
        if isinstance(other, ComplexScalar):
            return ComplexScalar(self.real + other.real, self.imag + other.imag)
        return ComplexScalar(self.real + other, self.imag)

    def __sub__(self, other: ComplexScalar) -> ComplexScalar:
        return ComplexScalar(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: ComplexScalar | Operand) -> ComplexScalar:
        if not isinstance(other, ComplexScalar):
            return ComplexScalar(self.real * other, self.imag * other)
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return ComplexScalar(a * c - b * d, a * d + b * c)

    def __neg__(self) -> ComplexScalar:
        return ComplexScalar(-self.real, -self.imag)

    def conj(self) -> ComplexScalar:
        return ComplexScalar(self.real, -self.imag)

    def times_i(self) -> ComplexScalar:
        return ComplexScalar(-self.imag, self.real)

    def over_i(self) -> ComplexScalar:
        return ComplexScalar(self.imag, -self.real)

    def is_zero(self) -> Scalar:
        return self.real.eq(0) & self.imag.eq(0)

    def part(self, which: Index) -> Scalar:
        """The real part where `which` is 0, and the imaginary one where it is 1."""
        if not which.terms:
            return self.real if which is REAL else self.imag
        real, imag = self.real, self.imag
        # Parts that lie a fixed step apart in one tensor take one load.
        if isinstance(real, Read) and isinstance(imag, Read) and real.tensor is imag.tensor:
            steps = [b - a for a, b in zip(real.indices, imag.indices, strict=True)]
            if not any(step.terms for step in steps):
                places = zip(real.indices, steps, strict=True)
                return real.tensor[[at + which * step.offset for at, step in places]]
        return scalar.where(scalar.position(which).eq(0), real, imag)


def where(condition: Scalar, yes: ComplexScalar, no: ComplexScalar) -> ComplexScalar:
    return ComplexScalar(
        scalar.where(condition, yes.real, no.real), scalar.where(condition, yes.imag, no.imag)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Complex(Tensor):
    real: Tensor
    imag: Tensor

    def at(self, indices: Sequence[Index]) -> ComplexScalar:
        return ComplexScalar(self.real[indices], self.imag[indices])

    def __getitem__(self, indices: Sequence[Index]) -> Scalar:
        raise TypeError("an element of a complex tensor is no scalar; use at()")

    def interleaved(self) -> Tensor:
        """As `torch.view_as_real`."""
        shape = (*self.shape, 2)
        return high_ir.compute(shape, self.real.dtype, lambda at: self.at(at[:-1]).part(at[-1]))


def of_parts(real: Tensor, imag: Tensor) -> Complex:
    return Complex(real.shape, real.dtype.to_complex(), real, imag)


def compute(
    shape: Sequence[Size], dtype: torch.dtype, element: Callable[[Indices], ComplexScalar]
) -> Complex:
    """As `high_ir.compute`."""
    value = element(index.axes(shape))
    real = high_ir.compute(shape, dtype.to_real(), lambda _: value.real)
    return of_parts(real, high_ir.compute(shape, dtype.to_real(), lambda _: value.imag))


def of_pairs(pairs: Tensor) -> Complex:
    """As `torch.view_as_complex`."""
    return compute(
        pairs.shape[:-1],
        pairs.dtype.to_complex(),
        lambda at: ComplexScalar(pairs[(*at, REAL)], pairs[(*at, IMAG)]),
    )


def zeros(shape: Sequence[Size], dtype: torch.dtype) -> Tensor:
    """Of any dtype."""
    part = high_ir.compute(shape, dtype.to_real(), lambda _: 0)
    return of_parts(part, part) if dtype.is_complex else part


def number_at(position: int) -> Complex:
    """An argument that stands for a Python number. The host narrows it, as it does a float."""

    def part(name: str) -> Scalar:
        value = HostValue(lambda call: getattr(call.arguments[position].item(), name), float)
        return scalar.as_scalar(value, torch.float64)

    return compute((), torch.complex128, lambda _: ComplexScalar(part("real"), part("imag")))


def pair_strides(strides: Shape) -> Shape:
    return (*(2 * stride for stride in strides), 1)


class Pairs(Source):
    """The buffer of a complex argument. Its last dimension holds the two parts."""

    @property
    def complex_layout(self) -> tuple[torch.dtype, Shape, Shape]:
        return self.dtype.to_complex(), self.shape[:-1], tuple(s // 2 for s in self.strides[:-1])


@dataclass(frozen=True, eq=False, repr=False)
class ComplexSource(Complex):
    pairs: Pairs
