"""Which tensors a model's cache consists of, and the way between those and transformers' cache."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache

from .._artifact import Boxed
from .._torch.symbolic import Tracer
from .cache import Layer, stand_in_for
from .programs import compile_function
from .unsupported import Unsupported


@dataclass(frozen=True)
class Slab:
    """What one layer's keys, or its values, take for each token."""

    heads: int
    depth: int
    dtype: torch.dtype

    def shape(self, batch: int, capacity: Any) -> tuple[Any, ...]:
        return batch, self.heads, capacity, self.depth


@dataclass(frozen=True)
class State:
    """What a recurrent layer keeps of a sequence, however long that is."""

    sizes: tuple[int, ...]
    dtype: torch.dtype
    #: Whether it is just the latest inputs, as a convolution's is.
    is_window: bool

    def shape(self, batch: int, capacity: Any) -> tuple[Any, ...]:
        return batch, *self.sizes


#: Stands for a layer's own count of its tokens, which is the same in all and so is not stored.
_LENGTH = object()


@dataclass(frozen=True)
class Layout:
    #: The class of each layer, and its attributes with a `Slab` or a `State` for each tensor.
    layers: list[tuple[type, dict[str, Any]]]
    #: Those slabs and states, in the order of the tensors.
    parts: tuple[Slab | State, ...]

    @staticmethod
    def likely(model: Any) -> Layout:
        """Before the first token. A run corrects the slabs, and adds the states."""
        config = model.config.get_text_config(decoder=True)
        if "local" in getattr(config, "attention_layers", ()):
            raise Unsupported("the model's local attention takes every cache for a full one")
        try:
            cache = StaticCache(config, max_cache_len=1)
        except (AttributeError, KeyError, ValueError) as error:
            raise Unsupported("the model has no static cache") from error
        guess = torch.empty(_likely_slab(config), dtype=model.dtype, device="meta")
        cache.layers = [stand_in_for(layer, guess) for layer in cache.layers]
        return Layout.of(cache)[0]

    @staticmethod
    def of(cache: Any) -> tuple[Layout, list[Tensor]]:
        tensors: list[Tensor] = []
        parts: list[Slab | State] = []

        def describe(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            if name.startswith("cumulative_length"):
                return _LENGTH
            tensors.append(value)
            parts.append(
                Slab(value.shape[1], value.shape[3], value.dtype)
                if name in ("keys", "values")
                else State(tuple(value.shape[1:]), value.dtype, name == "conv_states")
            )
            return parts[-1]

        layers = [(type(layer), _mapped(vars(layer), describe)) for layer in cache.layers]
        return Layout(layers, tuple(parts)), tensors

    @property
    def states(self) -> list[State]:
        return [part for part in self.parts if isinstance(part, State)]

    def capacity(self, tensors: Sequence[Tensor]) -> Any:
        """The most tokens that they hold, or `None` if no layer has attention."""
        pairs = zip(self.parts, tensors, strict=True)
        return next((each.shape[2] for part, each in pairs if isinstance(part, Slab)), None)

    def cache(self, config: Any, tensors: Sequence[Tensor], start: Tensor, count: Any) -> Any:
        """It takes `count` tokens after its first `start`, and never writes to `tensors`."""
        rest, places = iter(tensors), torch.arange(count, device=start.device) + start

        def fill(_: str, value: Any) -> Any:
            if isinstance(value, Slab):
                return next(rest)
            if isinstance(value, State):
                return next(rest).clone()
            return start.clone() if value is _LENGTH else value

        cache = StaticCache(config.get_text_config(decoder=True), max_cache_len=1)
        cache.layers = [object.__new__(kind) for kind, _ in self.layers]
        for layer, (_, attributes) in zip(cache.layers, self.layers, strict=True):
            vars(layer).update(_mapped(attributes, fill))
            if isinstance(layer, Layer):
                layer.start, layer.places = start, places
        return cache

    def zeros(self, batch: int, capacity: int, device: torch.device) -> list[Any]:
        """Attention may multiply a place that is not yet filled by zero, so none may be NaN."""
        return _zeros(self.parts, batch, device)([capacity])


def _likely_slab(config: Any) -> tuple[int, ...]:
    try:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        depth = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        return 1, int(heads), 1, int(depth)
    except (AttributeError, RuntimeError, TypeError):
        return 1, 1, 1, 1


def _mapped(attributes: dict[str, Any], function: Callable[[str, Any], Any]) -> dict[str, Any]:
    """A layer with several states keeps a dictionary under each name."""
    return {
        name: {key: function(name, each) for key, each in value.items()}
        if isinstance(value, dict)
        else function(name, value)
        for name, value in attributes.items()
    }


@functools.lru_cache(16)
def _zeros(parts: Sequence[Slab | State], batch: int, device: torch.device) -> Boxed:
    def make(capacity: int) -> list[Tensor]:
        return [
            torch.zeros(part.shape(batch, capacity), dtype=part.dtype, device=device)
            for part in parts
        ]

    tracer = Tracer()
    return compile_function(tracer, make, [tracer.symbol(1024)])
