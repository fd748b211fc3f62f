"""`scaled_dot_product_attention` as one op, where PyTorch would take it apart.

It does so on the device, and on the CPU if there is dropout.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from ..._torch.private import is_transforming, keep_outcome
from ..ops.attention_dropout import DROPOUT_ATTENTION
from ..ops.registry import aten


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if attn_mask is not None and attn_mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(
            f"Expected attn_mask to be bool, float32 or of the query's dtype, but it is "
            f"{attn_mask.dtype}. Fix: convert a mask of ones and zeros with .bool()."
        )
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf).to(query.dtype)
    is_plain = (
        query.dim() == key.dim() == value.dim() == 4
        and query.dtype == key.dtype == value.dtype
        and query.shape[0] == key.shape[0]
        and key.shape == value.shape
        and query.shape[3] == key.shape[3]
        and 0 not in (*query.shape, *key.shape)
        and (query.shape[1] % key.shape[1] == 0 if enable_gqa else query.shape[1] == key.shape[1])
        and (dropout_p == 0 or (0 < dropout_p < 1 and not is_transforming()))
        and (attn_mask is None or not (attn_mask.requires_grad or is_causal))
    )
    if not is_plain:
        return aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    if dropout_p == 0:
        out, _ = aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=scale
        )
    else:
        seeds = torch.randint(-(2**31), 2**31, query.shape[:3], device=query.device).int()
        out, _ = DROPOUT_ATTENTION(query, key, value, seeds, attn_mask, dropout_p, is_causal, scale)
    # The result lies as the query does, unless PyTorch's fused kernels would refuse the strides.
    is_scattered = any(keep_outcome(each.stride(-1) != 1) for each in (query, key, value))
    return out.contiguous() if is_scattered else out


def keep_dropout_whole(module: GraphModule) -> None:
    for part in module.modules():
        if isinstance(part, GraphModule) and (nodes := list(filter(_drops, part.graph.nodes))):
            for node in nodes:
                node.target = _under_autocast
            part.recompile()


def _drops(node: Node) -> bool:
    """The device has its own kernel for the op, which is `attention`."""
    if node.target is not torch.nn.functional.scaled_dot_product_attention:
        return False
    p = node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p", 0)
    return isinstance(p, float) and p > 0 and node.meta["example_value"].is_cpu


def _under_autocast(*args: Any, **kwargs: Any) -> Any:
    def cast(each: Any) -> Any:
        is_float = isinstance(each, Tensor) and each.is_floating_point()
        is_cast = is_float and each.dtype != torch.float64 and torch.is_autocast_enabled("cpu")
        return each.to(torch.get_autocast_dtype("cpu")) if is_cast else each

    return attention(*map(cast, args), **{name: cast(each) for name, each in kwargs.items()})
