"""Attention with dropout, which stores neither its weights nor which of them it dropped.

Each query has a random seed, and a hash of that and a key's number decides on their weight.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..ir import scalar
from ..ir.high_ir import Tensor
from ..ir.scalar import Scalar, where
from .attention import Dropout, Weights, attention
from .registry import Meta, aten, lowers

_OPTIONS = "Tensor seeds, Tensor? mask, float p, bool is_causal, float? scale"
_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define(f"dropout_attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)")
_library.define(
    "dropout_attention_backward(Tensor grad, Tensor out, Tensor logsumexp, Tensor q, Tensor k, "
    f"Tensor v, {_OPTIONS}) -> (Tensor, Tensor, Tensor)"
)
DROPOUT_ATTENTION = torch.ops.torch_webgpu.dropout_attention.default
_BACKWARD = torch.ops.torch_webgpu.dropout_attention_backward.default


@torch.library.register_fake(DROPOUT_ATTENTION, lib=_library)
def _traced(query: torch.Tensor, *_: object) -> object:
    return torch.empty_like(query), query.new_empty(
        query.shape[:3], dtype=scalar.widened(query.dtype)
    )


@torch.library.register_fake(_BACKWARD, lib=_library)
def _traced_backward(*arguments: Any) -> object:
    return tuple(map(torch.empty_like, arguments[3:6]))


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[5:]


def _differentiate(ctx: Any, grad: torch.Tensor, _: torch.Tensor) -> tuple[Any, ...]:
    backward = _differentiable if torch.is_grad_enabled() else _BACKWARD
    return *backward(grad, *ctx.saved_tensors, *ctx.options), *[None] * 5


def _differentiable(grad: torch.Tensor, *saved: Any) -> Sequence[torch.Tensor | None]:
    """The gradients under `create_graph`, by way of the stored weights."""
    *_, query, key, value, seeds, mask, p, is_causal, scale = saved
    # One tensor may be several of them.
    query, key, value = leaves = [each.view_as(each) for each in (query, key, value)]
    _, weights = aten._scaled_dot_product_attention_math(
        query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=True
    )
    keys = torch.arange(key.shape[2], dtype=torch.int32, device=key.device)
    weights = weights * ~_is_dropped(seeds[..., None], keys, p) / (1 - p)
    result = weights @ value.repeat_interleave(query.shape[1] // key.shape[1], 1)
    wanted = [each for each in leaves if each.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, grad, create_graph=True))
    return [next(found) if each.requires_grad else None for each in leaves]


torch.library.register_autograd(
    DROPOUT_ATTENTION, _differentiate, setup_context=_save, lib=_library
)


def _is_dropped(seed: Any, key: Any, p: float) -> Any:
    """For scalars or tensors. The usual generator would take longer than the products do."""
    bits = seed + key * -0x61C88647
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * 0x7FEB352D
    bits = (bits ^ ((bits >> 15) & 0x1FFFF)) * -0x7B935975
    return bits < int(p * 2**32) - 2**31


def _dropout(seeds: Tensor, p: float) -> Dropout:
    def dropped(seed: Scalar, key: Scalar, number: Scalar) -> Scalar:
        kept = scalar.as_scalar(1 / (1 - p), number.dtype)
        return number * where(_is_dropped(seed, key, p), 0, kept)

    return Dropout(seeds, dropped)


@lowers(DROPOUT_ATTENTION)
def dropout_attention(
    outs: Sequence[Meta],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seeds: Tensor,
    mask: Tensor | None,
    p: float,
    is_causal: bool,
    scale: Any,
) -> tuple[Tensor, Tensor]:
    """A row's sum counts its dropped weights too, so an earlier kernel finds the logsumexp."""
    _, logsumexp = attention(outs, query, key, value, 0, is_causal, attn_mask=mask, scale=scale)
    weights = Weights(query, key, logsumexp, mask, 0, is_causal, scale, _dropout(seeds, p))
    return weights.times(outs[0], value), logsumexp


@lowers(_BACKWARD)
def dropout_attention_backward(
    outs: Sequence[Meta],
    grad: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seeds: Tensor,
    mask: Tensor | None,
    p: float,
    is_causal: bool,
    scale: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    weights = Weights(query, key, logsumexp, mask, 0, is_causal, scale, _dropout(seeds, p))
    return weights.gradients(outs, grad, value, result)
