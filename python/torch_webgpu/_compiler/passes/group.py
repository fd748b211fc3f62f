"""A kernel in the making: steps that share one iteration space, and where each sits in it.

A kernel's points are numbered `row · inner + column`. A member sits at every point or at every
row, and dense strides over its own axes give that number. So two members are at the same place
exactly when those numbers are equal, whatever reshapes and permutations lie between them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..ir import index, sizes
from ..ir.enums import Family
from ..ir.high_ir import (
    Attention,
    Fourier,
    Gemm,
    LogSumExp,
    Map,
    Reduce,
    Routine,
    Scan,
    Sort,
    Tensor,
)
from ..ir.index import Index
from ..ir.scalar import Read
from ..ir.sizes import Shape, Size
from .inline import Step
from .outputs import serial_of


@dataclass(frozen=True)
class Member:
    step: Step
    #: Over its whole domain, a reduction's inner axes too. Zero for an axis of size one.
    strides: Shape
    #: The strides number rows rather than points. In a map the two are the same.
    per_row: bool


@dataclass(eq=False)
class Group:
    family: Family
    rows: Size
    inner: Size
    members: dict[Tensor, Member] = field(default_factory=dict)
    #: Smaller maps that members recompute, and that are stored from the first points.
    side_outputs: list[Step] = field(default_factory=list)
    #: Whether the kernel takes its GEMM's rows as columns, and so stores along them.
    is_transposed: bool = False

    @staticmethod
    def around(step: Step, strides: Shape | None) -> Group:
        """A group of one. A map walks in the order of `strides`, those of its storage."""
        tensor = step.tensor
        domain = step.write.domain if step.write else tensor.domain
        if isinstance(tensor, Gemm):
            family = Family.ATTENTION if isinstance(tensor, Attention) else Family.GEMM
            group, domain = Group(family, tensor.numel, 1), tensor.shape
        elif isinstance(tensor, Reduce):
            group = Group(Family.REDUCE, tensor.numel, sizes.product(tensor.inner))
        elif isinstance(tensor, Scan | Sort | Fourier):
            family = {Scan: Family.SCAN, Sort: Family.SORT, Fourier: Family.FOURIER}[type(tensor)]
            group = Group(family, sizes.product(tensor.shape[:-1]), tensor.shape[-1])
        elif isinstance(tensor, Routine) and not step.write:
            group = Group(Family.ROUTINE, tensor.numel, 1)
        else:
            group = Group(Family.MAP, sizes.product(domain), 1)
        if strides is None or not isinstance(tensor, Map):
            strides = sizes.contiguous_strides(domain)
        strides = sizes.without_gaps(domain, strides)
        walked = index.strided(index.axes(domain), strides).strides(len(domain))
        group.members[tensor] = Member(step, walked or strides, per_row=False)
        return group

    @property
    def steps(self) -> list[Step]:
        return [member.step for member in self.members.values()]

    @property
    def all_steps(self) -> list[Step]:
        return self.steps + self.side_outputs

    @property
    def results(self) -> set[Tensor]:
        return {step.tensor for step in self.all_steps}

    @property
    def inputs(self) -> set[Tensor]:
        """What it loads."""
        return {tensor for step in self.all_steps for tensor in step.inputs} - self.members.keys()

    @property
    def gemm(self) -> Gemm:
        """In the families that have one."""
        return next(tensor for tensor in self.members if isinstance(tensor, Gemm))

    @property
    def last_serial(self) -> int:
        return max(map(serial_of, self.members))

    @property
    def is_open(self) -> bool:
        """Whether others may join: a scatter's points are not its elements."""
        first = next(iter(self.members.values()))
        return self.family != Family.ROUTINE and first.step.write is None

    def placement_of(self, step: Step) -> Member | None:
        """Where `step` could go so that it reads each member at its own place, if anywhere."""
        tensor = step.tensor
        is_reduction = isinstance(tensor, Reduce)
        inner = sizes.product(tensor.inner) if isinstance(tensor, Reduce) else self.inner
        if (
            is_reduction
            and self.family != Family.MAP
            and (self.family, self.inner) != (Family.REDUCE, inner)
        ):
            return None
        if any(isinstance(each, LogSumExp) and each in self.members for each in step.inputs):
            return None
        places = [self._place(read) for read in step.reads if read.tensor in self.members]
        points = sizes.product(tensor.domain)
        per_row = self.inner != 1 and points == self.rows and not is_reduction
        if points != (self.rows if per_row else self.rows * self.inner):
            return None
        for number in self._candidates(tensor, places, per_row):
            strides = number.strides(len(tensor.domain))
            if strides is None or not sizes.is_dense(tensor.domain, strides):
                continue
            if is_reduction and not sizes.is_dense(
                tensor.domain[tensor.rank :], strides[tensor.rank :]
            ):
                continue
            row, point = (number, None) if per_row else (number // self.inner, number)
            if all(place is (row if is_row else point) for place, is_row in places):
                return Member(step, strides, per_row)
        return None

    def turned_for(self, step: Step) -> Group:
        """This map, walked in the order of a reduction that reads it, if its members allow that."""
        read = next(read for read in step.reads if read.tensor in self.members)
        axes = index.axes(step.tensor.domain)
        alike = (
            len({(tensor.shape, member.strides) for tensor, member in self.members.items()}) == 1
        )
        if not alike or sorted(at.key for at in read.indices) != sorted(at.key for at in axes):
            return self
        order = index.flatten(axes, step.tensor.domain).strides(len(axes)) or ()
        strides = tuple(order[axes.index(at)] for at in read.indices)
        members = {t: replace(member, strides=strides) for t, member in self.members.items()}
        return replace(self, members=members)

    def _place(self, read: Read) -> tuple[Index, bool]:
        """The number of the point or row that holds an element, and whether it is a row's."""
        member = self.members[read.tensor]
        strides = member.strides[: read.tensor.rank]
        if self.family == Family.REDUCE and isinstance(read.tensor, Reduce):
            return index.strided(read.indices, [stride // self.inner for stride in strides]), True
        return index.strided(read.indices, strides), member.per_row

    def _candidates(
        self, tensor: Tensor, places: list[tuple[Index, bool]], per_row: bool
    ) -> list[Index]:
        axes = index.axes(tensor.domain)
        decided = [place for place, is_row in places if is_row == per_row]
        if decided:
            return decided[:1]
        candidates = [index.flatten(axes, tensor.domain)]
        if places and (strides := places[0][0].strides(len(axes))) is not None:
            # It reads rows only, so the axes that those reads ignore run along the row.
            rest = [number for number, stride in enumerate(strides) if stride == 0]
            along = index.flatten([axes[n] for n in rest], [tensor.domain[n] for n in rest])
            candidates.insert(0, places[0][0] * self.inner + along)
        return candidates
