"""The workloads of the rows for linear algebra and `flex_attention`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, linalg
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from comparison.cases import causal_attention
from comparison.models import Workload

BLOCK = 128


def build_regular(function: Callable[..., Any], shape: tuple[int, ...]) -> Workload:
    """Symmetric and well conditioned, so that peers agree on pivots and on small digits."""
    noise = torch.randn(shape)
    return function, (noise + noise.mT + 4 * shape[-1] ** 0.5 * torch.eye(shape[-1]),)


def solve(a: Tensor) -> Tensor:
    return linalg.solve_ex(a, a[..., :1] + 1).result


def inverse(a: Tensor) -> Tensor:
    return linalg.inv_ex(a).inverse


def svd(a: Tensor) -> tuple[Tensor, Tensor]:
    """The product does not depend on the vectors' signs."""
    u, values, vh = linalg.svd(a)
    return values, u @ vh


def cholesky(a: Tensor) -> Tensor:
    return linalg.cholesky_ex(a).L


def lu(a: Tensor) -> Tensor:
    """With its rows reversed, it needs its pivots."""
    return linalg.lu_factor_ex(a.flip(-2)).LU


def qr(a: Tensor) -> tuple[Tensor, ...]:
    return tuple(linalg.qr(a))


def flex_causal(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Eager `flex_attention` stores its scores, so CUDA is given its own flash kernel instead."""
    if query.is_cuda and not torch.compiler.is_compiling():
        return causal_attention(query, key, value)
    length = query.shape[2]
    count = -(-length // BLOCK)
    blocks = torch.arange(count, dtype=torch.int32, device=query.device)
    mask = BlockMask.from_kv_blocks(
        blocks[None, None] + 1,
        blocks.expand(1, 1, count, count),
        BLOCK_SIZE=BLOCK,
        mask_mod=lambda batch, head, row, column: row >= column,
        seq_lengths=(length, length),
    )
    return flex_attention(query, key, value, block_mask=mask)
