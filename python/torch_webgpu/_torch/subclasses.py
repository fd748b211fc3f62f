"""Tensor subclasses. AOTAutograd takes one apart, and passes its inner tensors as inputs."""

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SubclassGetAttrAOTInput
from torch.fx import Node


def owner_of(placeholder: Node) -> tuple[int, str] | None:
    """The position of Dynamo's argument that holds this ATen input, and its attribute there."""
    origin = placeholder.meta.get("desc")
    if isinstance(origin, SubclassGetAttrAOTInput) and isinstance(origin.base, PlainAOTInput):
        return origin.base.idx, origin.attr
    return None


def as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """It runs none of the subclass's code."""
    return torch._C.TensorBase.as_subclass(tensor, torch.Tensor)
