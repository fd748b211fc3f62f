"""Distances between rows. The differences fuse into the reduction, so they are never stored."""

import math

import torch
from torch import Tensor

from .registry import aten, decomposes


@decomposes(aten._cdist_forward.default)
def cdist(left: Tensor, right: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    differences = left.unsqueeze(-2) - right.unsqueeze(-3)
    if left.shape[-1] == 0:
        return differences.sum(-1)
    distances: Tensor = torch.linalg.vector_norm(differences, p, dim=-1)
    return distances.contiguous()


@decomposes(aten._cdist_backward.default)
def cdist_backward(grad: Tensor, left: Tensor, right: Tensor, p: float, result: Tensor) -> Tensor:
    differences, distances = left.unsqueeze(-2) - right.unsqueeze(-3), result.unsqueeze(-1)
    slope = differences.sign()
    if p == math.inf:
        slope = slope * (differences.abs() == distances)
    elif p == 0:
        slope = torch.zeros_like(slope)
    elif p != 1:
        slope = torch.where(slope == 0, 0, slope * (differences.abs() / distances) ** (p - 1))
    return (grad.unsqueeze(-1) * slope).sum(-2)


def _pairs(x: Tensor) -> tuple[Tensor, ...]:
    indices: Tensor = aten.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return indices.unbind()


@decomposes(aten._pdist_forward.default)
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    return cdist(x, x, p)[_pairs(x)]


@decomposes(aten._pdist_backward.default)
def pdist_backward(grad: Tensor, x: Tensor, p: float, result: Tensor) -> Tensor:
    def square(values: Tensor) -> Tensor:
        upper = x.new_zeros(x.shape[0], x.shape[0]).index_put(_pairs(x), values)
        return upper + upper.t()

    return cdist_backward(square(grad), x, x, p, square(result))
