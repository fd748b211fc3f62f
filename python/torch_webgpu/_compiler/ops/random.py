"""The draws that every random op is built from."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ..ir import host, index, scalar
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply
from .registry import Meta, aten, lowers
from .sorting import Sorted
from .unsupported import Unsupported


def random_bits(out: Meta) -> Callable[[Indices], Scalar]:
    """64 bits for each element of a fresh draw. They depend on its position, not on its thread."""
    key = scalar.Parameter(torch.int64, host.fresh_seed(out.on_device))
    return lambda at: apply(
        "random", key, scalar.position(index.flatten(at, out.shape)).to(torch.int64)
    )


def uniform(bits: Scalar, dtype: torch.dtype) -> Scalar:
    """The low bits as a float in [0, 1) that `dtype` holds exactly, so none rounds up to one."""
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    whole: Scalar = (
        bits & (2**digits - 1) if digits > 31 else bits.to(torch.int32) & (2**digits - 1)
    )
    return whole.to(scalar.widened(dtype)) * 2.0**-digits


@lowers(aten.rand.default, aten.rand_like.default)
def rand(out: Meta, *args: Any, **options: Any) -> Tensor:
    bits = random_bits(out)
    return out.of(lambda at: uniform(bits(at), out.dtype))


@lowers(aten.randn.default)
def randn(out: Meta, *args: Any, **options: Any) -> Tensor:
    """By the Box-Muller transform."""
    wide = scalar.widened(out.dtype)
    first, second = random_bits(out), random_bits(out)

    def element(at: Indices) -> Scalar:
        radius = apply("sqrt", -2 * apply("log", 1 - uniform(first(at), wide)))
        return radius * apply("cos", 2 * math.pi * uniform(second(at), wide))

    return out.of(element)


@lowers(aten.randint.default, aten.randint.low)
def randint(out: Meta, *args: Any, **options: Any) -> Tensor:
    *lows, high = (scalar.as_scalar(bound, torch.int64) for bound in args[:-1])
    low, bits = lows[0] if lows else scalar.as_scalar(0, torch.int64), random_bits(out)

    def element(at: Indices) -> Scalar:
        # A span of 2⁶³ or more wraps below zero. Then one step brings any 64 bits inside it.
        span, drawn = high - low, bits(at)
        is_inside = (drawn >= 0) | (drawn < span)
        huge = scalar.where(is_inside, drawn, drawn - span)
        return low + scalar.where(span < 0, huge, apply("rem", drawn & (2**63 - 1), span))

    return out.of(element)


@lowers(aten.randperm.default, aten.randperm.generator)
def randperm(out: Meta, length: Any, generator: Any = None, **options: Any) -> Tensor:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    order = Sorted(Meta(out.shape, torch.int64).of(random_bits(out)), 0)
    return out.of(lambda at: order.source((), at[0]))
