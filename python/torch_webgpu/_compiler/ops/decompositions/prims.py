"""The primitives that PyTorch's own rules leave behind."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes


@decomposes(torch.ops.prims.scalar_tensor.default)
def scalar_tensor(value: Any, **options: Any) -> Any:
    return aten.scalar_tensor.default(value, **options)


@decomposes(aten.view_copy.default)
def view_copy(x: Tensor, shape: Sequence[int]) -> Tensor:
    """PyTorch's rule leaves a view, which not all strides allow. Its kernel takes any."""
    return x.reshape(shape).clone(memory_format=torch.contiguous_format)


@decomposes(torch.ops.prims.copy_strided.default)
def copy_strided(x: Tensor, strides: Sequence[int]) -> Any:
    return aten.copy.default(x.new_empty_strided(x.shape, strides), x)
