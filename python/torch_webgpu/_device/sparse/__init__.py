"""Sparse tensors. Each is a few dense ones, so its ops are made of the device's dense ops."""

import functools
from typing import Any

from ..._torch.dispatch import aten_ops, runs_on_any_device
from ..._torch.private import OpOverload
from ..._torch.sparse import COMPRESSED_KEY, SPARSE_KEY, sparse_cpu_kernel
from ..calls import Call
from ..fallback import refuse
from ..library import KERNELS
from . import arithmetic, compressed, products, structure

__all__ = ["arithmetic", "compressed", "products", "refusing", "structure"]


def refusing(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return refuse(Call(op, args, kwargs))


# Of the other ops that the CPU has for a layout, some would reach a kernel for dense tensors.
for _op in aten_ops():
    for _key in (SPARSE_KEY, COMPRESSED_KEY):
        if sparse_cpu_kernel(_op, _key) and not runs_on_any_device(_op):
            KERNELS.setdefault((_op, _key), functools.partial(refusing, _op))
