"""Fresh tensors of the webgpu device."""

import torch

from .. import _native
from .._artifact import Layout

#: As `RANGE_BITS` in the runtime has it.
ADDRESSES_PER_STORAGE = 1 << 36

_DLPACK_CODES = {torch.bool: 6, torch.uint8: 1, torch.bfloat16: 4}


def allocator(layout: Layout) -> _native.Allocator:
    """Each call of it gives a new tensor with that layout."""
    code = _DLPACK_CODES.get(layout.dtype, 2 if layout.dtype.is_floating_point else 0)
    element = (code, 8 * layout.dtype.itemsize)
    return _native.Allocator(layout.shape, layout.strides, element, layout.nbytes)
