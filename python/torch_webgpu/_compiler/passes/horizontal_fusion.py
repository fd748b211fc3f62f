"""Horizontal fusion: puts independent kernels side by side in one, which saves a dispatch each.

That suits GEMMs of one input, such as Q, K and V, work too small to fill the GPU, and what an
optimizer does to each of its weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..ir import low_ir, sizes
from ..ir.enums import Family
from ..ir.high_ir import Concatenation, Routine, Tensor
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
    #: Whether each group is one of many alike: a map of a result, a part to concatenate, or a norm.
    is_multi_tensor: bool

    def joined(self, other: _Fused) -> _Fused:
        groups = self.groups + other.groups
        are_alike = self.is_multi_tensor and other.is_multi_tensor
        are_alike &= groups[0].family == groups[-1].family
        return _Fused(groups, self.reads | other.reads, self.writes | other.writes, are_alike)

    def conflicts_with(self, other: _Fused) -> bool:
        is_rewritten = any(not isinstance(t, Concatenation) for t in self.writes & other.writes)
        return is_rewritten or bool(self.writes & other.reads or self.reads & other.writes)


def fuse_horizontally(
    groups: Sequence[Group], kernels: Kernels, limits: Limits
) -> list[Sequence[Group]]:
    """The groups of each kernel, in an order that can run."""
    stored = {*kernels.outputs, *kernels.updates}.union(*(group.inputs for group in kernels.groups))

    def buffers(tensors: set[Tensor]) -> frozenset[Tensor]:
        return frozenset(kernels.updates.get(t, (t,))[0] for t in tensors if t in stored)

    fused: list[_Fused] = []
    for group in groups:
        is_multi_tensor = _is_multi_tensor(group, kernels)
        own = _Fused((group,), buffers(group.inputs), buffers(group.results), is_multi_tensor)
        place = None
        for position in reversed(range(len(fused))[-REACH:]):
            if fused[position].conflicts_with(own):
                break
            both = fused[position].joined(own)
            if (both.is_multi_tensor or _go_together(both.groups)) and _fits(both, limits):
                place = position
        if place is None:
            fused.append(own)
        else:
            fused[place] = fused[place].joined(own)
    return [each.groups for each in fused]


def _is_multi_tensor(group: Group, kernels: Kernels) -> bool:
    if group.family == Family.MAP:
        return any(
            t in kernels.updates or t in kernels.outputs or isinstance(t, Concatenation)
            for t in group.results
        )
    return group.family == Family.REDUCE and group.rows == 1


def _map_of_at_most(points: int) -> Callable[[Group], bool]:
    return lambda group: group.family == Family.MAP and sizes.example(group.rows) <= points


def _go_together(groups: Sequence[Group]) -> bool:
    large = [group for group in groups if not _map_of_at_most(TINY_MAP)(group)]
    if len(large) <= 1 or all(map(_map_of_at_most(SMALL_MAP), large)):
        return all(
            group.family not in (Family.SORT, Family.FOURIER, Family.ROUTINE) for group in large
        )
    if any(group.family != Family.GEMM for group in large):
        return _fill_one_routine(large)
    # Those that differ only in their columns get schedules that are alike.
    shapes = {(g.gemm.shape[:2], g.gemm.inner) for g in large}
    # So do the phases of one transposed convolution, which differ in their taps.
    phases = {(g.gemm.origin, g.gemm.shape[1:]) for g in large}
    return 1 in (len(shapes), len(phases)) and bool(
        set.intersection(*(group.inputs for group in large))
    )


def _fill_one_routine(groups: Sequence[Group]) -> bool:
    """Whether they copy a routine's operands, which it needs at the same time."""
    filled = {tensor for group in groups for tensor in group.results}
    return all(group.family == Family.MAP for group in groups) and any(
        isinstance(each, Routine) and filled == {each, *each.operands} for each in filled
    )


def _fits(both: _Fused, limits: Limits) -> bool:
    steps = [step for group in both.groups for step in group.all_steps]
    bindings = limits.cost(both.reads | both.writes) + any(step.can_fault for step in steps)
    # A long reduction is split, and keeps its partial results in scratch memory.
    bindings += sum(step.reductions for step in steps) if both.is_multi_tensor else 0
    return (
        len(both.groups) <= (low_ir.MOST_BODIES if both.is_multi_tensor else MOST_BODIES)
        and bindings <= limits.bindings + limits.likely_extra_bindings
        and sum(step.code_size for step in steps) <= MOST_BODIES // 2 * MOST_CODE
    )
