"""The KV cache: its tensors, and how a model sees it while it is traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from transformers import StaticCache, cache_utils

from .._artifact import Boxed
from .._compiler.api import CACHED_ATTENTION
from .._torch.symbolic import Tracer
from .programs import compile_function
from .unsupported import Unsupported

_PLAIN_LAYERS = (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer)


class Slab(NamedTuple):
    """What one layer's keys, or its values, take for each token."""

    heads: int
    depth: int
    dtype: torch.dtype


def likely_slabs(model: Any) -> list[Slab]:
    """For the keys and the values of each layer. The first trace corrects them."""
    config = model.config.get_text_config(decoder=True)
    try:
        layers = StaticCache(config, max_cache_len=1).layers
    except (AttributeError, KeyError, ValueError) as error:
        raise Unsupported("the model has no static cache") from error
    if any(type(layer) not in _PLAIN_LAYERS for layer in layers):
        raise Unsupported("the model's cache holds more than keys and values")
    if "local" in getattr(config, "attention_layers", ()):
        raise Unsupported("the model's local attention takes every cache for a full one")
    try:
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        depth = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        return [Slab(int(heads), int(depth), model.dtype)] * (2 * len(layers))
    except (AttributeError, RuntimeError, TypeError):
        return [Slab(1, 1, model.dtype)] * (2 * len(layers))


def new_tensors(
    slabs: Sequence[Slab], batch: int, capacity: int, device: torch.device
) -> list[Any]:
    """They hold zeros, since attention may multiply a place that is not yet filled by zero."""
    return _zeros(tuple(slabs), batch, device)([capacity])


@functools.lru_cache(16)
def _zeros(slabs: Sequence[Slab], batch: int, device: torch.device) -> Boxed:
    def make(capacity: int) -> list[torch.Tensor]:
        return [
            torch.zeros((batch, heads, capacity, depth), dtype=dtype, device=device)
            for heads, depth, dtype in slabs
        ]

    tracer = Tracer()
    return compile_function(tracer, make, [tracer.symbol(1024)])


class Layer(cache_utils.StaticLayer):  # type: ignore[no-untyped-call]
    """It keeps every position, also under a sliding window, which is then the mask's concern."""

    def __init__(self, keys: Any, values: Any, start: torch.Tensor, places: torch.Tensor) -> None:
        """`places` are where the new tokens go, which is from `start` on."""
        self.keys, self.values, self._start, self._places = keys, values, start, places
        self.max_cache_len, self.is_initialized = keys.shape[2], True

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        self.keys = self._written(self.keys, key_states)
        self.values = self._written(self.values, value_states)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._start

    def _written(self, cache: Any, new: torch.Tensor) -> Any:
        if slab_of(cache) != slab_of(new):
            # This trace only finds the right slab.
            cache = new.new_zeros((*new.shape[:2], self.max_cache_len, new.shape[3]))
        return cache.index_copy(2, self._places, new)


def slab_of(tensor: torch.Tensor) -> Slab:
    return Slab(tensor.shape[1], tensor.shape[3], tensor.dtype)


def traced_cache(config: Any, tensors: Sequence[torch.Tensor], start: Any, count: Any) -> Any:
    """A cache over `tensors`, which takes `count` tokens after its first `start`."""
    places = torch.arange(count, device=start.device) + start
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    cache = StaticCache(config.get_text_config(decoder=True), max_cache_len=1)
    cache.layers = [Layer(keys, values, start, places) for keys, values in pairs]
    return cache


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
