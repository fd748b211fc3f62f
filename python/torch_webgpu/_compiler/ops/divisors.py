"""Greatest common divisors and least common multiples, by Euclid's algorithm.

A scalar program has no loops, so every element takes the steps of the worst case.
"""

import torch

from ..ir import high_ir, index
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, where
from .common import chosen, operand
from .registry import Meta, aten, lowers

#: The pair is stored after this many steps, so that one short shader runs many times. A driver
#: takes minutes to compile all the divisions of int64 in one.
_STEPS_A_KERNEL = 4


def _most_steps(dtype: torch.dtype) -> int:
    """Neighbouring Fibonacci numbers take longest."""
    steps, small, large = 1, 1, 1
    while large <= torch.iinfo(dtype).max:
        steps, small, large = steps + 1, large, small + large
    return steps


def _nonzero(divisor: Scalar) -> Scalar:
    return where(divisor.eq(0), 1, divisor)


def _advanced(pair: Tensor) -> Tensor:
    """The first dimension holds the divisor and the dividend."""

    def element(at: Indices) -> Scalar:
        divisor, dividend = (pair[(index.as_index(side), *at[1:])] for side in range(2))
        for _ in range(_STEPS_A_KERNEL):
            rest = apply("rem", dividend, _nonzero(divisor))
            divisor, dividend = rest, where(divisor.eq(0), dividend, divisor)
        return chosen(at[0], [divisor, dividend])

    return high_ir.compute(pair.shape, pair.dtype, element)


@lowers(aten.gcd.default)
def gcd(out: Meta, x: Tensor, y: Tensor) -> Tensor:
    def magnitude(at: Indices) -> Scalar:
        return abs(chosen(at[0], [operand(side, at[1:], out.dtype) for side in (x, y)]))

    pair = high_ir.compute((2, *out.shape), out.dtype, magnitude)
    for _ in range(0, _most_steps(out.dtype), _STEPS_A_KERNEL):
        pair = _advanced(pair)
    return out.of(lambda at: pair[(index.as_index(1), *at)])


@lowers(aten.lcm.default)
def lcm(out: Meta, x: Tensor, y: Tensor) -> Tensor:
    common = gcd(out, x, y)
    return out.of(
        lambda at: abs(operand(x, at, out.dtype) / _nonzero(common[at]) * operand(y, at, out.dtype))
    )
