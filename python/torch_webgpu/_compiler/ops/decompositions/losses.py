"""Losses for which PyTorch's rules do not serve.

Those for the soft margin widen or rearrange it, and so stay finite where eager overflows.
"""

import torch
from torch import Tensor

from .registry import Reduction, aten, decomposes


@decomposes(aten.soft_margin_loss.default)
def soft_margin_loss(x: Tensor, target: Tensor, reduction: int = Reduction.MEAN) -> Tensor:
    losses = (-x * target).to(x.dtype).exp().log1p()
    if reduction == Reduction.NONE:
        return losses
    return losses.mean() if reduction == Reduction.MEAN else losses.sum()


@decomposes(aten.soft_margin_loss_backward.default)
def soft_margin_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    odds = (-target * x).exp()
    share = 1 / max(x.numel(), 1) if reduction == Reduction.MEAN else 1
    return (target * odds * -share / (odds + 1) * grad).to(x.dtype)


@decomposes(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> Tensor:
    """A comparison fuses into the softmax's gradient, where a scatter would store every logit."""
    rows = torch.atleast_2d(x)
    by_class, by_sample = (-1, *[1] * (rows.dim() - 2)), (rows.shape[0], 1, *rows.shape[2:])
    target = (target.flatten()[:1] if x.dim() == 1 else target).reshape(by_sample)
    grad = grad / total_weight if reduction == Reduction.MEAN else grad
    grad = grad.reshape(by_sample if reduction == Reduction.NONE else ())
    grad = grad if weight is None else grad * weight.reshape(by_class)
    classes = torch.arange(rows.shape[1], dtype=torch.int32, device=x.device).reshape(by_class)
    hit = torch.where(target == ignore_index, -1, target.long()).int()
    return torch.where(classes == hit, -grad, 0).to(x.dtype).reshape(x.shape)
