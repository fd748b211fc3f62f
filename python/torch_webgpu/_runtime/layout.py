"""Where a buffer lives and how it lies, and fresh tensors for such a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import torch

from .. import _native

#: The type of `torch.device` whose tensors live on the GPU.
DEVICE_TYPE = "webgpu"
#: As `RANGE_BITS` in the runtime has it.
ADDRESSES_PER_STORAGE = 1 << 36

_DLPACK_CODES = {torch.bool: 6, torch.uint8: 1, torch.bfloat16: 4}


class Home(Enum):
    """Where a buffer's contents live between calls."""

    HOST = auto()
    #: On the host, with a copy kept on the GPU.
    WEIGHT = auto()
    #: On the host, with a copy kept on the GPU at four bits a value.
    PACKED_INT4 = auto()
    #: On the GPU only, behind a stand-in tensor.
    HANDLE = auto()
    #: On the GPU only, as a tensor of the webgpu device.
    DEVICE = auto()


@dataclass(frozen=True)
class Layout:
    """A buffer at one call's sizes."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    nbytes: int
    home: Home

    @cached_property
    def new_on_device(self) -> _native.Allocator:
        code = _DLPACK_CODES.get(self.dtype, 2 if self.dtype.is_floating_point else 0)
        element = (code, 8 * self.dtype.itemsize)
        return _native.Allocator(self.shape, self.strides, element, self.nbytes)


def is_on_device(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu and tensor.device.type == DEVICE_TYPE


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
