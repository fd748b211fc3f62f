"""Elementwise arithmetic, comparisons and conversions."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ...._torch import private
from ...ir import complex_ir, scalar
from ...ir.complex_ir import Complex, ComplexScalar
from ...ir.high_ir import Tensor
from ...ir.index import Indices
from ...ir.scalar import Scalar, apply, where
from ..common import at_least_1d, broadcast, operand, reshaped
from ..elementary import hypot
from ..float_bits import view_as_dtype
from ..pointwise import common_dtype, is_infinite
from ..registry import Meta, aten, prims
from .registry import lowers_complex

Formula = TypeVar("Formula", bound=Callable[..., ComplexScalar | Scalar])


def parts(value: Any) -> tuple[Any, Any]:
    """Of a tensor or a number, complex or not."""
    return (value.real, value.imag) if isinstance(value, Complex | complex) else (value, 0)


def complex_operand(value: Any, at: Indices, dtype: torch.dtype) -> ComplexScalar:
    return ComplexScalar(*(operand(part, at, dtype.to_real()) for part in parts(value)))


def result(out: Meta, element: Callable[[Indices], ComplexScalar]) -> Complex:
    return complex_ir.compute(out.shape, out.dtype, element)


def elementwise(*targets: Any, arity: int) -> Callable[[Formula], Formula]:
    """Registers a formula, whose first `arity` arguments come as complex elements."""

    def register(formula: Formula) -> Formula:
        @lowers_complex(*targets)
        def lower(out: Meta, *args: Any, **kwargs: Any) -> Tensor:
            dtype = out.dtype if out.dtype.is_complex else common_dtype(*args[:arity])

            def element(at: Indices) -> Any:
                operands = (complex_operand(each, at, dtype) for each in args[:arity])
                return formula(*operands, *args[arity:], **kwargs)

            return result(out, element) if out.dtype.is_complex else out.of(element)

        return formula

    return register


def scaled(z: ComplexScalar, factor: Any) -> ComplexScalar:
    return z if factor == 1 else z * complex_operand(factor, (), z.real.dtype)


def constant(value: complex, like: ComplexScalar) -> ComplexScalar:
    return complex_operand(value, (), like.real.dtype)


elementwise(aten.add, arity=2)(lambda x, y, alpha=1: x + scaled(y, alpha))
elementwise(aten.sub, arity=2)(lambda x, y, alpha=1: x - scaled(y, alpha))
elementwise(aten.mul, arity=2)(operator.mul)
elementwise(private.fma, arity=3)(lambda x, y, z: x * y + z)
elementwise(aten.neg, aten._neg_view, arity=1)(operator.neg)
elementwise(aten.abs, arity=1)(lambda z: hypot(z.real, z.imag))
elementwise(aten.angle, arity=1)(lambda z: apply("atan2", z.imag, z.real))
elementwise(aten.isnan, arity=1)(lambda z: z.real.is_nan() | z.imag.is_nan())
elementwise(aten.isinf, arity=1)(lambda z: is_infinite(z.real) | is_infinite(z.imag))
elementwise(aten.logical_not, arity=1)(ComplexScalar.is_zero)
elementwise(aten.logical_and, arity=2)(lambda x, y: ~(x.is_zero() | y.is_zero()))
elementwise(aten.logical_or, arity=2)(lambda x, y: ~(x.is_zero() & y.is_zero()))
elementwise(aten.logical_xor, arity=2)(lambda x, y: x.is_zero() ^ y.is_zero())


@lowers_complex(aten._conj, aten._conj_physical, aten.conj_physical)
def conjugate(out: Meta, x: Any) -> Tensor:
    """Autograd asks this of Python numbers too, which must stay constants that can be narrowed."""
    if isinstance(x, complex):
        return convert(out, x.conjugate())
    return result(out, lambda at: x.at(at).conj())


@elementwise(aten.eq, arity=2)
def equal(x: ComplexScalar, y: ComplexScalar) -> Scalar:
    return x.real.eq(y.real) & x.imag.eq(y.imag)


elementwise(aten.ne, arity=2)(lambda x, y: ~equal(x, y))


def longer_part(z: ComplexScalar) -> Scalar:
    return apply("max", abs(z.real), abs(z.imag))


def is_near_overflow(z: ComplexScalar) -> Scalar:
    return longer_part(z) > torch.finfo(z.real.dtype).max / 16


def either(condition: Scalar, yes: float, no: float, like: ComplexScalar) -> Scalar:
    return where(condition, scalar.as_scalar(yes, like.real.dtype), no)


@elementwise(aten.div, aten.true_divide, arity=2)
def divide(x: ComplexScalar, y: ComplexScalar, rounding_mode: str | None = None) -> ComplexScalar:
    """Smith's method, which never squares a part of the divisor."""
    if rounding_mode is not None:
        raise RuntimeError(
            f"div with rounding_mode={rounding_mode!r} is not implemented for complex numbers. "
            "Fix: round the real and imaginary parts of the quotient."
        )
    shrink = either(is_near_overflow(x) | is_near_overflow(y), 0.5, 1, y)
    # Turning both by a right angle makes the divisor's real part the longer.
    is_flat = abs(y.real) >= abs(y.imag)
    top, bottom = (complex_ir.where(is_flat, z, z.over_i()) * shrink for z in (x, y))
    ratio = where(y.is_zero(), 0, bottom.imag / bottom.real)
    size = where(y.is_zero(), 0, bottom.real + bottom.imag * ratio)
    by_zero = complex_ir.where(y.is_zero(), x, top + top.over_i() * ratio)
    return ComplexScalar(by_zero.real / size, by_zero.imag / size)


