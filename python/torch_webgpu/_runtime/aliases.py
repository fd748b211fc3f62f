"""Finds out whether anything could write to a weight's memory without going through PyTorch.

An array that NumPy or DLPack made of a tensor holds a Python tensor on the same storage. So a
storage that no other tensor holds has no such view, and otherwise its tensors are looked at.
"""

from __future__ import annotations

import gc
import itertools
import operator
import sys
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from .._torch_private import memory, storage_identity

#: Searching the heap again for a storage that is known takes at most this share of the time.
_SEARCH_SHARE = 0.02


class Exposure(Enum):
    """Why a weight can change unseen, and how to end that."""

    SHARED = "lies in shared memory or in a file of its own", "give it a copy with .clone()"
    FOREIGN = "lies in memory that PyTorch does not own", "give it a copy with .clone()"
    VIEWED = "has a NumPy array or another view of its memory", "delete that view, or copy it"
    HIDDEN = "has views that gc.freeze() may have hidden", "call the model once before that"
    EXPORTED = "may have a DLPack view of its memory", "delete that view, or copy it"


@dataclass(frozen=True)
class Verdict:
    exposure: Exposure | None
    #: Whether it lies in a file's private mapping, which nothing else uses.
    may_move: bool
    #: What the verdict rests on: the weight's holders, and other tensors with theirs.
    holders: tuple[int, int]
    others: Sequence[tuple[weakref.ref[Tensor], int]] = ()
    #: Whether it can be used again. A view could take the place of a holder that was not found.
    is_lasting: bool = True

    def holds(self, weight: Tensor) -> bool:
        # Only a holder that leaves can end an exposure, and only a new one can begin one.
        fewer, more = self.holders, _holders(weight)
        if not self.exposure:
            fewer, more = more, fewer
        return all(map(operator.le, fewer, more)) and all(
            (tensor := other()) is not None
            and (tensor.requires_grad or memory.native_holders(tensor) == count)
            for other, count in self.others
        )


def _holders(weight: Tensor) -> tuple[int, int]:
    native = memory.native_holders(weight) - memory.holders_of_an_argument(weight)
    return memory.storage_holders(weight), max(native, 0)


def at_a_glance(weight: Tensor) -> Verdict | None:
    """The verdict, if it takes no search."""
    if weight.is_shared():
        return Verdict(Exposure.SHARED, False, (0, 0))
    # A view holds its base, which is harmless if nothing else does.
    base = memory.base_of(weight)
    has_lone_base = (
        base is not None
        and storage_identity(base) == storage_identity(weight)
        and memory.native_holders(base) == 1
    )
    harmless = (int(has_lone_base), 0)
    return (
        Verdict(None, False, harmless, is_lasting=False) if _holders(weight) == harmless else None
    )


class Census:
    """Gives one call its verdicts, from one search of the heap if it needs any."""

    _next_due = 0.0

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self._arguments = arguments
        self._heap: _Heap | None = None
        self._has_collected = False

    def is_affordable(self) -> bool:
        return self._heap is not None or time.monotonic() >= Census._next_due

    def verdict(self, weight: Tensor, is_foreign: bool) -> Verdict:
        verdict = self._searched().verdict(weight, is_foreign)
        if verdict.exposure and verdict.others and not self._has_collected:
            # What seems to hold it may be garbage.
            self._has_collected, self._heap = True, None
            return self.verdict(weight, is_foreign)
        return verdict

    def _searched(self) -> _Heap:
        if self._heap is None:
            started = time.monotonic()
            if self._has_collected:
                gc.collect()
            with memory.without_overrides():
                self._heap = _Heap(self._arguments)
            Census._next_due = started + (time.monotonic() - started) / _SEARCH_SHARE
        return self._heap


class _Heap:
    """The process's CPU tensors and mapped files."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        self._arguments = set(map(id, arguments))
        found = _instances(Tensor, torch.UntypedStorage)
        self._files = [
            (each.data_ptr(), each.data_ptr() + each.nbytes())
            for each in found
            if isinstance(each, torch.UntypedStorage) and memory.is_private_mapping(each)
        ]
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
        self._loosely_held = _held_from_outside(
            [self._tensors[identity] for identity in self._fixed if self._holders[identity]]
        )

    def verdict(self, weight: Tensor, is_foreign: bool) -> Verdict:
        identity, (start, end) = storage_identity(weight), memory.bounds(weight)
        family = self._tensors.get(identity, [])
        aliases = [each for each in family if each is not weight]
        if len(aliases) == len(family):
            # `gc.freeze` has hidden it, and perhaps its views.
            return Verdict(Exposure.HIDDEN, False, _holders(weight))
        if is_foreign and not any(first <= start and end <= last for first, last in self._files):
            return Verdict(Exposure.FOREIGN, False, (0, 0))
        overlapping = [
            tensor
            for other, (first, last) in self._fixed.items()
            if first < end and start < last and other != identity
            for tensor in self._tensors[other]
        ]
        exposure = None
        if overlapping or (identity in self._fixed and self._may_be_views(aliases, is_foreign)):
            exposure = Exposure.VIEWED
        elif self._may_be_exported(family):
            exposure = Exposure.EXPORTED
        return Verdict(
            exposure,
            may_move=is_foreign and not exposure,
            holders=(self._holders[identity], _holders(weight)[1]),
            others=[(weakref.ref(x), memory.native_holders(x)) for x in aliases + overlapping],
            is_lasting=exposure is not None or self._holders[identity] == len(aliases),
        )

    def _may_be_views(self, aliases: list[Tensor], is_foreign: bool) -> bool:
        """Foreign memory would have to move, which it may do only under other weights."""
        if is_foreign and not memory.CAN_SWAP:
            return bool(aliases)
        return any(
            is_foreign or id(each) in self._loosely_held
            for each in aliases
            if not (isinstance(each, torch.nn.Parameter) or id(each) in self._arguments)
        )

    def _may_be_exported(self, family: list[Tensor]) -> bool:
        """Autograd holds a tensor that requires grad, and `__dlpack__` refuses one."""
        views = Counter(id(memory.base_of(each)) for each in family)
        return any(
            memory.native_holders(each) - views[id(each)]
            > (memory.holders_of_an_argument(each) if id(each) in self._arguments else 0)
            for each in family
            if not each.requires_grad
        )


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


def _held_from_outside(groups: list[list[Tensor]]) -> set[int]:
    """The ids of those with a reference that the collector cannot see, as a NumPy array's is."""
    if not groups:
        return set()
    # The last has only references that are seen, and so shows how many the counting adds.
    groups = [*groups, [torch.empty(0, device="cpu")]]
    tensors = tuple(tensor for group in groups for tensor in group)
    seen = Counter(map(id, gc.get_referents(*gc.get_referrers(*tensors))))
    unseen = [sys.getrefcount(each) - seen[id(each)] for each in tensors]
    return {id(each) for each, count in zip(tensors, unseen, strict=True) if count > unseen[-1]}
