"""Keeps `nn.TransformerEncoder` from packing a padded batch into a nested tensor on the device."""

from __future__ import annotations

from typing import Any

import torch

from .._torch.layout import is_on_device

_NAME = "use_nested_tensor"


def _own_setting(encoder: Any) -> Any:
    if _NAME not in encoder.__dict__:
        raise AttributeError(_NAME)
    return encoder.__dict__[_NAME]


# Older releases of Dynamo would come back to the descriptor for an item of `__dict__`, for ever.
_read = _own_setting if torch.__version__ >= "2.16" else torch.compiler.disable(_own_setting)


class UnlessOnDevice:
    """Leaves the module's own setting where it is, for when the module goes back to the CPU."""

    def __get__(self, encoder: Any, kind: type | None = None) -> Any:
        if encoder is None:
            raise AttributeError(_NAME)
        if any(is_on_device(each) for each in encoder.parameters()):
            return False
        if torch.compiler.is_compiling() and (
            encoder.training or getattr(encoder, "mask_check", True)
        ):
            # PyTorch packs nothing then, whatever the setting, so no graph need break for it.
            return False
        return _read(encoder)

    def __set__(self, encoder: Any, value: bool) -> None:
        encoder.__dict__[_NAME] = value
