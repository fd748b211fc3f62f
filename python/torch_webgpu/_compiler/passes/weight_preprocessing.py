"""Weight preprocessing: a kernel that depends on weights alone runs only when those change."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from ..ir import index, scalar, sizes
from ..ir.enums import Role
from ..ir.high_ir import Source, Tensor
from .group import Group
from .limits import example_bytes
from .reinplacing import Kernels

#: A result may be kept if it is this small, or no larger than the weights that it came from.
SMALL_BYTES = 2**20
#: Only so many of those are counted, or a long chain would carry all that came before.
MOST_WEIGHTS = 16


def weight_only_groups(kernels: Kernels) -> set[Group]:
    updated = {target for target, _ in kernels.updates.values()}
    refused: set[Tensor] = {*kernels.outputs, *kernels.updates, *updated}
    found = []
    behind: dict[Tensor, set[Tensor]] = {}
    for group in kernels.groups:
        weights = _weights_behind(group, behind)
        if weights is None or refused & (group.inputs | group.results):
            refused |= group.results
        else:
            found.append(group)
            largest = set(
                heapq.nlargest(MOST_WEIGHTS, weights, lambda w: (example_bytes(w), w.serial))
            )
            behind.update(dict.fromkeys(group.results, largest))
    # A scatter has a kernel for each write, and counts only if all of them do.
    return {group for group in found if not refused & group.results}


def _weights_behind(group: Group, behind: dict[Tensor, set[Tensor]]) -> set[Tensor] | None:
    """`None` if it depends on more than weights, or its results are too large to keep."""
    weights: set[Tensor] = set()
    for tensor in group.inputs:
        is_weight = isinstance(tensor, Source) and tensor.role == Role.WEIGHT
        if isinstance(tensor, Source) and not _are_fixed((*tensor.shape, *tensor.strides)):
            return None
        if not is_weight and tensor not in behind:
            return None
        weights |= behind.get(tensor, {tensor})
    for step in group.all_steps:
        domain = step.write.domain if step.write else step.tensor.domain
        # A fault must be reported in every call.
        if step.can_fault or not _are_fixed((*domain, *step.tensor.shape)):
            return None
        if not all(map(_is_same_in_every_call, step.values)):
            return None
    most = max(SMALL_BYTES, sum(map(example_bytes, weights)))
    return weights if max(map(example_bytes, group.results)) <= most else None


def _is_same_in_every_call(value: scalar.Scalar) -> bool:
    places = value.indices if isinstance(value, scalar.Read) else ()
    places = (value.index,) if isinstance(value, scalar.Position) else places
    return not isinstance(value, scalar.Parameter) and all(map(_is_fixed_index, places))


def _is_fixed_index(at: index.Index) -> bool:
    return _are_fixed([at.offset]) and all(
        _are_fixed([stride, term.extent])
        and (
            isinstance(term, index.Axis | index.Indirect)
            or (_are_fixed([term.size]) and _is_fixed_index(term.index))
        )
        for term, stride in at.terms
    )


def _are_fixed(values: Iterable[sizes.Size]) -> bool:
    return all(isinstance(value, int) for value in values)
