"""Stores an argument's new value straight into its buffer, where nothing still needs the old one.

Otherwise the new value goes to a temporary, and a last kernel copies it over.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import index, scalar
from ..ir.enums import Family
from ..ir.high_ir import Map, Source, Tensor
from ..ir.scalar import Read
from ..ir.sizes import Shape
from .group import Group
from .inline import Step
from .limits import can_fault
from .outputs import Layouts


@dataclass(frozen=True)
class Kernels:
    #: In an order that can run.
    groups: list[Group]
    #: The tensor that fills each output that has a buffer of its own.
    outputs: Layouts
    #: The tensors that are stored into an argument, each with its strides there.
    updates: dict[Tensor, tuple[Source, Shape]]


def update_in_place(
    groups: Sequence[Group], layouts: Layouts, targets: Sequence[Source | None]
) -> Kernels:
    """`targets` are the argument, if any, that each tensor of `layouts` overwrites."""
    wanted = {t: target for t, target in zip(layouts, targets, strict=True) if target is not None}
    order = _Order(groups)
    for tensor, target in wanted.items():
        order.delay(order.writers[tensor][-1], target)

    updates, copies = {}, []
    for tensor, target in wanted.items():
        strides, writers = layouts[tensor], order.writers[tensor]
        idle = writers[:1] if _only_copies(writers[0], target) else []
        writers = writers[len(idle) :]
        first = order.places[writers[0]] if writers else (math.inf,)
        if all(
            group in writers and _reads_own_place(group, tensor, strides, target)
            for group in order.readers[target]
            if order.places[group] >= first
        ):
            order.dropped.update(idle)
        else:
            tensor = Map(tensor.shape, tensor.dtype, tensor[index.axes(tensor.shape)])
            copies.append(Group.around(Step(tensor, (tensor.body,), (tensor.origin,)), strides))
        updates[tensor] = (target, strides)
    outputs = {tensor: strides for tensor, strides in layouts.items() if tensor not in wanted}
    return Kernels(order.groups() + copies, outputs, updates)


class _Order:
    def __init__(self, groups: Sequence[Group]) -> None:
        #: They sort as tuples, so a place with one more item comes right after that place.
        self.places: dict[Group, tuple[float, ...]] = {g: (n,) for n, g in enumerate(groups)}
        self.readers: dict[Tensor, list[Group]] = defaultdict(list)
        self.writers: dict[Tensor, list[Group]] = defaultdict(list)
        self.dropped: set[Group] = set()
        self._moves = itertools.count()
        for group in groups:
            for tensor in group.inputs:
                self.readers[tensor].append(group)
            for tensor in group.results:
                self.writers[tensor].append(group)

    def delay(self, writer: Group, target: Source) -> None:
        """Moves `writer` behind the last reader of `target`, unless one on the way needs it."""
        places = self.places
        last = max((places[group] for group in self.readers[target]), default=places[writer])
        moved = (*last, next(self._moves))
        users = (group for tensor in writer.results for group in self.readers[tensor])
        if last > places[writer] and all(places[user] > moved for user in users):
            places[writer] = moved

    def groups(self) -> list[Group]:
        return sorted(self.places.keys() - self.dropped, key=self.places.__getitem__)


def _only_copies(group: Group, target: Source) -> bool:
    """Whether it is the first write of a scatter, and would store each element where it is."""
    step = group.steps[0]
    if step.write is None or step.write.atomic is not None:
        return False
    position, value, mask = step.expressions
    assert isinstance(position, scalar.Position)
    return (
        isinstance(value, Read)
        and value.tensor is target
        and mask is scalar.TRUE
        and index.strided(value.indices, target.strides) is position.index
        and step.write.domain == step.tensor.shape
    )


def _steers(group: Group, target: Source) -> bool:
    """Whether an index or a divisor depends on `target`.

    Those are also computed where nothing is stored: by threads past the end, and once for each
    range of a paged gather. There an element may have been overwritten already.
    """
    tensors: set[Tensor] = {target}
    for step in group.steps:
        values: set[scalar.Scalar] = set()
        for value in step.values:
            depends = not values.isdisjoint(value.arguments)
            if depends and (isinstance(value, Read) or can_fault(value)):
                return True
            if depends or (isinstance(value, Read) and value.tensor in tensors):
                values.add(value)
        if values:
            tensors.add(step.tensor)
    return any(tensors.intersection(step.inputs) for step in group.side_outputs)


def _reads_own_place(group: Group, tensor: Tensor, strides: Shape, target: Source) -> bool:
    """Whether each point reads only the element of `target` that it then overwrites."""
    if group.family != Family.MAP or not group.is_open or tensor not in group.members:
        return False
    if _steers(group, target):
        return False
    axes = index.axes(tensor.shape)
    stored = index.strided(axes, strides)
    # Then every member's number for its point is the address of the store.
    walks_storage = stored is index.strided(axes, group.members[tensor].strides)
    for other, member in group.members.items():
        own = index.strided(index.axes(other.shape), member.strides) if walks_storage else None
        place = stored if other is tensor else own
        reads = (read for read in member.step.reads if read.tensor is target)
        if any(index.strided(read.indices, target.strides) is not place for read in reads):
            return False
    return True
