"""Dynamo's check of many tensors at once, which is far faster than asking each."""

from collections.abc import Callable, Sequence

import torch
from torch._C._dynamo.guards import TensorGuards


def alike(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Tests whether its arguments have these types, dtypes, devices, shapes and strides."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check
