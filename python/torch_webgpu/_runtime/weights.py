"""Keeps CPU weights on the GPU, and notices when they change.

A weight's storage is marked copy-on-write, a mark that every write through PyTorch clears: also
those through `.data` and fused optimizers, which leave the version counter alone. There is one
record a storage, for all graphs, so that the graph that renews a mark hides nothing from another.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence

import torch

from .. import _native
from .._torch_private import address, is_unwritten, storage_identity, watch_for_writes

#: For each watched storage, the GPU's copy of each part of it, by offset, dtype and length.
_copies: dict[int, dict[Hashable, _native.Storage]] = {}
#: What `find_all` found, until any copy changes.
_lists: dict[Hashable, list[_native.Storage]] = {}
MOST_LISTS = 64
_renewing = threading.Lock()


def invalidate() -> None:
    """Uploads every weight again at its next use.

    Call this after a write that PyTorch cannot see: one through a NumPy array, a DLPack capsule or
    a pointer that was taken before the model's last call.
    """
    with _renewing:
        _lists.clear()
        for copies in list(_copies.values()):
            copies.clear()


def find(tensor: torch.Tensor, nbytes: int) -> _native.Storage | None:
    """The GPU's copy of the `nbytes` where `tensor` starts, if it has a current one."""
    if is_unwritten(tensor) and (copies := _copies.get(storage_identity(tensor))):
        return copies.get((tensor.storage_offset(), tensor.dtype, nbytes))
    return None


def find_all(
    tensors: Sequence[torch.Tensor], kinds: tuple[tuple[torch.dtype, int], ...]
) -> list[_native.Storage] | None:
    """As `find` for each tensor, which has the dtype and the bytes in `kinds`, but much faster."""
    if not all(map(is_unwritten, tensors)):
        return None
    key = (*map(storage_identity, tensors), *map(torch.Tensor.storage_offset, tensors), kinds)
    if (known := _lists.get(key)) is not None:
        return known
    with _renewing:
        each = (find(tensor, nbytes) for tensor, (_, nbytes) in zip(tensors, kinds, strict=True))
        found = [storage for storage in each if storage is not None]
        if len(found) < len(tensors):
            return None
        if len(_lists) >= MOST_LISTS:
            _lists.clear()
        _lists[key] = found
        return found


def keep_rearranged(
    tensor: torch.Tensor,
    form: Hashable,
    nbytes: int,
    rearrange: Callable[[], torch.Tensor],
) -> _native.Storage | None:
    """As `find` and then `keep`, for a weight that a program wants in another `form`."""
    key = (tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride(), form)
    found = _copies.get(storage_identity(tensor), {}).get(key) if is_unwritten(tensor) else None
    return found or _upload(tensor, key, nbytes, rearrange)


def keep(tensor: torch.Tensor, nbytes: int) -> _native.Storage | None:
    """Uploads a weight, unless another process could change it unseen."""
    return _upload(tensor, (tensor.storage_offset(), tensor.dtype, nbytes), nbytes, lambda: tensor)


def _upload(
    tensor: torch.Tensor, key: Hashable, nbytes: int, contents: Callable[[], torch.Tensor]
) -> _native.Storage | None:
    if nbytes == 0 or tensor.is_shared():
        return None
    with _renewing:
        _lists.clear()
        if not is_unwritten(tensor):
            _copies.get(storage_identity(tensor), {}).clear()
            watch_for_writes(tensor)
        identity = storage_identity(tensor)
        if identity not in _copies:
            _copies[identity] = {}
            weakref.finalize(tensor.untyped_storage(), _forget, identity).atexit = False
        source = contents()
        copy = _copies[identity][key] = _native.upload(address(source), nbytes)
        return copy


def _forget(identity: int) -> None:
    _lists.clear()
    del _copies[identity]
