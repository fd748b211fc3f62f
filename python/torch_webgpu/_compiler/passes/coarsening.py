"""Thread coarsening: one point of a kernel computes several neighbours whose windows overlap.

They share their loads, which is what bounds a depthwise convolution and its weight gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ..ir import index, scalar, sizes
from ..ir.enums import Family
from ..ir.high_ir import Reduce, Tensor, reads
from ..ir.index import Index, Indices
from ..ir.scalar import Read, Scalar
from ..ir.sizes import Shape, Size
from .group import Group, Member
from .limits import MOST_CODE, Limits

#: A smaller kernel needs all its threads to fill the GPU.
FEWEST_POINTS = 2**19
FEWEST_READS = 8
#: Of a point's loads, its neighbour must have made so many.
SHARED = 0.6


@dataclass(frozen=True)
class Coarsening:
    """Each row of the kernel takes `factor` neighbours along a dimension of one member."""

    member: Member
    dim: int
    factor: int

    @property
    def shape(self) -> Shape:
        """Of the member, in such runs."""
        shape = list(self.member.step.tensor.shape)
        shape[self.dim] = (shape[self.dim] + self.factor - 1) // self.factor
        return tuple(shape)

    def neighbours(self, row: Index, inner: Size) -> Iterator[Neighbour]:
        tensor = self.member.step.tensor
        strides = [stride // inner for stride in self.member.strides[: tensor.rank]]
        first = index.unflatten(row, self.shape, sizes.compact_strides(self.shape, strides))
        for offset in range(self.factor):
            at = list(first)
            at[self.dim] = place = at[self.dim] * self.factor + offset
            real = [i.within(size) for i, size in zip(at, tensor.shape, strict=True)]
            is_real = scalar.in_range(place, tensor.shape[self.dim])
            yield Neighbour(tensor, tuple(at), index.strided(real, strides), is_real)


@dataclass(frozen=True)
class Neighbour:
    #: The member with the windows, and its coordinates. In the last run they may pass its end.
    tensor: Tensor
    at: Indices
    #: The number of the row that it stands for, or of any row if it is not real.
    row: Index
    is_real: Scalar

    @staticmethod
    def clamped(read: Read) -> Scalar:
        pairs = zip(read.indices, read.tensor.shape, strict=True)
        return Read(read.exact, read.tensor, tuple(at.within(size) for at, size in pairs))


def coarsen(
    kernels: Sequence[Sequence[Group]], updates: Collection[Tensor], limits: Limits
) -> dict[Group, Coarsening]:
    found = {}
    for groups in kernels:
        for group in groups:
            if _suits(group) and group.results.isdisjoint(updates):
                operands = set().union(*(each.inputs | each.results for each in groups))
                # A split reduction takes a binding for each sum's partial results.
                most = limits.bindings - limits.cost(operands) if group.inner != 1 else 8
                if (coarsening := _best(group, min(most, 8))) is not None:
                    found[group] = coarsening
    return found


def _suits(group: Group) -> bool:
    members, steps = group.members.values(), group.steps
    if group.family not in (Family.MAP, Family.REDUCE) or group.side_outputs or not group.is_open:
        return False
    along_rows = [each.step.tensor for each in members if not each.per_row]
    return (
        sizes.example(group.rows * group.inner) >= FEWEST_POINTS
        and (group.family == Family.MAP or [type(each) for each in along_rows] == [Reduce])
        and max(len(step.reads) for step in steps) >= FEWEST_READS
        and not any(step.can_fault for step in steps)
        and sum(step.code_size for step in steps) <= MOST_CODE
    )


def _best(group: Group, most: int) -> Coarsening | None:
    members = (each for each in group.members.values() if not each.per_row)
    member = max(members, key=lambda each: len(each.step.reads))
    step, shape = member.step, member.step.tensor.shape
    if (
        most < 2
        or len(step.reads) < FEWEST_READS
        or not group.members.keys().isdisjoint(step.inputs)
    ):
        return None

    def loads(dim: int, offset: int) -> set[Read]:
        at = list(index.axes(step.tensor.domain))
        at[dim] = at[dim] + offset
        found = reads(scalar.rewrite(step.expressions, tuple(at)))
        return {_unclamped(read) for read in found}

    # Neighbouring threads keep the fastest dimension, along which they load vectors.
    dims = [n for n, size in enumerate(shape) if size != 1 and member.strides[n] != group.inner]
    shared = {dim: len(loads(dim, 0) & loads(dim, 1)) for dim in reversed(dims)}
    dim = max(shared, key=shared.__getitem__, default=None)
    if dim is None or shared[dim] < SHARED * len(step.reads):
        return None
    return Coarsening(member, dim, sizes.run_length(shape[dim], most))


def _unclamped(read: Read) -> Read:
    def plain(at: Index) -> Index:
        term = at.terms[0][0] if len(at.terms) == 1 else None
        return term.index if isinstance(term, index.Within) else at

    return Read(read.exact, read.tensor, tuple(map(plain, read.indices)))
