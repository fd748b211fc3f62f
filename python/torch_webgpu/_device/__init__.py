"""`device="webgpu"`, built on PyTorch's PrivateUse1 device. Only `enable_device` registers it."""

import torch

from .._torch import dispatch
from .._torch.layout import DEVICE_TYPE
from .._torch.seeds import device_generator


def register() -> bool:
    """Says whether it did so now, and not in an earlier call."""
    from . import backward, cuda_compatibility, module, registration

    owner = dispatch.backend_name()
    if owner is not None and getattr(torch, owner, None) is module:
        return False
    if owner is not None:
        raise RuntimeError(
            f"PyTorch has room for one extra device, and {owner!r} has taken it. Fix: do not "
            'import the package that registers it, or use backend="webgpu" with CPU tensors.'
        )
    dispatch.register_backend(DEVICE_TYPE, module, backward.Guard())
    registration.register_kernels()
    cuda_compatibility.install()
    device_generator.manual_seed(torch.initial_seed())
    return True
