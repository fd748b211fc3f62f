"""Keeps `nn.TransformerEncoder` from packing a padded batch into a nested tensor on the device.

The padded positions still get what unpacking would leave there.
"""

from __future__ import annotations

from typing import Any

import torch

from .._torch.layout import is_on_device

_NAME = "use_nested_tensor"
_FORWARD = torch.nn.TransformerEncoder.forward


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


def call(encoder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The encoder's `__call__`. TorchScript would not compile a replacement for its `forward`."""
    result = torch.nn.Module.__call__(encoder, *args, **kwargs)
    if torch.compiler.is_compiling() or type(encoder).forward is not _FORWARD:
        return result
    if (padding := _dropped_padding(encoder, *args, **kwargs)) is None:
        return result
    zeros = torch.zeros_like(result)
    return torch.where(
        padding[..., None], zeros if encoder.norm is None else encoder.norm(zeros), result
    )


def _dropped_padding(
    encoder: Any,
    src: Any,
    mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: bool | None = None,
) -> torch.Tensor | None:
    """The positions that PyTorch's shortcut for inference would leave out."""
    if not (isinstance(src, torch.Tensor) and is_on_device(src) and src.dim() == 3):
        return None
    first = encoder.layers[0]
    if (
        src_key_padding_mask is None
        or mask is not None
        or not (vars(encoder).get(_NAME) and torch.backends.mha.get_fastpath_enabled())
        or first.training
        or torch.is_autocast_enabled(src.device.type)
    ):
        return None
    tensors = (src, *first.parameters())
    needs_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if needs_gradient or torch.overrides.has_torch_function(tensors):
        return None
    padding: torch.Tensor = src_key_padding_mask != 0
    # It is taken only if all padding is at the ends of the rows.
    has_gaps = (padding[:, :-1] & ~padding[:, 1:]).any()
    return padding & ~has_gaps
