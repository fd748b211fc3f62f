"""`device="webgpu"`, built on PyTorch's PrivateUse1 device. Only `enable_device` registers it."""

import threading

import torch

from .._torch import dispatch as private
from .._torch.layout import DEVICE_TYPE
from .._torch.seeds import device_generator

_enabling = threading.Lock()


def enable_device() -> None:
    """Registers `device="webgpu"` and `torch.webgpu`. Calling it again does nothing.

    It makes webgpu the process's accelerator.
    """
    from .. import _integrations
    from . import cuda_compatibility, module, registration

    with _enabling:
        owner = private.backend_name()
        if owner is not None and getattr(torch, owner, None) is module:
            return
        if owner is not None:
            raise RuntimeError(
                f"PyTorch has room for one extra device, and {owner!r} has taken it. Fix: do not "
                'import the package that registers it, or use backend="webgpu" with CPU tensors.'
            )
        private.register_backend(DEVICE_TYPE, module)
        registration.register_kernels()
        cuda_compatibility.install()
        device_generator.manual_seed(torch.initial_seed())
        _integrations.install()
