"""Lets `torch.export` trace bitsandbytes' 4-bit layers, which keep their scales on the weight."""

import contextlib
import sys
from typing import Any
from unittest import mock

_RESTORE = "fix_4bit_weight_quant_state_from_module"


def with_traceable_layers() -> contextlib.AbstractContextManager[Any]:
    """A traced weight has lost them. The library would wrap it anew, which a fake one refuses."""
    layers = sys.modules.get("bitsandbytes.nn.modules")
    if not hasattr(layers, _RESTORE):
        return contextlib.nullcontext()
    return mock.patch.object(layers, _RESTORE, _restore)


def _restore(layer: Any) -> None:
    if getattr(layer.weight, "quant_state", None) is None:
        layer.weight.quant_state = layer.quant_state
