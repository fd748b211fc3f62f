"""`nn.TransformerEncoder` would pack a padded batch into a nested tensor. Here it does not."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .._runtime.layout import is_on_device

_NAME = "use_nested_tensor"


class _UnlessOnDevice:
    """Leaves the module's own setting where it is, for when the module goes back to the CPU."""

    def __get__(self, encoder: Any, kind: type | None = None) -> Any:
        # Nested tensors cannot be traced, and some releases of Dynamo would loop on `__dict__`.
        if encoder is not None and torch.compiler.is_compiling():
            return False
        if encoder is None or _NAME not in encoder.__dict__:
            raise AttributeError(_NAME)
        return encoder.__dict__[_NAME] and not any(
            is_on_device(each) for each in encoder.parameters()
        )

    def __set__(self, encoder: Any, value: bool) -> None:
        encoder.__dict__[_NAME] = value


def install() -> None:
    setattr(nn.TransformerEncoder, _NAME, _UnlessOnDevice())
