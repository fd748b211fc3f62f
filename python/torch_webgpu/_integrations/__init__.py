"""Teaches other libraries the device, one file a library. None of them is imported from here."""

import functools

import torch.distributed

from . import (
    accelerate,
    bitsandbytes,
    diffusers,
    kernels,
    lightning,
    sentence_transformers,
    transformers,
)
from .importing import when_imported
from .patching import PATCHES

__all__ = [
    "accelerate",
    "bitsandbytes",
    "diffusers",
    "install",
    "kernels",
    "lightning",
    "sentence_transformers",
    "transformers",
]


@functools.cache
def install() -> None:
    """Patches the libraries that are imported, and each of the others when it is."""
    if torch.distributed.is_available() and torch.distributed.is_gloo_available():
        from . import distributed

        distributed.register_backend()
    for patch in PATCHES:
        when_imported(patch.module, patch.apply)
