"""Groups steps into kernels.

In order, each step joins the kernels of its producers where it reads them at its own place, no
cycle arises and the bindings suffice. That one rule gives pointwise groups, GEMM epilogues, and
reductions with their consumers.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ..ir import index, packed, scalar, sizes
from ..ir.enums import Family
from ..ir.high_ir import Attention, Gemm, LogSumExp, Map, Materialized, Reduce, Sort, Source, Tensor
from .channels_last import Orders
from .group import Group, Member
from .inline import Step, expand, is_costly_to_broadcast
from .limits import MOST_CODE, Limits
from .outputs import Layouts

#: Two kernels stay apart if it takes more edges than this to show that no cycle would arise.
LONGEST_SEARCH = 512
#: A map joins a reduction whose rows cross its storage only up to this length.
LONGEST_STRIDED_ROW = 1024


def fuse(steps: Sequence[Step], layouts: Layouts, orders: Orders, limits: Limits) -> list[Group]:
    """The kernels, in an order that can run."""
    fuser = _Fuser(steps, layouts, orders, limits)
    for step in steps:
        fuser.add(step)
    for group in reversed(list(fuser.users)):
        if group in fuser.users:
            fuser.absorb_broadcast(group)
    return fuser.ordered()


class _Fuser:
    def __init__(
        self, steps: Sequence[Step], layouts: Layouts, orders: Orders, limits: Limits
    ) -> None:
        self.layouts, self.orders, self.limits = layouts, orders, limits
        self.readers: dict[Tensor, set[Tensor]] = defaultdict(set)
        for step in steps:
            for tensor in step.inputs:
                self.readers[tensor].add(step.tensor)
        #: The kernel that finishes each tensor.
        self.home: dict[Tensor, Group] = {}
        #: The edges between kernels, both ways. Dicts keep the order repeatable.
        self.users: dict[Group, dict[Group, None]] = {}
        self.needs: dict[Group, dict[Group, None]] = {}
        self.last_map_reader: dict[Tensor, Tensor] = {}
        #: The last reduction over each domain that makes each read.
        self.last_reduction: dict[Hashable, Tensor] = {}
        #: The last attention that sums with each of `_shared_work`.
        self.last_attention: dict[Hashable, Tensor] = {}
        #: The last sort of each shape and key.
        self.last_sort: dict[Hashable, Tensor] = {}

    def add(self, step: Step) -> None:
        tensor = step.tensor
        if isinstance(tensor, LogSumExp):
            self.home[tensor] = self.home[step.inputs[0]]
            self.home[tensor].members[tensor] = Member(step, (), per_row=True)
            return
        group = Group.around(step, self.layouts.get(tensor) or self.orders.strides.get(tensor))
        group.is_transposed = isinstance(tensor, Gemm) and (
            tensor in self.orders.strides or _has_packed_rows(step)
        )
        # A later write of a scatter waits for the one before it.
        producers = {self.home[t]: None for t in (*step.inputs, tensor) if t in self.home}
        self.home[tensor], self.users[group], self.needs[group] = group, {}, producers
        for producer in producers:
            self.users[producer][group] = None
        if isinstance(tensor, Attention):
            self._join_attention(group, step)
        if isinstance(tensor, Sort):
            self._join_sort(group, step)
        if step.write or not isinstance(tensor, Map | Reduce) or isinstance(tensor, Gemm):
            return
        # Reductions first: a map can still join them afterwards, whichever way it walks.
        for producer in sorted(producers, key=lambda g: (g.family == Family.MAP, -g.last_serial)):
            group = self._join(group, producer, step) or group
        if group.family == Family.MAP:
            self._join_siblings(group, step)
        elif isinstance(tensor, Reduce):
            self._join_reductions(group, step)

    def _join(self, group: Group, producer: Group, step: Step) -> Group | None:
        """Merges the group that holds `step` into `producer`, if it can."""
        if not producer.is_open:
            return None
        starts_reduction = producer.family == Family.MAP and isinstance(step.tensor, Reduce)
        if starts_reduction and any(isinstance(each, Materialized) for each in producer.members):
            return None  # Each pass over a row would compute it again.
        is_ordered = not self.orders.strides.keys().isdisjoint([step.tensor, *producer.members])
        may_turn = starts_reduction and len(group.members) == 1 and not is_ordered
        walked = producer.turned_for(step) if may_turn else producer
        member = walked.placement_of(step)
        if member is None or (is_ordered and not self._stores_in_order(member, producer)):
            return None
        if producer.family == Family.REDUCE and self._cuts_across(member, producer):
            return None
        if starts_reduction and any(self._cuts_across(m, group) for m in walked.members.values()):
            return None
        if len(group.members) == 1:
            members = {step.tensor: member}
        else:
            own = group.members[step.tensor]
            # Only the reads of `step` itself are known to be at the right place.
            crossing = (t for s in group.steps if s is not step for t in s.inputs)
            is_tangled = group in self.needs[producer] or any(
                t in producer.members for t in crossing
            )
            if own.strides != member.strides or is_tangled:
                return None
            members = group.members
            if group.family == Family.MAP:
                members = {
                    t: dataclasses.replace(m, per_row=member.per_row) for t, m in members.items()
                }
            elif producer.family != Family.MAP and not self._same_rows(group, producer):
                return None
        if not self._can_merge(group, producer):
            return None
        if producer.family == Family.MAP and group.family != Family.MAP:
            per_row = group.members[step.tensor].per_row
            for tensor, each in walked.members.items():
                producer.members[tensor] = dataclasses.replace(each, per_row=per_row)
            members = {**members, step.tensor: dataclasses.replace(member, per_row=per_row)}
            producer.family, producer.rows, producer.inner = group.family, group.rows, group.inner
        self._merge(group, producer, members)
        return producer

    def _stores_in_order(self, member: Member, group: Group) -> bool:
        """Whether neighbours in the kernel are so in memory. If not, halves need atomic stores."""
        tensor = member.step.tensor
        if not isinstance(tensor, Map) or tensor.numel == 1 or tensor not in self.orders.fastest:
            return True
        neighbour = group.gemm.shape[2] if group.is_transposed else 1
        return member.strides[self.orders.fastest[tensor]] == neighbour

    def _cuts_across(self, member: Member, reduction: Group) -> bool:
        """Whether a long row would scatter an output's stores, as a channels-last batch norm's do.

        Such a row is split, and the map then runs in a dispatch of its own anyway.
        """
        tensor = member.step.tensor
        if tensor not in self.layouts or not isinstance(tensor, Map) or member.per_row:
            return False
        along = (s for s, w in zip(self.layouts[tensor], member.strides, strict=True) if w == 1)
        return sizes.example(reduction.inner) > LONGEST_STRIDED_ROW and next(along, 1) != 1

    def _join_reductions(self, group: Group, step: Step) -> None:
        """Merges reductions that read the same elements, so that those are loaded once."""
        domain = step.tensor.domain
        for read in step.reads:
            if read.tensor.numel != sizes.product(domain):
                continue
            earlier = self.last_reduction.get((read, domain))
            self.last_reduction[read, domain] = step.tensor
            sibling = self.home[earlier] if earlier else group
            if (
                sibling is not group
                and self._are_apart(group, sibling)
                and self._same_rows(group, sibling)
                and self._can_merge(group, sibling)
            ):
                self._merge(group, sibling, group.members)
                group = sibling

    def _are_apart(self, one: Group, other: Group) -> bool:
        return other not in self.needs[one] and one not in self.needs[other]

    def _join_siblings(self, group: Group, step: Step) -> None:
        """Merges maps of one size that read the same tensor, and not each other."""
        for tensor in step.inputs:
            earlier = self.last_map_reader.get(tensor)
            self.last_map_reader[tensor] = step.tensor
            sibling = self.home.get(earlier) if earlier else None
            if sibling is None or sibling is group or sibling.family != Family.MAP:
                continue
            is_shared_work = not isinstance(tensor, Source) or tensor.numel == group.rows
            if (
                is_shared_work
                and self._are_apart(group, sibling)
                and sibling.rows == group.rows
                and self._can_merge(group, sibling)
            ):
                self._merge(group, sibling, group.members)
                group = sibling

    def _join_attention(self, group: Group, step: Step) -> None:
        """Merges attention whose weights come from the same scores, as those of dK and dV do."""
        if (shared := _shared_work(step)) is None:
            return
        earlier = self.last_attention.get(shared)
        self.last_attention[shared] = step.tensor
        sibling = self.home[earlier] if earlier else None
        # Each output takes a tile of registers, so a kernel gets two at most.
        if sibling is None or sibling in self.needs[group] or _attention_count(sibling.steps) > 1:
            return
        if self._can_merge(group, sibling):
            self._merge(group, sibling, group.members)

    def _join_sort(self, group: Group, step: Step) -> None:
        """Merges sorts by one key, such as those of a row's values and of their indices."""
        shared = step.tensor.shape, step.expressions[1]
        earlier = self.last_sort.get(shared)
        self.last_sort[shared] = step.tensor
        sibling = self.home[earlier] if earlier else None
        if sibling and sibling not in self.needs[group] and self._can_merge(group, sibling):
            self._merge(group, sibling, group.members)

    def absorb_broadcast(self, group: Group) -> None:
        """Recomputes a small map in the maps that broadcast it, if those can be one kernel."""
        users = sorted(self.users[group], key=lambda user: sizes.example(user.rows))
        if not users or not all(g.family == Family.MAP and g.is_open for g in (group, *users)):
            return
        readers = (step for user in users for step in user.all_steps)
        if not all(_broadcasts(step, group) for step in readers):
            return
        largest = users.pop()
        if any(is_costly_to_broadcast(step, largest.rows) for step in group.steps):
            return
        if any(self.users[user] or largest in self.needs[user] for user in users):
            return
        if all(self._carry(user, largest) for user in users):
            self._carry(group, largest)

    def _carry(self, group: Group, host: Group) -> bool:
        """Moves a map that only `host` reads into it, and stores its results as side outputs."""
        if not sizes.at_most(group.rows, host.rows) or not self._can_merge(group, host):
            return False
        bodies: dict[Tensor, Step] = {}
        for step in group.steps:
            bodies[step.tensor] = expand(step, bodies)
        if any(step.needs_one_place for step in bodies.values()):
            return False  # Past its own end, a side output loads arbitrary elements.
        for tensor, member in host.members.items():
            host.members[tensor] = dataclasses.replace(member, step=expand(member.step, bodies))
        host.side_outputs = [expand(step, bodies) for step in host.side_outputs]
        host.side_outputs += [step for tensor, step in bodies.items() if tensor in self.layouts]
        host.side_outputs += group.side_outputs
        self._merge(group, host, {})
        return True

    @staticmethod
    def _same_rows(one: Group, other: Group) -> bool:
        if one.family == other.family == Family.GEMM:
            return one.gemm.is_gemv and one.gemm.domain == other.gemm.domain
        shapes = {(group.family, group.rows, group.inner) for group in (one, other)}
        return len(shapes) == 1 and one.family == Family.REDUCE

    def _can_merge(self, one: Group, other: Group) -> bool:
        steps = one.all_steps + other.all_steps
        inside = {step.tensor for step in steps}
        stored = [t for t in inside if t in self.layouts or not self.readers[t] <= inside]
        loaded = {tensor for step in steps for tensor in step.inputs} - inside
        extra = any(step.can_fault for step in steps) + _scratch_bindings(steps, len(stored))
        return (
            self.limits.cost([*stored, *loaded]) + extra <= self.limits.bindings
            and sum(step.code_size for step in steps) <= MOST_CODE
            and not self._has_detour(one, other)
            and not self._has_detour(other, one)
        )

    def _has_detour(self, start: Group, end: Group) -> bool:
        """Whether a path may lead from `start` to `end` through some other kernel."""
        if start in self.users[end]:
            return False
        # Either search alone would settle it, so the shorter one does.
        searches = _search(self.users, start, end), _search(self.needs, end, start)
        steps = zip(*searches, strict=False)
        return any(map(any, itertools.islice(steps, LONGEST_SEARCH))) or bool(next(steps, None))

    def _merge(self, gone: Group, kept: Group, members: dict[Tensor, Member]) -> None:
        merged = {**kept.members, **members}
        kept.members = dict(sorted(merged.items(), key=lambda item: item[0].serial))
        self.home.update(dict.fromkeys(gone.members, kept))
        for edges, reverse in ((self.users, self.needs), (self.needs, self.users)):
            for neighbour in edges.pop(gone):
                del reverse[neighbour][gone]
                if neighbour is not kept:
                    edges[kept][neighbour] = reverse[neighbour][kept] = None

    def ordered(self) -> list[Group]:
        """Kernels by their last step, which keeps temporaries as short-lived as in the model."""
        order: dict[Group, None] = {}
        by_last_step = sorted(self.users, key=lambda group: group.last_serial)
        stack = by_last_step[::-1]
        while stack:
            waiting = [need for need in self.needs[stack[-1]] if need not in order]
            if waiting:
                stack += waiting
            else:
                order[stack.pop()] = None
        return list(order)


