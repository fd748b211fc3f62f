"""Horizontal fusion: puts independent kernels side by side in one, which saves a dispatch each.

That suits GEMMs of one input, such as Q, K and V, and work too small to fill the GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir import sizes
from ..ir.enums import Family
from ..ir.high_ir import Tensor
from .group import Group
from .limits import MOST_CODE, Limits
from .reinplacing import Kernels

MOST_BODIES = 8
#: How many kernels earlier one may move. Its results then live that much longer.
REACH = 4
SMALL_MAP = 2**16
#: A map of one workgroup may go with any kernel.
TINY_MAP = 256


@dataclass(frozen=True)
class _Fused:
    groups: tuple[Group, ...]
    #: A tensor that is stored into an argument counts as that argument.
    reads: frozenset[Tensor]
    writes: frozenset[Tensor]

    def joined(self, other: _Fused) -> _Fused:
        return _Fused(
            self.groups + other.groups, self.reads | other.reads, self.writes | other.writes
        )

    def conflicts_with(self, other: _Fused) -> bool:
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)


def fuse_horizontally(
    groups: Sequence[Group], kernels: Kernels, limits: Limits
) -> list[Sequence[Group]]:
    """The groups of each kernel, in an order that can run."""
    stored = {*kernels.outputs, *kernels.updates}.union(*(group.inputs for group in kernels.groups))

    def buffers(tensors: set[Tensor]) -> frozenset[Tensor]:
        return frozenset(kernels.updates.get(t, (t,))[0] for t in tensors if t in stored)

    fused: list[_Fused] = []
    for group in groups:
        own = _Fused((group,), buffers(group.inputs), buffers(group.results))
        place = None
        for position in reversed(range(len(fused))[-REACH:]):
            if fused[position].conflicts_with(own):
                break
            if _go_together(fused[position], own) and _fits(fused[position].joined(own), limits):
                place = position
        if place is None:
            fused.append(own)
        else:
            fused[place] = fused[place].joined(own)
    return [each.groups for each in fused]


def _map_of_at_most(points: int) -> Callable[[Group], bool]:
    return lambda group: group.family == Family.MAP and sizes.example(group.rows) <= points


def _go_together(one: _Fused, other: _Fused) -> bool:
    groups = one.groups + other.groups
    large = [group for group in groups if not _map_of_at_most(TINY_MAP)(group)]
    if len(large) <= 1 or all(map(_map_of_at_most(SMALL_MAP), large)):
        return all(group.family != Family.SORT for group in large)
    if any(group.family != Family.GEMM for group in large):
        return False
    # Those that differ only in their columns get schedules that are alike.
    shapes = {(g.gemm.shape[:2], g.gemm.inner) for g in large}
    # So do the phases of one transposed convolution, which differ in their taps.
    phases = {(g.gemm.origin, g.gemm.shape[1:]) for g in large}
    return 1 in (len(shapes), len(phases)) and bool(
        set.intersection(*(group.inputs for group in large))
    )


def _fits(both: _Fused, limits: Limits) -> bool:
    steps = [step for group in both.groups for step in group.all_steps]
    bindings = limits.cost(both.reads | both.writes) + any(step.can_fault for step in steps)
    return (
        len(both.groups) <= MOST_BODIES
        and bindings <= limits.bindings
        and sum(step.code_size for step in steps) <= MOST_BODIES // 2 * MOST_CODE
    )
