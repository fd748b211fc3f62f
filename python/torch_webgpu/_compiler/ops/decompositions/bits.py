"""Ops that exist for the encoded dtypes: a hash in uint64, and products of scaled 8-bit floats."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .registry import aten, decomposes


@decomposes(aten.hash_tensor.default)
def hash_tensor(
    x: Tensor, dim: Sequence[int] = (), *, keepdim: bool = False, mode: int = 0
) -> Tensor:
    """The exclusive or of the elements at 64 bits, which is the parity of a count for each bit."""
    if mode:
        raise RuntimeError(f"hash_tensor has no mode {mode}. Fix: leave the mode out.")
    words = x.double().view(torch.int64) if x.is_floating_point() else x.long()
    places = torch.arange(64, device=x.device)
    counts = ((words[..., None] >> places) & 1).int()
    if x.dim():
        dims = [each % x.dim() for each in dim or range(x.dim())]
        counts = counts.sum(dims, keepdim, dtype=torch.int32)
    return ((counts & 1).long() << places).sum(-1).view(torch.uint64)


@decomposes(aten._scaled_mm.default)
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """With one scale for each tensor, or for each row of `a` and column of `b`."""
    for scale, shape in (scale_a, (a.shape[0], 1)), (scale_b, (1, b.shape[1])):
        if scale.dtype != torch.float32 or not (scale.numel() == 1 or scale.shape == shape):
            return NotImplemented
    product = a.float() @ b.float() * (scale_a * scale_b)
    product = product if bias is None else product + bias
    dtype = out_dtype or a.dtype
    if scale_result is not None and dtype.itemsize == 1:
        product = product / scale_result
    return product.to(dtype)
