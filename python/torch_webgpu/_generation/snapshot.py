"""A model as it is now: its weights, and a key for all else that its trace depends on."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers import PreTrainedConfig

from .._compiler.api import precision
from .._torch import whole_models
from .._torch.layout import DEVICE_TYPE, is_on_device
from .._torch.private import is_compiled
from .unsupported import Unsupported

_SIMPLE = frozenset({bool, int, float, str, type(None), torch.dtype})
#: What transformers keeps on a model between calls, and no forward pass reads.
_UNREAD = frozenset({"generation_config", "_previous_max_cache_length", "_cache"})


class Snapshot:
    def __init__(self, model: Any) -> None:
        self.model = model
        #: The plain tensors that its weights consist of.
        self.weights: list[torch.Tensor] = []
        #: Those weights, by their ids.
        self._tensors: dict[int, torch.Tensor] = {}
        self._described: dict[int, object] = {}
        modules = list(model.modules())
        # transformers' own hooks collect hidden states, and are idle unless those are asked for.
        for hook in whole_models.forward_hooks(modules):
            if not getattr(hook, "__module__", "").startswith("transformers."):
                raise Unsupported("the model has hooks, which must run in every step")
        self.key = (
            torch.is_autocast_enabled(DEVICE_TYPE) and torch.get_autocast_dtype(DEVICE_TYPE),
            torch.are_deterministic_algorithms_enabled(),
            precision.is_lowered(),
            *map(self._describe_module, modules),
        )
        if not all(map(is_on_device, self.weights)):
            raise Unsupported("a part of the model is not on the GPU")

    def replica(self, weights: Sequence[torch.Tensor]) -> Any:
        """The model with other `weights` and its own configs, so that a trace changes nothing."""
        rest = iter(weights)
        swaps = {key: whole_models.unflatten(each, rest) for key, each in self._tensors.items()}
        configs: dict[int, Any] = {}

        def replace(value: Any) -> Any:
            if isinstance(value, PreTrainedConfig):
                return copy.deepcopy(value, configs)
            return swaps.get(id(value), value)

        replica = whole_models.replica(self.model, replace)
        for module in replica.modules():
            vars(module).pop("forward", None)
        return replica

    def _describe_module(self, module: torch.nn.Module) -> object:
        own = vars(module).get("forward")
        if own is not None and not (is_compiled(own) and _wraps_forward(own, module)):
            raise Unsupported(f"the forward of a {type(module).__name__} has been replaced")
        return type(module), *[
            (name, value if type(value) in _SIMPLE else self._describe(value))
            for name, value in whole_models.attributes_of(module)
            if name not in _UNREAD
        ]

    def _describe(self, value: Any) -> object:
        if id(value) not in self._described:
            if isinstance(value, torch.Tensor) and whole_models.can_flatten(value):
                self._tensors[id(value)] = value
                place = len(self.weights)
                self._described[id(value)] = place, whole_models.flatten(value, self.weights)
            else:
                self._described[id(value)] = _by_value(value)
        return self._described[id(value)]


def _wraps_forward(function: Any, module: torch.nn.Module) -> bool:
    inner = getattr(function, "__wrapped__", None)
    return getattr(inner, "__func__", None) is type(module).forward


def _by_value(value: Any) -> object:
    """Plain data by its contents, and any other object by its identity."""
    if type(value) in _SIMPLE:
        return (type(value), value)
    if isinstance(value, PreTrainedConfig):
        return _by_value(vars(value))
    if isinstance(value, dict):
        return tuple(map(_by_value, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_by_value, value))
    return id(value)
