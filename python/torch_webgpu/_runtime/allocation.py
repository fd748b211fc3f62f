"""Fresh tensors of the webgpu device, and the buffer that a tensor lies in."""

import torch

from .. import _native
from .._artifact import Layout
from .._torch.dtypes import COMPLEX
from .._torch.layout import is_on_device
from .._torch.private import address, storage_identity

#: As `RANGE_BITS` in the runtime has it.
ADDRESSES_PER_STORAGE = 1 << 36

_DLPACK_CODES = {torch.bool: 6, torch.uint8: 1, torch.bfloat16: 4} | dict.fromkeys(COMPLEX, 5)
_DLPACK_CODES |= dict.fromkeys((torch.uint16, torch.uint32, torch.uint64), 1)
_DLPACK_CODES |= {torch.float8_e4m3fn: 10, torch.float8_e4m3fnuz: 11, torch.float8_e5m2: 12}
_DLPACK_CODES |= {torch.float8_e5m2fnuz: 13, torch.float8_e8m0fnu: 14}


def allocator(layout: Layout) -> _native.Allocator:
    """Each call of it gives a new tensor with that layout."""
    code = _DLPACK_CODES.get(layout.dtype, 2 if layout.dtype.is_floating_point else 0)
    element = (code, 8 * layout.dtype.itemsize)
    return _native.Allocator(layout.shape, layout.strides, element, layout.nbytes)


def memory_of(tensor: torch.Tensor) -> int:
    """Equal for tensors in one buffer. DLPack gives the same buffer a second storage."""
    if is_on_device(tensor) and tensor.numel():
        return -(address(tensor) // ADDRESSES_PER_STORAGE)
    return storage_identity(tensor)
