"""Teaches other libraries the device, one file a library. None of them is imported from here."""

import threading

import torch.distributed

from .. import _device
from . import (
    accelerate,
    bitsandbytes,
    diffusers,
    flex_attention,
    gguf,
    kernels,
    lightning,
    multiprocessing,
    safetensors,
    sentence_transformers,
    torchao,
    torchvision,
    transformers,
)
from .importing import when_imported
from .patching import PATCHES

__all__ = [
    "accelerate",
    "bitsandbytes",
    "diffusers",
    "enable_device",
    "flex_attention",
    "gguf",
    "kernels",
    "lightning",
    "sentence_transformers",
    "torchao",
    "transformers",
]

_enabling = threading.Lock()


def enable_device() -> None:
    """Registers `device="webgpu"` and `torch.webgpu`. Calling it again does nothing.

    It makes webgpu the process's accelerator.
    """
    with _enabling:
        if _device.register():
            _teach_libraries()


def _teach_libraries() -> None:
    """Patches the libraries that are imported, and each of the others when it is."""
    multiprocessing.register_reducer()
    when_imported("safetensors", safetensors.teach)
    when_imported("torchvision", torchvision.teach)
    if torch.distributed.is_available() and torch.distributed.is_gloo_available():
        from . import distributed

        distributed.register_backend()
    for patch in PATCHES:
        when_imported(patch.module, patch.apply)
