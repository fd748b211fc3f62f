"""Elementwise ops, with broadcasting and type promotion."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ..._torch import private
from ..ir import scalar
from ..ir.enums import Op
from ..ir.high_ir import Tensor
from ..ir.host import HostValue
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, where
from .common import broadcast, operand
from .registry import Meta, aten, lowers, prims

Formula = Callable[..., Scalar]


def elementwise(
    *targets: Any, arity: int, may_be_rough: bool = False
) -> Callable[[Formula], Formula]:
    """Registers a formula. Its first `arity` arguments come as elements in the result's dtype.

    If it `may_be_rough`, it also takes `is_rough`, which says whether the result has only 16 bits.
    """

    def register(formula: Formula) -> Formula:
        @lowers(*targets)
        def lower(out: Meta, *args: Any, **kwargs: Any) -> Tensor:
            if may_be_rough:
                kwargs["is_rough"] = out.dtype in scalar.PRECISIONS

            def element(at: Indices) -> Scalar:
                operands = (a if a is None else operand(a, at, out.dtype) for a in args[:arity])
                return formula(*operands, *args[arity:], **kwargs)

            return out.of(element)

        return formula

    return register


def predicate(*targets: Any) -> Callable[[Formula], Formula]:
    """Registers a formula whose arguments all come as elements in their common dtype."""

    def register(formula: Formula) -> Formula:
        @lowers(*targets)
        def lower(out: Meta, *args: Any) -> Tensor:
            dtype = common_dtype(*args)
            return out.of(lambda at: formula(*(operand(a, at, dtype).to(dtype) for a in args)))

        return formula

    return register


def common_dtype(left: Any, right: Any = False) -> torch.dtype:
    def stand_in(value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.empty([1] * min(value.rank, 1), dtype=value.dtype, device="meta")
        if isinstance(value, HostValue):
            return value.kind()
        return value if isinstance(value, int | float | complex) else 0

    return torch.result_type(stand_in(left), stand_in(right))


_ONE_TO_ONE: dict[Op, tuple[int, list[Any]]] = {
    "mul": (2, [aten.mul]),
    "rem": (2, [aten.fmod]),
    "min": (2, [aten.minimum, aten.min.other]),
    "max": (2, [aten.maximum, aten.max.other]),
    "and": (2, [aten.bitwise_and]),
    "or": (2, [aten.bitwise_or]),
    "xor": (2, [aten.bitwise_xor]),
    "shl": (2, [aten.bitwise_left_shift, aten.__lshift__]),
    "shr": (2, [aten.bitwise_right_shift, aten.__rshift__]),
    "atan2": (2, [aten.atan2]),
    "not": (1, [aten.bitwise_not]),
    "neg": (1, [aten.neg, aten._neg_view]),
    "abs": (1, [aten.abs]),
    "sqrt": (1, [aten.sqrt]),
    "rsqrt": (1, [aten.rsqrt]),
    "exp": (1, [aten.exp]),
    "expm1": (1, [aten.expm1]),
    "log": (1, [aten.log]),
    "log1p": (1, [aten.log1p]),
    "sin": (1, [aten.sin]),
    "cos": (1, [aten.cos]),
    "tanh": (1, [aten.tanh]),
    "erf": (1, [aten.erf]),
    "erfc": (1, [aten.erfc]),
}
for _op, (_arity, _targets) in _ONE_TO_ONE.items():
    elementwise(*_targets, arity=_arity)(functools.partial(apply, _op))


def _rounded(op: Op, x: Scalar) -> Scalar:
    return apply(op, x) if x.dtype.is_floating_point else x


for _op in ("floor", "ceil", "trunc", "round"):
    elementwise(getattr(aten, _op).default, arity=1)(functools.partial(_rounded, _op))

predicate(aten.eq)(Scalar.eq)
predicate(aten.ne)(lambda x, y: ~x.eq(y))
predicate(aten.lt)(operator.lt)
predicate(aten.le)(operator.le)
predicate(aten.gt)(operator.gt)
predicate(aten.ge)(operator.ge)
predicate(aten.isnan)(Scalar.is_nan)
elementwise(aten.logical_and, arity=2)(operator.and_)
elementwise(aten.logical_or, arity=2)(operator.or_)
elementwise(aten.logical_xor, arity=2)(operator.xor)
elementwise(aten.logical_not, arity=1)(operator.invert)


def scaled(x: Scalar, factor: Any) -> Scalar:
    return x if factor == 1 else x * factor


def _times_alpha(x: Scalar, alpha: Any) -> Scalar:
    # Tracing does not check this where sizes are dynamic.
    kind = alpha.kind if isinstance(alpha, HostValue) else type(alpha)
    if kind is float and not x.dtype.is_floating_point:
        raise RuntimeError("alpha is a float, but the tensors are integers. Fix: convert them.")
    return scaled(x, alpha)


@elementwise(aten.add, arity=2)
def add(x: Scalar, y: Scalar, alpha: Any = 1) -> Scalar:
    return x + _times_alpha(y, alpha)


@elementwise(private.fma, arity=3)
def multiply_add(x: Scalar, y: Scalar, z: Scalar) -> Scalar:
    """Dynamo writes `addcmul_`, `addcdiv_` and `lerp_` with this."""
    return x * y + z


@elementwise(aten.sub, arity=2)
def sub(x: Scalar, y: Scalar, alpha: Any = 1) -> Scalar:
    return x - _times_alpha(y, alpha)


@lowers(aten.div, aten.true_divide)
def div(out: Meta, left: Any, right: Any, rounding_mode: str | None = None) -> Tensor:
    # Eager rounds a half quotient before it truncates, unless the divisor is one number.
    is_rounded = isinstance(right, Tensor) and right.numel != 1

    def element(at: Indices) -> Scalar:
        x, y = (operand(side, at, out.dtype) for side in (left, right))
        if rounding_mode == "floor":
            return floor_divide(x, y)
        if rounding_mode is None:
            return x / y
        return _rounded("trunc", (x / y).to(out.dtype) if is_rounded else x / y)

    return out.of(element)


def _opposes(rest: Scalar, divisor: Scalar) -> Scalar:
    """Whether a truncated division rounded up."""
    return ~rest.eq(0) & ((rest < 0) ^ (divisor < 0))


@elementwise(aten.floor_divide, arity=2)
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    rest = apply("rem", x, y)
    if not x.dtype.is_floating_point:
        return x / y - _opposes(rest, y).to(x.dtype)
    # Dividing the exact multiple cannot round across a whole number, as x / y can.
    quotient = apply("round", (x - rest) / y) - _opposes(rest, y).to(x.dtype)
    return where(y.eq(0), x / y, quotient)


@elementwise(aten.remainder, arity=2)
def remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = apply("rem", x, y)
    return where(_opposes(rest, y), rest + y, rest)


@lowers(aten.pow)
def power(out: Meta, base: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, int) and exponent < 0 and not out.dtype.is_floating_point:
        raise RuntimeError(
            "Integers to negative integer powers are not allowed. Fix: convert the base to a float."
        )

    def element(at: Indices) -> Scalar:
        x = operand(base, at, out.dtype)
        if not isinstance(exponent, int | float):
            return apply("pow", x, operand(exponent, at, out.dtype))
        # The exponents for which eager, too, uses plain arithmetic.
        if exponent in (1, 2, 3):
            return functools.reduce(operator.mul, [x] * int(exponent))
        if exponent in (0.5, -0.5):
            return apply("sqrt" if exponent > 0 else "rsqrt", x)
        if exponent in (-1, -2) and x.dtype.is_floating_point:
            return 1 / (x if exponent == -1 else x * x)
        return apply("pow", x, exponent) if x.dtype != torch.bool else x | (exponent == 0)

    return out.of(element)


@elementwise(aten.reciprocal, arity=1)
def reciprocal(x: Scalar) -> Scalar:
    return 1 / x


@elementwise(aten.sign, aten.sgn, arity=1)
def sign(x: Scalar) -> Scalar:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _bound(value: Any, at: Indices, dtype: torch.dtype) -> Scalar:
    """A number beyond the range of an integer dtype bounds nothing, so it must not wrap."""
    if isinstance(value, Tensor) or dtype.is_floating_point or dtype in (torch.bool, torch.int64):
        return operand(value, at, dtype)
    info = torch.iinfo(dtype)
    if isinstance(value, int):
        return operand(max(min(value, info.max), info.min), at, dtype)
    return apply("max", apply("min", operand(value, at, torch.int64), info.max), info.min).to(dtype)


@lowers(aten.clamp_max)
def clamp_max(out: Meta, x: Tensor, max: Any) -> Tensor:
    return clamp(out, x, max=max)


@lowers(aten.clamp, aten.clamp_min)
def clamp(out: Meta, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    def element(at: Indices) -> Scalar:
        value = operand(x, at, out.dtype)
        value = value if min is None else apply("max", value, _bound(min, at, out.dtype))
        return value if max is None else apply("min", value, _bound(max, at, out.dtype))

    return out.of(element)


@lowers(aten.where.self)
def select(out: Meta, condition: Tensor, yes: Any, no: Any) -> Tensor:
    def element(at: Indices) -> Scalar:
        sides = (operand(side, at, out.dtype) for side in (yes, no))
        return where(broadcast(condition, at).to(torch.bool), *sides)

    return out.of(element)


@lowers(aten._to_copy, prims.convert_element_type)
def convert(out: Meta, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return out.of(x.__getitem__)


@lowers(aten.copy.default)
def copy(out: Meta, target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return out.of(lambda at: broadcast(source, at) if isinstance(source, Tensor) else source)


@elementwise(aten.relu, arity=1)
def relu(x: Scalar) -> Scalar:
    return apply("max", x, 0)


def is_infinite(x: Scalar) -> Scalar:
    return abs(x).eq(math.inf) if x.dtype.is_floating_point else scalar.FALSE


predicate(aten.isinf)(is_infinite)
