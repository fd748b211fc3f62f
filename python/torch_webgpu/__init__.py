"""Runs PyTorch models on any GPU through WebGPU: `torch.compile(model, backend="webgpu")`."""

import importlib
from typing import TYPE_CHECKING

from ._export.loading import load
from ._runtime.device import adapters, stats

if TYPE_CHECKING:
    from . import compiler
    from ._explanation import explain
    from ._export.api import export
    from ._generation import generate
    from ._integrations import enable_device
    from ._runtime.weights import invalidate
    from .compiler.webgpu_compiler import webgpu_backend
else:
    # These import Dynamo, which takes seconds that `load` has no need to spend.
    _HOMES = {
        "enable_device": "._integrations",
        "explain": "._explanation",
        "export": "._export.api",
        "generate": "._generation",
        "invalidate": "._runtime.weights",
        "webgpu_backend": ".compiler.webgpu_compiler",
    }

    def __getattr__(name: str) -> object:
        if name != "compiler" and name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        importlib.import_module(_HOMES["webgpu_backend"], __name__)
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "adapters",
    "compiler",
    "enable_device",
    "explain",
    "export",
    "generate",
    "invalidate",
    "load",
    "stats",
    "webgpu_backend",
]
