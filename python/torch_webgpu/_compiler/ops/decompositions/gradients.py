"""Small ops for which PyTorch has only kernels. Most are gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .registry import Reduction, aten, decomposes, widened


@decomposes(aten.addbmm.default)
def addbmm(
    bias: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    rows = left.transpose(0, 1).flatten(1)
    return torch.addmm(bias, rows, right.flatten(0, 1), beta=beta, alpha=alpha)


@decomposes(aten._trilinear.default)
def trilinear(
    x: Tensor,
    y: Tensor,
    z: Tensor,
    missing_in_x: Sequence[int],
    missing_in_y: Sequence[int],
    missing_in_z: Sequence[int],
    summed: Sequence[int],
    unroll_dim: int = 1,
) -> Tensor:
    """`bilinear` and its gradients. PyTorch 2.11 has no rule."""
    rank = x.dim() + len(missing_in_x)

    def without(*missing: Sequence[int]) -> list[int]:
        """The dimensions but for those that are in all of `missing`."""
        common = set.intersection(*({dim % rank for dim in each} for each in missing))
        return [dim for dim in range(rank) if dim not in common]

    a, b, c = (widened(each) if each.is_floating_point() else each for each in (x, y, z))
    needed = {*without(summed), *without(missing_in_z)}
    kept = [dim for dim in without(missing_in_x, missing_in_y) if dim in needed]
    first = torch.einsum(a, without(missing_in_x), b, without(missing_in_y), kept)
    result = torch.einsum(first, kept, c, without(missing_in_z), without(summed))
    return result.to(x.dtype).contiguous()


@decomposes(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def shrink_backward(grad: Tensor, x: Tensor, lambd: float) -> Tensor:
    return torch.where(x.abs() <= lambd, 0, grad)


@decomposes(aten.masked_scatter_backward.default)
def masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Sequence[int]) -> Tensor:
    """What the mask misses goes to a spare element after the last."""
    count, hits = grad.new_empty(sizes).numel(), mask.expand_as(grad).flatten()
    places = torch.where(hits, hits.cumsum(0) - 1, count)
    return grad.new_zeros(count + 1).scatter(0, places, grad.flatten())[:count].reshape(sizes)


@decomposes(
    aten.replication_pad1d_backward.default,
    aten.replication_pad2d_backward.default,
    aten.replication_pad3d_backward.default,
)
def replication_pad_backward(grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
    total = widened(grad)
    for number, before in enumerate(padding[::2], 1):
        dim, shape = x.dim() - number, list(total.shape)
        places = torch.arange(shape[dim], device=x.device) - before
        shape[dim] = x.shape[dim]
        total = total.new_zeros(shape).index_add(dim, places.clamp(0, shape[dim] - 1), total)
    return total.to(x.dtype)


def _per_sample(grad: Tensor, rows: Tensor, reduction: int) -> Tensor:
    """The gradient of each row's sum of hinges, as a column."""
    return grad.reshape(-1, 1) / (rows.numel() if reduction == Reduction.MEAN else rows.shape[1])


@decomposes(aten.multi_margin_loss_backward.default)
def multi_margin_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = Reduction.MEAN,
) -> Tensor:
    rows, target = torch.atleast_2d(x), target.reshape(-1, 1)
    is_target = torch.arange(rows.shape[1], device=x.device) == target
    hinge = margin - rows.gather(1, target) + rows
    slope = torch.where((hinge > 0) & ~is_target, 1 if p == 1 else 2 * hinge, rows.new_zeros(()))
    slope = slope if weight is None else slope * weight[target]
    slope = torch.where(is_target, -slope.sum(1, keepdim=True), slope)
    return (slope * _per_sample(grad, rows, reduction)).reshape(x.shape)


@decomposes(aten.multilabel_margin_loss_backward.default)
def multilabel_margin_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    rows, target = torch.atleast_2d(x), torch.atleast_2d(target)
    is_listed = (target < 0).cumsum(1) == 0
    labels = torch.where(is_listed, target, 0)
    # By sample, listed label and other class.
    is_close = 1 - rows.gather(1, labels)[:, :, None] + rows[:, None] > 0
    is_other = is_target.reshape(rows.shape)[:, None] == 0
    active = (is_close & is_listed[:, :, None] & is_other).to(x.dtype)
    slope: Tensor = active.sum(1).scatter_add(1, labels, -active.sum(2))
    return (slope * _per_sample(grad, rows, reduction)).reshape(x.shape)


@decomposes(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [each for each in range(direction.dim()) if each != dim]
    unit = widened(direction) / norms
    along = (grad * unit).sum(others, keepdim=True) if others else grad * unit
    across = (grad - unit * along) * (widened(length) / norms)
    return across.to(direction.dtype), along.to(length.dtype)
