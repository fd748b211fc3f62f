"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .registry import aten, decomposes

#: The `mask_type` of a mask over samples and keys. The others broadcast as they are.
_KEY_PADDING = 1


@decomposes(aten._native_multi_head_attention.default)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in projections
    )
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
    if mask is not None:
        # These ops hide every key whose mask is not zero, also in a float mask.
        hidden = mask[:, None, None, :] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.to(torch.bool), -math.inf)
    weights = scores.softmax(-1)
    out = functional.linear((weights @ v).transpose(1, 2).flatten(2), proj_weight, proj_bias)
    if not need_weights:
        return out, None
    return out, weights.mean(1) if average_attn_weights else weights


@decomposes(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(
    x: Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(h: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return multi_head_attention(
            h, h, h, embed_dim, heads, *weights, mask, False, False, mask_type
        )[0]

    def feed_forward(h: Tensor) -> Tensor:
        h = functional.linear(h, ffn_weight_1, ffn_bias_1)
        return functional.linear(
            functional.gelu(h) if use_gelu else h.relu(), ffn_weight_2, ffn_bias_2
        )

    blocks = (attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)
    for block, weight, bias in blocks:
        if norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], weight, bias, eps)
    return x
