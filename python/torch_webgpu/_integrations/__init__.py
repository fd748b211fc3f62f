"""Teaches other libraries the device, one file a library. None of them is imported from here."""

import functools

from . import kernels
from .importing import when_imported
from .patching import PATCHES

__all__ = ["install", "kernels"]


@functools.cache
def install() -> None:
    """Patches the libraries that are imported, and each of the others when it is."""
    for patch in PATCHES:
        when_imported(patch.module, patch.apply)
