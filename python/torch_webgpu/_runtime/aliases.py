"""Searches the heap for whatever shares a weight's memory, as seldom as it can."""

from __future__ import annotations

import gc
import itertools
import sys
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from .._torch import memory
from .._torch.private import storage_identity
from .alias_status import AliasStatus, Exposure, Witness, at_a_glance, holders_of

#: Searches take at most this share of the time, and may save it up for this many seconds.
_SEARCH_SHARE, _SAVING_SECONDS = 0.02, 60

#: What the last search found of parameters that no call has used yet, such as a later graph's.
foreseen: weakref.WeakKeyDictionary[UntypedStorage, AliasStatus] = weakref.WeakKeyDictionary()


class AliasSearch:
    """Gives one call its statuses, from one search if it needs any."""

    _next_due = -float("inf")

    def __init__(self, arguments: Sequence[Tensor], is_first_call: bool) -> None:
        """Beside the compiling of a graph, a search costs nothing."""
        self._arguments, self._is_free = arguments, is_first_call
        self._heap: _Heap | None = None
        self._has_collected = False

    def status(self, weight: Tensor, is_foreign: bool) -> AliasStatus | None:
        """It is `None` if a search would cost too much just now."""
        if self._heap is None:
            if not self._is_free and time.monotonic() < AliasSearch._next_due:
                return None
            self._heap = self._search()
        status = self._heap.status(weight, is_foreign)
        if status.exposure and status.witnesses and not self._has_collected:
            # What seems to hold it may be garbage.
            self._has_collected, self._heap = True, None
            self._heap = self._search()
            return self._heap.status(weight, is_foreign)
        return status

    def _search(self) -> _Heap:
        started = time.monotonic()
        if self._has_collected:
            gc.collect()
        with memory.without_overrides():
            heap = _Heap(self._arguments)
            foreseen.clear()
            foreseen.update(heap.clear_parameters())
        if not self._is_free:
            debt = (time.monotonic() - started) / _SEARCH_SHARE
            AliasSearch._next_due = max(AliasSearch._next_due, started - _SAVING_SECONDS) + debt
        return heap


