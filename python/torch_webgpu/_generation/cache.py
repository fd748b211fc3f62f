"""The layers of a cache, and its attention, as a model sees them while it is traced."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import cache_utils

from .._compiler.api import CACHED_ATTENTION
from .unsupported import Unsupported

#: transformers' layers, by name, since its releases have different ones. Those with attention:
_PLAIN = ("StaticLayer", "StaticSlidingWindowLayer")
_HYBRID = (
    "LinearAttentionAndStaticFullAttentionLayer",
    "LinearAttentionAndStaticSlidingWindowAttentionLayer",
)
#: Those that serve as they are. A dummy has no attention, or reads the keys of another layer.
_FIXED = ("LinearAttentionLayer", "DummyLayer")


class Layer(cache_utils.StaticLayer):  # type: ignore[no-untyped-call]
    """It keeps every position, also under a sliding window, which is then the mask's concern."""

    #: The new tokens go to `places`, which run from `start` on. As slots, `vars` leaves them out.
    __slots__ = ("places", "start")
    keys: Any
    start: torch.Tensor
    places: torch.Tensor

    def __init__(self, keys: Any, values: Any) -> None:
        self.keys, self.values, self.is_initialized = keys, values, True

    @property
    def max_cache_len(self) -> Any:  # type: ignore[override]
        return self.keys.shape[2]

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        self.keys = self._written(self.keys, key_states)
        self.values = self._written(self.values, value_states)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self.start

    def _written(self, cache: Any, new: torch.Tensor) -> Any:
        shape = (*new.shape[:2], self.max_cache_len, new.shape[3])
        if (cache.shape[1::2], cache.dtype) != (shape[1::2], new.dtype):
            # The slab was guessed wrongly, and holds nothing yet.
            cache = new.new_zeros(shape)
        return cache.index_copy(2, self.places, new)


@functools.cache
def _hybrid_layer() -> type[Layer]:
    recurrent: Any = cache_utils.LinearAttentionLayer
    own = {"lazy_initialization": recurrent.lazy_initialization}
    return type("HybridLayer", (Layer, recurrent), own)


def stand_in_for(layer: Any, slab: torch.Tensor) -> Any:
    """What takes the place of a new layer of transformers' static cache."""
    name = type(layer).__name__
    if name in _PLAIN:
        return Layer(slab, slab)
    if name in _HYBRID:
        hybrid = _hybrid_layer()(slab, slab)
        vars(hybrid).update(vars(layer) | vars(hybrid))
        return hybrid
    if name in _FIXED:
        return layer
    raise Unsupported(f"the model's cache has a {name}")


def is_unused_recurrent(layer: Any) -> bool:
    """Whether it is a layer for states, and the model has given it none."""
    held = [getattr(layer, name, None) for name in ("conv_states", "recurrent_states")]
    states = (each for one in held for each in (one.values() if isinstance(one, dict) else [one]))
    return hasattr(layer, "conv_states") and all(each is None for each in states)


class SkippingHiddenKeys(TorchFunctionMode):
    """Sends masked attention to the op that does not read the empty part of the cache."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            result = _attention(*args, **kwargs or {})
            if result is not None:
                return result
        return function(*args, **kwargs or {})


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is None or attn_mask.dtype != torch.bool or dropout_p or is_causal:
        return None
    is_plain = (
        query.dim() == key.dim() == value.dim() == 4
        and query.dtype == key.dtype == value.dtype
        and key.shape[:2] == value.shape[:2]
        and query.shape[0] == key.shape[0]
        and (query.shape[1] % key.shape[1] == 0 if enable_gqa else query.shape[1] == key.shape[1])
        and not torch.is_autocast_enabled(query.device.type)
    )
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return CACHED_ATTENTION(query, key, value, attn_mask, scale) if is_plain else None
