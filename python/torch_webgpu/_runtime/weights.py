"""Keeps CPU weights on the GPU, and notices when they change.

A weight's storage is marked copy-on-write, a mark that every write through PyTorch clears: also
those through `.data` and fused optimizers, which leave the version counter alone. Where a write
could get past the mark, each call compares a digest of the weight instead. There is one record a
storage, for all graphs, so that the graph that renews a mark hides nothing from another.

On unified memory the GPU can read a weight in place. It then holds the memory as a copy-on-write
clone, so a write moves the weight. That would strand a raw pointer to it, so this is done only for
memory that we have just moved the weight into, and that no one has asked the address of.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .. import _native
from .._torch import memory
from .._torch.layout import check_storage, relocated, span
from .._torch.memory import is_marked
from .._torch.private import address, storage_identity
from . import other_threads
from .alias_status import AliasStatus, Exposure, at_a_glance
from .aliases import AliasSearch, foreseen

MOST_LISTS = 64
#: Autograd often holds a weight for a while, so that is worth a warning only from these on.
_NOTABLE_BYTES, _NOTABLE_CALLS = 1 << 20, 10
#: A driver allows few buffers in the host's memory, so smaller weights are copied.
_SHARED_BYTES = 1 << 20


@dataclass
class _Copy:
    storage: _native.Storage
    #: Of the memory that it was made from, if that may have to be compared.
    digest: int | None
    serial: int
    #: Whether it must be compared once, although the mark is whole.
    is_doubted: bool = False


@dataclass(eq=False)
class _Record:
    #: The GPU's copy of each part of the storage, by its place and form.
    copies: dict[Hashable, _Copy] = field(default_factory=dict)
    #: Whether the storage was marked, with nothing that could write past the mark.
    is_watched: bool = False
    #: Whether it has been watched ever since it moved, so that no raw pointer to it can exist.
    is_private: bool = False
    status: AliasStatus | None = None
    comparisons: int = 0
    #: Memory that the storage has left, and that a raw pointer may still reach.
    kept: list[object] = field(default_factory=list)


_records: dict[int, _Record] = {}
#: Those that were marked while one of `other_threads.suspects` was at work.
_contested: weakref.WeakSet[_Record] = weakref.WeakSet()
#: What `find_all` found, and the positions that it must compare, until any copy changes.
_lists: dict[Hashable, tuple[list[_native.Storage], list[int]]] = {}
#: A signal handler or a finalizer may call a model while its thread holds this.
_renewing = threading.RLock()
_explained: set[Exposure] = set()
#: A number that is higher than the serial of every copy so far.
next_serial = itertools.count().__next__


def invalidate() -> None:
    """Uploads every weight again at its next use.

    Call this after a write through a raw pointer, such as that of `data_ptr()`, which was taken
    before the model's last call.
    """
    give_back(0)


def give_back(serial: int) -> bool:
    """Frees every copy, and says whether any was made before `next_serial` gave this."""
    with _renewing:
        _lists.clear()
        serials = []
        for record in list(_records.values()):
            serials += [copy.serial for copy in record.copies.values()]
            record.copies = {}
        return min(serials, default=serial) < serial


def heed_other_threads() -> None:
    """Every call begins with this, so that it sees the writes that have ended."""
    if other_threads.suspects:
        with _renewing:
            if other_threads.release_moved():
                _lists.clear()
                for record in _contested:
                    for copy in record.copies.values():
                        copy.is_doubted = True
            if not other_threads.suspects:
                _contested.clear()


def find(tensor: Tensor, nbytes: int) -> _native.Storage | None:
    """The GPU's copy of the `nbytes` where `tensor` starts, if it has a current one."""
    if (record := _records.get(storage_identity(tensor))) is None:
        return None
    return _current(tensor, record, (tensor.storage_offset(), tensor.dtype, nbytes))


def _current(tensor: Tensor, record: _Record, key: Hashable) -> _native.Storage | None:
    # In this order, a mark that another thread is renewing never vouches for an old copy.
    is_whole, is_watched, copy = is_marked(tensor), record.is_watched, record.copies.get(key)
    if copy is None or (is_watched and not is_whole):
        return None
    if copy.is_doubted or not is_watched:
        with _renewing:
            if copy.digest is None or copy.digest != _digest(tensor):
                _lists.clear()
                record.copies.pop(key, None)
                return None
            copy.is_doubted = False
            record.comparisons += 1
        if record.comparisons == _NOTABLE_CALLS and tensor.nbytes >= _NOTABLE_BYTES:
            _explain(tensor, record.status.exposure if record.status else None)
    return copy.storage


def find_all(
    tensors: Sequence[Tensor], kinds: tuple[tuple[torch.dtype, int], ...]
) -> list[_native.Storage] | None:
    """As `find` for each tensor, which has the dtype and the bytes in `kinds`, but much faster.

    It is also `None` if one that is compared could perhaps be watched from now on.
    """
    marks = bytes(map(is_marked, tensors))
    key = (*map(storage_identity, tensors), *map(Tensor.storage_offset, tensors), marks, kinds)
    if (known := _lists.get(key)) is not None:
        storages, compared = known
        are_current = (_is_exposed(tensors[n]) and find(tensors[n], kinds[n][1]) for n in compared)
        return storages if all(are_current) else None
    with _renewing:
        storages, compared = [], []
        for number, (tensor, (_, nbytes)) in enumerate(zip(tensors, kinds, strict=True)):
            if (storage := find(tensor, nbytes)) is None:
                return None
            if not _records[storage_identity(tensor)].is_watched:
                if not _is_exposed(tensor):
                    return None
                compared.append(number)
            storages.append(storage)
        if len(_lists) >= MOST_LISTS:
            _lists.clear()
        if marks == bytes(map(is_marked, tensors)):
            _lists[key] = storages, compared
        return storages