@elementwise(aten.reciprocal, arity=1)
def reciprocal(z: ComplexScalar) -> ComplexScalar:
    return divide(constant(1, z), z)


@elementwise(aten.sgn, arity=1)
def sign(z: ComplexScalar) -> ComplexScalar:
    z = z * either(is_near_overflow(z), 0.5, 1, z)
    size = where(z.is_zero(), 1, hypot(z.real, z.imag))
    return ComplexScalar(z.real / size, z.imag / size)


@lowers_complex(aten.where.self)
def select(out: Meta, condition: Tensor, yes: Any, no: Any) -> Tensor:
    def element(at: Indices) -> ComplexScalar:
        sides = (complex_operand(side, at, out.dtype) for side in (yes, no))
        return complex_ir.where(broadcast(condition, at).to(torch.bool), *sides)

    return result(out, element)


@lowers_complex(aten.complex.default)
def of_parts(out: Meta, real: Tensor, imag: Tensor) -> Tensor:
    return result(out, lambda at: ComplexScalar(broadcast(real, at), broadcast(imag, at)))


@lowers_complex(aten.polar.default)
def polar(out: Meta, size: Tensor, angle: Tensor) -> Tensor:
    return result(out, lambda at: direction(broadcast(angle, at)) * broadcast(size, at))


def direction(angle: Scalar) -> ComplexScalar:
    return ComplexScalar(apply("cos", angle), apply("sin", angle))


@lowers_complex(aten._to_copy, prims.convert_element_type)
def convert(out: Meta, x: Any, *args: Any, **options: Any) -> Tensor:
    """A real dtype drops the imaginary part, but for bool."""
    if out.dtype.is_complex:
        return result(out, functools.partial(complex_operand, x, dtype=out.dtype))
    if out.dtype == torch.bool:
        return out.of(lambda at: ~complex_operand(x, at, common_dtype(x)).is_zero())
    return out.of(lambda at: operand(parts(x)[0], at, out.dtype))


@lowers_complex(aten.copy.default)
def copy(out: Meta, target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return convert(out, source)


lowers_complex(aten.view_as_real.default)(lambda out, x: x.interleaved())
lowers_complex(aten.view_as_complex.default)(lambda out, x: complex_ir.of_pairs(x))


@lowers_complex(aten.view.dtype)
def view_as(out: Meta, x: Tensor, dtype: torch.dtype) -> Tensor:
    def doubled(shape: Any) -> Any:
        return (*shape[:-1], 2 * shape[-1]) if shape else (2,)

    reals = (
        reshaped(x.interleaved(), doubled(x.shape)) if isinstance(x, Complex) else at_least_1d(x)
    )
    part = Meta(doubled(out.shape) if dtype.is_complex else out.shape or (1,), dtype.to_real())
    if part.dtype != reals.dtype:
        reals = view_as_dtype(part, reals, part.dtype)
    if dtype.is_complex:
        return complex_ir.of_pairs(reshaped(reals, (*out.shape, 2)))
    return reshaped(reals, out.shape)
