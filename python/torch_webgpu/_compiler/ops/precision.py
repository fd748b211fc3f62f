"""Whether `torch.set_float32_matmul_precision` lets a product round its float32 operands.

As on CUDA, "medium" means the same as "high".
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch

from ..._torch.dispatch import fp32_matmul_precision
from ..ir.enums import Precision

#: The setting covers these. A factorization that is built from them stays exact.
_PRODUCTS = """
    _addmm_activation addbmm addbmm_ addmm addmm_ baddbmm baddbmm_ bmm convolution
    convolution_backward mm
"""
_PACKETS = {getattr(torch.ops.aten, name) for name in _PRODUCTS.split()}

_is_exact: ContextVar[bool] = ContextVar("exact products", default=False)


def is_lowered() -> bool:
    """Dynamo guards each graph on this. Unlike the older getters, it never raises."""
    return fp32_matmul_precision() == "tf32"


def is_product(op: Any) -> bool:
    return getattr(op, "overloadpacket", None) in _PACKETS


def of_products() -> Precision:
    return "tf32" if is_lowered() and not _is_exact.get() else "exact"


@contextlib.contextmanager
def exact_unless(may_round: bool) -> Iterator[None]:
    token = _is_exact.set(_is_exact.get() or not may_round)
    try:
        yield
    finally:
        _is_exact.reset(token)
