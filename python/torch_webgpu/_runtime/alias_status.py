"""Whether anything could write to a weight's memory without going through PyTorch.

An array that NumPy or DLPack made of a tensor holds a Python tensor on the same storage. So a
storage that no other tensor holds has no such view. For any other, `aliases` looks at its tensors.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from torch import Tensor

from .._torch import memory
from .._torch.private import storage_identity


class Exposure(Enum):
    """Why a weight can change unseen, and how to end that."""

    SHARED = "lies in shared memory or in a file of its own", "give it a copy with .clone()"
    FOREIGN = "lies in memory that PyTorch does not own", "give it a copy with .clone()"
    VIEWED = "has a view, such as a NumPy array or a state_dict's tensor", "delete that view"
    HIDDEN = "has views that gc.freeze() may have hidden", "call the model once before that"
    HELD = "is held by a DLPack view, or by an autograd graph that looks the same", "delete that"


@dataclass(frozen=True)
class Witness:
    """A tensor that a status rests on, with its storage and its native holders at the time."""

    tensor: weakref.ref[Tensor]
    identity: int
    holders: int


@dataclass(frozen=True)
class AliasStatus:
    exposure: Exposure | None
    #: How many other tensors held the weight's storage, and how often C++ held the weight.
    holders: tuple[int, int] = (0, 0)
    witnesses: Sequence[Witness] = ()
    #: Whether it lies in a file's private mapping, which nothing else uses.
    may_move: bool = False
    #: Whether it can be used again. A view could take the place of a holder that was not found.
    is_lasting: bool = True

    def holds(self, weight: Tensor) -> bool:
        now = holders_of(weight)
        pairs = list(zip(self.holders, now, strict=True))
        for witness in self.witnesses:
            tensor = witness.tensor()
            if tensor is None or storage_identity(tensor) != witness.identity:
                return False
            if not tensor.requires_grad:
                count = now[1] if tensor is weight else memory.native_holders(tensor)
                pairs.append((witness.holders, count))
        # Only a holder that leaves can end an exposure, and only a new one can begin one.
        return all(then <= now if self.exposure else now <= then for then, now in pairs)


def holders_of(weight: Tensor) -> tuple[int, int]:
    native = memory.native_holders(weight) - memory.holders_of_an_argument(weight)
    return memory.storage_holders(weight), max(native, 0)


def at_a_glance(weight: Tensor) -> AliasStatus | None:
    """The status, if it takes no search."""
    if weight.is_shared():
        return AliasStatus(Exposure.SHARED)
    # A view holds its base, which is harmless if nothing else does.
    base = memory.base_of(weight)
    has_lone_base = (
        base is not None
        and storage_identity(base) == storage_identity(weight)
        and memory.native_holders(base) == 1
    )
    harmless = (int(has_lone_base), 0)
    return AliasStatus(None, harmless, is_lasting=False) if holders_of(weight) == harmless else None
