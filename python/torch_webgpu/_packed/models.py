"""Puts packed weights in the place of a model's own."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import torch
from torch import nn

from .._torch.exported import is_traced
from .._torch.layout import is_on_device
from .._torch.whole_models import has_forward_hooks
from .formats import format_named
from .layers import PackedEmbedding, PackedLayer, PackedLinear
from .stacks import PackedStack


def is_packable(model: nn.Module, name: str) -> bool:
    """Whether that parameter is a plain layer's weight, or a stack of experts' matrices."""
    owner, _, attribute = name.rpartition(".")
    module = model.get_submodule(owner)
    if not isinstance(parameter := getattr(module, attribute), nn.Parameter):
        return False
    if attribute != "weight":
        return owner.endswith("experts") and parameter.dim() == 3
    if isinstance(module, nn.Embedding):
        # The second kind is transformers' scaled embedding, of which each model has a copy.
        is_known = type(module) is nn.Embedding or hasattr(module, "scalar_embed_scale")
        return is_known and module.max_norm is None
    return type(module) is nn.Linear


def is_transposed(module: nn.Module) -> bool:
    """transformers' `Conv1D` is a linear layer with its weight the other way round."""
    names = ((each.__module__, each.__name__) for each in type(module).__mro__)
    return ("transformers.pytorch_utils", "Conv1D") in names


def pack_parameters(
    model: nn.Module, packed: Mapping[str, tuple[str, nn.Parameter | None]]
) -> dict[str, str]:
    """Gives each named parameter a format and its words, which a loader may be left to fill.

    A plain layer gives way to a packed one. Any other module stays, with its code and its hooks,
    and unpacks the parameter where it reads it. Returns the name of each one's words.
    """
    renamed = {}
    for name, (format, words) in packed.items():
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        # A module that stays may be in several places.
        if hasattr(module, f"packed_{attribute}"):
            continue
        old = getattr(module, attribute)
        *rows, columns = (old.t() if is_transposed(module) else old).shape
        if words is None:
            shape = (*rows, format_named(format).row_words(columns))
            words = nn.Parameter(torch.empty(shape, dtype=torch.int32, device="meta"), False)
        layer: PackedLayer
        is_plain = is_packable(model, name) and not has_forward_hooks(module)
        if is_plain and isinstance(module, nn.Linear):
            layer = PackedLinear(words, format, columns, module.bias, old.dtype)
        elif is_plain and isinstance(module, nn.Embedding):
            scale = getattr(module, "scalar_embed_scale", None)
            layer = PackedEmbedding(words, format, columns, old.dtype, scale)
        else:
            layer, owner = (
                PackedLayer(words, format, columns, old.dtype),
                f"{owner}.packed_{attribute}",
            )
            delattr(module, attribute)
            kind: type = type(module)
            module.__class__ = _unpacking(kind, attribute)
        model.set_submodule(owner, layer.train(module.training))
        renamed[name] = f"{owner}.words"
    return renamed


@functools.cache
def _unpacking(kind: type, attribute: str) -> type:
    """The same class, in which that attribute is unpacked wherever its own code reads it."""

    def read(module: nn.Module) -> torch.Tensor:
        layer = getattr(module, f"packed_{attribute}")
        weight: torch.Tensor = _stack(layer) if layer.words.dim() == 3 else layer.weight
        return weight.t() if is_transposed(module) else weight

    return type(kind.__name__, (kind,), {attribute: property(read)})


def _stack(layer: PackedLayer) -> torch.Tensor:
    """A trace needs no stand-in, since the compiler moves the unpacking to where it is read."""
    if torch.compiler.is_compiling() or is_traced(layer.words) or not is_on_device(layer.words):
        return layer.weight
    stack: torch.Tensor = PackedStack(layer.words, layer.format, layer.columns, layer.dtype, False)
    return stack
