"""Losses that eager computes step by step in the input's dtype.

PyTorch's rules widen or rearrange them, and so stay finite where eager overflows.
"""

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