def _is_exposed(tensor: Tensor) -> bool:
    status = _records[storage_identity(tensor)].status
    return status is not None and status.exposure is not None and status.holds(tensor)


def keep(tensor: Tensor, nbytes: int, search: AliasSearch) -> _native.Storage:
    """The GPU's copy of a weight, which is uploaded unless it has a current one."""
    key = (tensor.storage_offset(), tensor.dtype, nbytes)
    return _keep(tensor, key, nbytes, lambda same: same, search)


def keep_rearranged(
    tensor: Tensor,
    form: Hashable,
    nbytes: int,
    rearrange: Callable[[Tensor], Tensor],
    search: AliasSearch,
) -> _native.Storage:
    """As `keep`, for a weight that a program wants in another `form`."""
    key = (tensor.storage_offset(), tensor.dtype, tensor.shape, tensor.stride(), form)
    return _keep(tensor, key, nbytes, rearrange, search)


def _keep(
    tensor: Tensor,
    key: Hashable,
    nbytes: int,
    rearrange: Callable[[Tensor], Tensor],
    search: AliasSearch,
) -> _native.Storage:
    record = _records.get(storage_identity(tensor))
    if record and record.is_watched and (found := _current(tensor, record, key)) is not None:
        return found
    check_storage(tensor, span(tensor) * tensor.itemsize)
    with _renewing:
        record = _record_of(tensor)
        if not (record.is_watched and is_marked(tensor)):
            record = _watch(tensor, record, search)
        if (found := _current(tensor, record, key)) is not None:
            return found
        _lists.clear()
        # A digest must be of just the bytes that go up, whatever writes meanwhile.
        source = tensor if record.is_watched else relocated(tensor)
        digest = _digest(source) if record in _contested or not record.is_watched else None
        source = rearrange(source)
        storage = None
        if record.is_private and source is tensor and digest is None and nbytes >= _SHARED_BYTES:
            snapshot = memory.snapshot(tensor)
            storage = _native.share(address(snapshot), nbytes, snapshot)
        storage = storage or _native.upload(address(source), nbytes)
        record.copies[key] = _Copy(storage, digest, next_serial())
        return storage


def _record_of(tensor: Tensor) -> _Record:
    identity = storage_identity(tensor)
    if identity not in _records:
        _records[identity] = _Record()
        weakref.finalize(tensor.untyped_storage(), _forget, identity).atexit = False
    return _records[identity]


def _forget(identity: int) -> None:
    _lists.clear()
    del _records[identity]


def _watch(tensor: Tensor, record: _Record, search: AliasSearch) -> _Record:
    """Marks the storage, unless something could write past the mark. It may get a new record."""
    if record.is_watched:
        _lists.clear()
        record.copies, record.is_watched, record.is_private = {}, False, False
    status = _judge(tensor, record, search)
    if status is None:
        return record
    if has_moved := status.may_move:
        old = memory.move_to_own_memory(tensor)
        record, status = _record_of(tensor), dataclasses.replace(status, may_move=False)
        record.kept.append(old)
        memory.mark(tensor, record.kept.append)
    record.status = status
    if status.exposure is not Exposure.HELD:
        _explain(tensor, status.exposure)
    if not status.exposure and status.holds(tensor):
        _trust(record)
        record.is_private = has_moved
    return record


def _judge(tensor: Tensor, record: _Record, search: AliasSearch) -> AliasStatus | None:
    """If the status is that nothing exposes it and it need not move, it is now marked."""
    mark = functools.partial(memory.mark, tensor, record.kept.append)
    status = record.status or foreseen.pop(tensor.untyped_storage(), None)
    if not (status and status.is_lasting and status.holds(tensor)) or tensor.is_shared():
        status = at_a_glance(tensor)
    if status and (status.exposure or status.may_move or mark()):
        return status
    # Marking is the only way to tell foreign memory. The mark alone vouches for nothing.
    is_own = tensor.untyped_storage().resizable() or mark()
    status = search.status(tensor, is_foreign=not is_own)
    if status and is_own and not status.exposure:
        mark()
    return status


def _trust(record: _Record) -> None:
    """For a storage that has just been marked."""
    _lists.clear()
    for copy in record.copies.values():
        copy.is_doubted = True
    if busy := other_threads.busy():
        other_threads.suspects.update(busy)
        _contested.add(record)
    record.is_watched = True


def _digest(tensor: Tensor) -> int:
    check_storage(tensor, nbytes := span(tensor) * tensor.itemsize)
    return _native.digest(address(tensor), nbytes)


def _explain(tensor: Tensor, exposure: Exposure | None) -> None:
    if exposure is None or exposure in _explained:
        return
    _explained.add(exposure)
    cause, fix = exposure.value
    warnings.warn(
        f"A weight of shape {tuple(tensor.shape)} {cause}, so it can change unseen. Each call of "
        f"the compiled model compares such weights with their last values, which is slower. "
        f'Fix: {fix}, or move the model to device="webgpu".',
        stacklevel=1,
    )
