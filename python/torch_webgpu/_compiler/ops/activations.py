"""The smooth activations and their gradients. A result of 16 bits takes a cheaper form of each.

They are often a product's epilogue, where the exact forms would take as long as the product.
"""

import math
from collections.abc import Callable
from typing import Any

from ..ir import scalar
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply
from .common import operand
from .pointwise import Formula
from .registry import Meta, aten, lowers

#: GELU's approximation takes the tanh of `x * (_LINEAR + _CUBIC * x * x)`.
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
#: Of the normal density.
_PEAK = 1 / math.sqrt(2 * math.pi)


def _activation(op: Any) -> Callable[[Formula], Formula]:
    """Registers a formula of whether it may be rough, and of the op's elements and options."""

    def register(formula: Formula) -> Formula:
        @lowers(op)
        def lower(out: Meta, *args: Tensor, **options: Any) -> Tensor:
            def element(at: Indices) -> Scalar:
                operands = (operand(each, at, out.dtype) for each in args)
                return formula(out.dtype in scalar.PRECISIONS, *operands, **options)

            return out.of(element)

        return formula

    return register


@_activation(aten.sigmoid)
def _sigmoid(is_rough: bool, x: Scalar) -> Scalar:
    return apply("rough_sigmoid", x) if is_rough else 1 / (1 + apply("exp", -x))


@_activation(aten.silu)
def _silu(is_rough: bool, x: Scalar) -> Scalar:
    return x * apply("rough_sigmoid", x) if is_rough else x / (1 + apply("exp", -x))


@_activation(aten.silu_backward)
def _silu_backward(is_rough: bool, grad: Scalar, x: Scalar) -> Scalar:
    gate = _sigmoid(is_rough, x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_gate(is_rough: bool, x: Scalar, approximate: str) -> Scalar:
    if approximate == "none" and is_rough:
        return apply("rough_normal_cdf", x)
    if approximate == "none":
        return 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))
    if is_rough:
        return apply("rough_sigmoid", x * (2 * _LINEAR + 2 * _CUBIC * (x * x)))
    return 0.5 * (1 + apply("tanh", _LINEAR * (x + 0.044715 * (x * x * x))))


@_activation(aten.gelu)
def _gelu(is_rough: bool, x: Scalar, approximate: str = "none") -> Scalar:
    return x * _gelu_gate(is_rough, x, approximate)


@_activation(aten.gelu_backward)
def _gelu_backward(is_rough: bool, grad: Scalar, x: Scalar, approximate: str = "none") -> Scalar:
    gate = _gelu_gate(is_rough, x, approximate)
    if approximate == "none":
        slope = apply("rough_exp" if is_rough else "exp", -0.5 * (x * x)) * _PEAK
    else:
        slope = gate * (1 - gate) * (2 * _LINEAR + 6 * _CUBIC * (x * x))
    return grad * (gate + x * slope)
