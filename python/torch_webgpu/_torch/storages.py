"""Changes the memory behind a storage, and so behind all its views at once."""

import ctypes
from typing import Any

import torch

#: The words of a `StorageImpl` that hold its `DataPtr`, and then its size.
_FIRST_WORD, _WORDS = 2, 5


def swap_memory(one: torch.UntypedStorage, other: torch.UntypedStorage) -> None:
    """Exchanges the memory and the sizes of two storages of one device."""
    if not hasattr(one, "_swap_data_ptr_"):
        return _swap_fields(one, other)
    # PyTorch swaps unequal sizes only if one of them is zero.
    spare = one.new()
    for first, second in ((one, spare), (one, other), (other, spare)):
        first._swap_data_ptr_(second)
    return None


def _swap_fields(one: torch.UntypedStorage, other: torch.UntypedStorage) -> None:
    """For the releases before `_swap_data_ptr_`. The layout is checked before it is trusted."""
    fields: list[Any] = []
    for storage in (one, other):
        words = (ctypes.c_uint64 * _WORDS).from_address(storage._cdata + 8 * _FIRST_WORD)
        if (words[0], words[-1]) != (storage.data_ptr(), storage.nbytes()):
            raise RuntimeError(
                "This build of PyTorch cannot resize a webgpu storage. Fix: upgrade PyTorch, or "
                "make a new tensor of the size that you need."
            )
        fields.append(words)
    fields[0][:], fields[1][:] = fields[1][:], fields[0][:]
