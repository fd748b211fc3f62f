"""Where a tensor lives, and how it lies in its storage."""

import math
from collections.abc import Sequence

import torch

#: The type of `torch.device` whose tensors live on the GPU.
DEVICE_TYPE = "webgpu"
#: Kernels count elements in 32 bits.
MOST_ELEMENTS = 2**31 - 1


def is_on_device(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu and tensor.device.type == DEVICE_TYPE


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether its values are the negatives or the conjugates of what its memory holds."""
    return tensor.is_neg() or tensor.is_conj()


def unexpanded(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """The view that has one element of each dimension that `strides` expand."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]


def restrided(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """A copy with these strides. A dimension that they expand holds one element."""
    source = unexpanded(tensor.detach(), strides)
    return source.new_empty_strided(source.shape, strides).copy_(source)


def lies_as(tensor: torch.Tensor, strides: Sequence[int]) -> bool:
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(size <= 1 or have == want for size, have, want in pairs)


def span(tensor: torch.Tensor) -> int:
    """How many elements lie from its first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((n - 1) * step for n, step in steps) if tensor.numel() else 0


def relocated(tensor: torch.Tensor) -> torch.Tensor:
    """The same view of a copy of the memory that it spans."""
    copy = tensor.detach().as_strided((span(tensor),), (1,)).clone()
    return copy.as_strided(tensor.shape, tensor.stride())


def check_storage(tensor: torch.Tensor, nbytes: int) -> None:
    """Guards fix sizes and strides, but a storage can shrink under a tensor unseen."""
    if int(tensor.storage_offset()) * tensor.itemsize + nbytes > tensor.untyped_storage().nbytes():
        raise ValueError(
            f"A tensor of shape {tuple(tensor.shape)} reaches past the end of its storage. "
            "Fix: pass a tensor whose storage has not been freed or shrunk."
        )


def check_size(shape: Sequence[int], span: int = 0) -> None:
    """`span` counts the elements of a storage from a tensor's first to its last."""
    if max(math.prod(shape), span) > MOST_ELEMENTS:
        raise ValueError(
            f"A tensor of shape {tuple(shape)} spans {max(math.prod(shape), span):,} elements, and "
            f"the most is {MOST_ELEMENTS:,}. Fix: split the tensor, or use a smaller batch."
        )


def suggested_format(x: torch.Tensor) -> torch.memory_format:
    """Channels-last if its strides are in that order, as eager's kernels judge it."""
    return torch._prims_common.suggest_memory_format(x)