def _has_packed_rows(gemm: Step) -> bool:
    """Whether it is a packed matrix times a vector. Schedules want the matrix as the B."""
    is_gemv = type(gemm.tensor) is Gemm and gemm.tensor.shape[2] == 1
    return is_gemv and packed.is_packed(gemm.expressions[0].arguments[0])


def _shared_work(step: Step) -> Hashable | None:
    """The axes, the mask and the first score of attention, unless it takes a softmax."""
    if any(isinstance(value, scalar.SoftmaxRow) for value in step.values):
        return None
    masked = next(value for value in step.values if isinstance(value, scalar.Masked))
    score = next(value for value in step.values if isinstance(value, scalar.Contract))
    return step.tensor.domain, *masked.mask.items(), score


def _attention_count(steps: Sequence[Step]) -> int:
    return sum(isinstance(step.tensor, Attention) for step in steps)


def _scratch_bindings(steps: Sequence[Step], stored: int) -> int:
    """How many more bindings than the whole kernel one of its parts may take, if it is split."""
    scratch = sum(step.reductions for step in steps)
    if _attention_count(steps) > 1:
        # The part that loads the most stores only to scratch.
        return max(0, scratch - stored)
    gemm = next((step for step in steps if type(step.tensor) is Gemm), None)
    if gemm and scratch == 1:
        # So does a GEMM's, and the merge needs none of its operands, unless the epilogue does.
        epilogue = {tensor for step in steps if step is not gemm for tensor in step.inputs}
        return int(epilogue.issuperset(gemm.inputs))
    return scratch


def _search(edges: Mapping[Group, dict[Group, None]], start: Group, end: Group) -> Iterator[bool]:
    """For each edge that can be reached from `start`, whether it ends a detour to `end`."""
    found = [start]
    seen = {start, end}
    for group in found:
        for neighbour in edges[group]:
            yield neighbour is end and group is not start
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)


def _broadcasts(step: Step, producer: Group) -> bool:
    """Whether `step` reads `producer` at its own coordinates, less some."""
    own = {*index.axes(step.tensor.shape), index.ZERO}
    reads = (read for read in step.reads if read.tensor in producer.members)
    return all(own.issuperset(read.indices) for read in reads)
