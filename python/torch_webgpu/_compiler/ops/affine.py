"""Recognizes tensors of integers that count along an axis, such as `arange(n) + start`."""

import torch

from ..ir import scalar
from ..ir.high_ir import Map
from ..ir.index import Index
from ..ir.scalar import Apply, Cast, Const, Position, Read, Scalar

#: How many maps are looked into for a pattern.
MOST_MAPS = 32


def spelled_out(value: Scalar) -> Scalar:
    """`value` with the bodies of the maps of integers and bools that it reads."""
    budget = MOST_MAPS

    def body(read: Read) -> Scalar:
        nonlocal budget
        source = read.tensor
        if not (budget and type(source) is Map) or source.dtype.is_floating_point:
            return read
        budget -= 1
        return scalar.rewrite([source.body], read.indices, body)[0]

    return scalar.rewrite([value], read=body)[0]


def varies(value: Scalar, along: Index) -> bool:
    """Whether it may depend on one of the axes in `along`."""
    axes = set(along.leaves())
    for each in scalar.walk([value]):
        indices = each.indices if isinstance(each, Read) else ()
        for at in (each.index,) if isinstance(each, Position) else indices:
            if not axes.isdisjoint(at.leaves()):
                return True
    return False


def addends(value: Scalar, along: Index) -> list[Scalar] | None:
    """If `value` is `along` plus terms that do not vary with it, those terms but for zeros."""
    if isinstance(value, Position):
        return [] if value.index is along else None
    if isinstance(value, Cast) and (value.exact, value.value.dtype) == (torch.int64, torch.int32):
        # A sum might have wrapped before it was widened.
        return [] if addends(value.value, along) == [] else None
    if isinstance(value, Apply) and value.op == "add" and not value.dtype.is_floating_point:
        for counting, rest in (value.operands, value.operands[::-1]):
            if not varies(rest, along) and (found := addends(counting, along)) is not None:
                return found if isinstance(rest, Const) and rest.bits == 0 else [*found, rest]
    return None


def conjuncts(value: Scalar) -> list[Scalar]:
    """The conditions that must all hold for this one to."""
    if isinstance(value, Apply) and value.op == "and":
        return [found for each in value.operands for found in conjuncts(each)]
    return [] if value is scalar.TRUE else [value]
