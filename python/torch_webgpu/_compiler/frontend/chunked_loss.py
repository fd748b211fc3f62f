"""The chunked form of `linear_cross_entropy`, which is a custom op of later releases of PyTorch.

It stores the logits of one chunk of rows at a time, and gives its gradients along with the loss.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..ops.decompositions.indices import in_range
from ..ops.decompositions.registry import widened


def _chunks(
    x: Tensor,
    matrix: Tensor,
    target: Tensor,
    bias: Tensor | None,
    weight: Tensor | None,
    ignored: int,
    smoothing: float,
    size: int,
) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Each chunk's rows, their losses, the gradient of its logits, and what a mean counts."""
    classes = matrix.shape[0]
    weight = x.new_ones(classes) if weight is None else weight
    for rows, wanted in zip(x.split(size), target.split(size), strict=True):
        logits = widened(rows) @ widened(matrix).t()
        logs = (logits if bias is None else logits + bias).log_softmax(-1)
        if wanted.is_floating_point():
            is_kept = counted = logs.new_ones(len(logs))
        else:
            is_kept = wanted != ignored
            ids = in_range(torch.where(is_kept, wanted, 0), classes)
            counted = widened(weight)[ids] * is_kept
            wanted = ids[:, None] == torch.arange(classes, device=x.device)
        shares = (wanted.to(logs.dtype) * (1 - smoothing) + smoothing / classes) * weight
        shares = shares * is_kept[:, None]
        losses = -torch.where(shares == 0, 0, shares * logs).sum(-1)
        yield rows, losses, logs.exp() * shares.sum(-1, keepdim=True) - shares, counted


def _unreduced(x: Tensor, *args: Any) -> Tensor:
    given: Any = *args[:5], 0.0, args[5]
    return torch.cat([each[1] for each in _chunks(x, *given)]).to(x.dtype)


def _reduced(x: Tensor, matrix: Tensor, *args: Any) -> list[Tensor]:
    total, count, by_matrix, by_bias = (widened(x).new_zeros(()) for _ in range(4))
    by_rows = []
    for rows, losses, slopes, counted in _chunks(x, matrix, *args[:3], *args[4:7]):
        total, count = total + losses.sum(), count + counted.sum()
        by_matrix, by_bias = by_matrix + slopes.t() @ widened(rows), by_bias + slopes.sum(0)
        by_rows.append(slopes @ widened(matrix))
    found = total, torch.cat(by_rows), by_matrix, by_bias
    # The last three arguments say which gradients are wanted.
    return [
        (each / count if args[3] == "mean" else each).to(x.dtype)
        if is_wanted
        else x.new_empty([0] * each.dim())
        for each, is_wanted in zip(found, (True, *args[-3:]), strict=True)
    ]


RULES: dict[str, Any] = {
    "torch_nn._linear_cross_entropy_batch_chunked.default": _reduced,
    "torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default": _unreduced,
}