class _Heap:
    """The process's CPU tensors and mapped files."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self._arguments = set(map(id, arguments))
        found = _instances(Tensor, UntypedStorage)
        self._tensors = _by_storage(
            each for each in found if isinstance(each, Tensor) and memory.has_host_memory(each)
        )
        firsts = {identity: tensors[0] for identity, tensors in self._tensors.items()}
        self._holders = {identity: memory.storage_holders(x) for identity, x in firsts.items()}
        #: Where the storages of fixed size lie, as those of foreign memory and NumPy's views are.
        self._fixed = {
            identity: memory.bounds(tensor)
            for identity, tensor in firsts.items()
            if not tensor.untyped_storage().resizable()
        }
        self._files: list[tuple[int, int]] = []
        #: Parts of other storages that no tensor lies in.
        self._slices: list[tuple[int, int]] = []
        used = {id(tensor.untyped_storage()) for tensor in firsts.values()}
        for storage in (each for each in found if isinstance(each, UntypedStorage)):
            if memory.is_private_mapping(storage):
                self._files.append(_bounds(storage))
            elif not (id(storage) in used or storage.resizable() or storage.device.type != "cpu"):
                self._slices.append(_bounds(storage))
        self._loosely_held = _held_from_outside(
            [
                tensor
                for identity, bounds in self._fixed.items()
                if self._holders[identity] and not self._is_mapped(*bounds)
                for tensor in self._tensors[identity]
                if not self._is_weight(tensor)
            ]
        )

    def clear_parameters(self) -> Iterable[tuple[UntypedStorage, AliasStatus]]:
        """The statuses of those that would take a search, and that nothing exposes."""
        for identity, family in self._tensors.items():
            weight = next((each for each in family if isinstance(each, Parameter)), None)
            is_mapped = identity in self._fixed and self._is_mapped(*self._fixed[identity])
            if weight is not None and not weight.is_shared():
                needs_search = is_mapped or not at_a_glance(weight)
                if needs_search and not (status := self.status(weight, is_mapped)).exposure:
                    yield weight.untyped_storage(), status

    def status(self, weight: Tensor, is_foreign: bool) -> AliasStatus:
        identity, (start, end) = storage_identity(weight), memory.bounds(weight)
        family = self._tensors.get(identity, [])
        aliases = [each for each in family if each is not weight]
        if len(aliases) == len(family):
            # `gc.freeze` has hidden it, and perhaps its views.
            return AliasStatus(Exposure.HIDDEN, holders_of(weight))
        if is_foreign and not self._is_mapped(start, end):
            return AliasStatus(Exposure.FOREIGN)
        overlapping = [
            tensor
            for other, (first, last) in self._fixed.items()
            if first < end and start < last and other != identity
            for tensor in self._tensors[other]
        ]
        is_complete = self._holders[identity] == len(aliases)
        is_sliced = not is_complete and any(a < end and start < b for a, b in self._slices)
        exposure = self._export_of(family)
        if overlapping or is_sliced or self._may_be_views(identity, aliases, is_foreign):
            exposure = Exposure.VIEWED
        witnesses = [
            Witness(weakref.ref(each), storage_identity(each), self._native_holders(each))
            for each in (family if aliases else []) + overlapping
        ]
        return AliasStatus(
            exposure,
            (self._holders[identity], holders_of(weight)[1]),
            witnesses,
            may_move=is_foreign and not exposure,
            is_lasting=is_complete or exposure is not None,
        )

    def _is_mapped(self, start: int, end: int) -> bool:
        return any(first <= start and end <= last for first, last in self._files)

    def _is_weight(self, tensor: Tensor) -> bool:
        return isinstance(tensor, Parameter) or id(tensor) in self._arguments

    def _may_be_views(self, identity: int, aliases: list[Tensor], is_foreign: bool) -> bool:
        """Foreign memory would have to move, which it may do only under other weights."""
        if is_foreign:
            return not all(memory.CAN_SWAP and self._is_weight(each) for each in aliases)
        return identity in self._fixed and any(id(each) in self._loosely_held for each in aliases)

    def _native_holders(self, tensor: Tensor) -> int:
        is_argument = id(tensor) in self._arguments
        return holders_of(tensor)[1] if is_argument else memory.native_holders(tensor)

    def _export_of(self, family: list[Tensor]) -> Exposure | None:
        """DLPack holds a tensor just as autograd does, but is seldom given a weight or a view."""
        views = Counter(id(memory.base_of(each)) for each in family)
        held = [
            each
            for each in family
            if self._native_holders(each) > views[id(each)] and not memory.is_in_a_graph(each)
        ]
        if any(not self._is_weight(each) and memory.base_of(each) is None for each in held):
            return Exposure.VIEWED
        return Exposure.HELD if held else None


def _bounds(storage: UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _by_storage(tensors: Iterable[Tensor]) -> dict[int, list[Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[storage_identity(tensor)].append(tensor)
    return groups


def _instances(*classes: type) -> list[Any]:
    """`isinstance` would be slow, and would run the code of any object that poses as another."""
    family = list(classes)
    for each in family:
        family.extend(type.__subclasses__(each))
    is_wanted, everything = set(map(id, family)).__contains__, gc.get_objects()
    return list(itertools.compress(everything, map(is_wanted, map(id, map(type, everything)))))


def _held_from_outside(tensors: list[Tensor]) -> set[int]:
    """The ids of those with a reference that the collector cannot see, as a NumPy array's is."""
    if not tensors:
        return set()
    # The last has only references that are seen, and so shows how many the counting adds.
    tensors.append(torch.empty(0, device="cpu"))
    is_wanted = set(map(id, tensors)).__contains__
    seen = Counter(filter(is_wanted, map(id, gc.get_referents(*gc.get_objects()))))
    unseen = [sys.getrefcount(each) - seen[id(each)] for each in tensors]
    return {id(each) for each, count in zip(tensors, unseen, strict=True) if count > unseen[-1]}
