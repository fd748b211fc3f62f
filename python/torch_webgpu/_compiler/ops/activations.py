"""The smooth activations and their gradients. A result of 16 bits takes a cheaper form of each.

They are often a product's epilogue, where the exact forms would take as long as the product.
"""

import math

from ..ir.scalar import Scalar, apply
from .pointwise import elementwise
from .registry import aten

#: GELU's approximation takes the tanh of `x * (_LINEAR + _CUBIC * x * x)`.
_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
#: Of the normal density.
_PEAK = 1 / math.sqrt(2 * math.pi)


@elementwise(aten.sigmoid, arity=1, may_be_rough=True)
def _sigmoid(x: Scalar, *, is_rough: bool) -> Scalar:
    return apply("rough_sigmoid", x) if is_rough else 1 / (1 + apply("exp", -x))


@elementwise(aten.silu, arity=1, may_be_rough=True)
def _silu(x: Scalar, *, is_rough: bool) -> Scalar:
    return x * apply("rough_sigmoid", x) if is_rough else x / (1 + apply("exp", -x))


@elementwise(aten.silu_backward, arity=2, may_be_rough=True)
def _silu_backward(grad: Scalar, x: Scalar, *, is_rough: bool) -> Scalar:
    gate = _sigmoid(x, is_rough=is_rough)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_gate(x: Scalar, approximate: str, *, is_rough: bool) -> Scalar:
    if approximate == "none" and is_rough:
        return apply("rough_normal_cdf", x)
    if approximate == "none":
        return 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))
    if is_rough:
        return apply("rough_sigmoid", x * (2 * _LINEAR + 2 * _CUBIC * (x * x)))
    return 0.5 * (1 + apply("tanh", _LINEAR * (x + 0.044715 * (x * x * x))))


@elementwise(aten.gelu, arity=1, may_be_rough=True)
def _gelu(x: Scalar, approximate: str = "none", *, is_rough: bool) -> Scalar:
    return x * _gelu_gate(x, approximate, is_rough=is_rough)


@elementwise(aten.gelu_backward, arity=2, may_be_rough=True)
def _gelu_backward(grad: Scalar, x: Scalar, approximate: str = "none", *, is_rough: bool) -> Scalar:
    gate = _gelu_gate(x, approximate, is_rough=is_rough)
    if approximate == "none":
        slope = apply("rough_exp" if is_rough else "exp", -0.5 * (x * x)) * _PEAK
    else:
        slope = gate * (1 - gate) * (2 * _LINEAR + 6 * _CUBIC * (x * x))
    return grad * (gate + x * slope)
