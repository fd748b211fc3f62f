"""Attention with dropout, which stores neither its weights nor which of them it dropped.

Each query has a random seed, and a hash of that and a key's number decides on their weight.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..ir import high_ir, index, scalar
from ..ir.high_ir import Tensor
from .attention import Dropout, Heads, Weights, scaled_dot_product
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
        *query.shape[:3], 2, dtype=scalar.widened(query.dtype)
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


def stored_dropout_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, seeds: torch.Tensor, *options: Any
) -> torch.Tensor:
    """The op's first result from plain ops, which store the weights."""
    mask, p, is_causal, scale = options
    _, weights = aten._scaled_dot_product_attention_math(
        query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=True
    )
    keys = torch.arange(key.shape[2], dtype=torch.int32, device=key.device)
    kept: torch.Tensor = weights * ~_is_dropped(seeds[..., None], keys, p) / (1 - p)
    return kept @ value.repeat_interleave(query.shape[1] // key.shape[1], 1)


def _differentiable(grad: torch.Tensor, *saved: Any) -> Sequence[torch.Tensor | None]:
    """The gradients under `create_graph`."""
    # One tensor may be several of them.
    leaves = [each.view_as(each) for each in saved[2:5]]
    result = stored_dropout_attention(*leaves, *saved[5:])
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
    return Dropout(seeds, functools.partial(_is_dropped, p=p), 1 / (1 - p))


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
    """The logsumexp comes in two parts, since a very low number in a mask would absorb the log."""
    dropout = _dropout(seeds, p)
    # The gain comes last, where it cannot make a 16-bit weight overflow.
    factor = functools.partial(dropout.factor, kept=scalar.as_scalar(1, outs[1].dtype))
    flash = scaled_dot_product((query, key, value), mask, 0, is_causal, scale, factor)
    means, logsumexp = flash.under_softmax(query.shape[:3], 0.0, in_parts=True)
    result = Heads(query, key).for_queries(outs[0], lambda *at: means(*at) * dropout.gain)
    return result, outs[1].of(logsumexp.__getitem__)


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
    def part(number: int) -> Tensor:
        last = index.as_index(number)
        return high_ir.compute(seeds.shape, logsumexp.dtype, lambda at: logsumexp[(*at, last)])

    dropout, remainder = _dropout(seeds, p), None if mask is None else part(1)
    weights = Weights(query, key, part(0), mask, 0, is_causal, scale, dropout, remainder)
    return weights.gradients(outs, grad, value, result)
