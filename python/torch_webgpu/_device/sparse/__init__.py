"""Sparse COO tensors. Each is two dense ones, so its ops are made of the device's dense ops."""

from typing import Any

from ..._torch.private import OpOverload
from ..calls import Call
from ..fallback import refuse
from . import arithmetic, products, structure

__all__ = ["arithmetic", "products", "refusing", "structure"]


def refusing(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return refuse(Call(op, args, kwargs))
