"""Writes to an expanded tensor, in which many elements are one. Eager allows a few such."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

#: The in-place ops that eager does not refuse.
ALLOWED = ("fill_", "zero_", "masked_fill_", "index_fill_", "index_put_")

OVERLAP = (
    "unsupported operation: more than one element of the written-to tensor refers to a single "
    "memory location."
)


def expanded_dims(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """An empty tensor has none."""
    return [] if 0 in shape else [d for d, n in enumerate(shape) if n > 1 and not strides[d]]


def after_write(x: Tensor, dims: Sequence[int], write: Callable[[Tensor], object]) -> Tensor:
    """What `write(x)` would leave in memory, with one element along each of the expanded `dims`."""
    new = x.clone(memory_format=torch.contiguous_format)
    write(new)
    is_changed = ((new != x) & ~(new.isnan() & x.isnan())) | (new.signbit() != x.signbit())
    for dim in dims:
        new = new.gather(dim, is_changed.int().argmax(dim, keepdim=True))
        is_changed = is_changed.any(dim, keepdim=True)
    return new
