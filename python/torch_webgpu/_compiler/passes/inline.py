"""Moves each map into its readers, unless that would repeat real work or overfill a kernel.

This is how producers fuse into reductions and into loads. What is left are steps, each of which
computes one tensor from stored ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from ..ir import index, packed, scalar, sizes
from ..ir.high_ir import (
    Fourier,
    Gemm,
    Map,
    Materialized,
    Origin,
    Reduce,
    Reordered,
    Routine,
    Scan,
    Scatter,
    Sort,
    Source,
    Tensor,
    Write,
    ancestry,
    reads,
)
from ..ir.scalar import Read, Scalar
from ..ir.sizes import Size
from .limits import MOST_CODE, Limits, can_fault, code_size, example_bytes

#: Copying a body into its reader costs time by its length, so a long chain stops here and is
#: joined again by fusion.
LONGEST_BODY = 96
#: Work up to this is cheaper to repeat than to store.
TRIVIAL_WORK = 2
#: Work up to this is repeated under a broadcast into a reduction or a gather.
LIGHT_WORK = 16
_HEAVY_OPS = frozenset(
    {"div", "rem", "pow", "exp", "expm1", "log", "log1p", "sin", "cos", "atan2", "tanh"}
    | {"erf", "erfc", "rough_exp", "rough_sigmoid", "rough_normal_cdf", "random"}
)
_SLOW_OPS = _HEAVY_OPS | {"sqrt", "rsqrt"}
#: One of those at each of so many points takes about as long as a dispatch.
MANY_POINTS = 2**21

#: For a scatter and a tensor, the writes that read it.
_Writes = dict[tuple[Tensor, Tensor], list[Write]]


@dataclass(frozen=True, eq=False)
class Step:
    """One tensor, or one write of a scatter, in terms of stored tensors."""

    tensor: Tensor
    expressions: tuple[Scalar, ...]
    origins: tuple[Origin, ...]
    write: Write | None = None

    @cached_property
    def values(self) -> list[Scalar]:
        return list(scalar.walk(self.expressions))

    @cached_property
    def code_size(self) -> int:
        return code_size(self.values)

    @cached_property
    def reads(self) -> list[Read]:
        return [value for value in self.values if isinstance(value, Read)]

    @cached_property
    def inputs(self) -> list[Tensor]:
        return list(dict.fromkeys(read.tensor for read in self.reads))

    @cached_property
    def can_fault(self) -> bool:
        return any(map(can_fault, self.values))

    @cached_property
    def needs_one_place(self) -> bool:
        """Whether it could report a false fault, if its loads were of unrelated elements."""
        risky = (
            value.operands[1] if isinstance(value, scalar.Apply) else value
            for value in filter(can_fault, self.values)
        )
        return any(
            sum(isinstance(part, Read | scalar.Position) for part in scalar.walk([value])) > 1
            for value in risky
        )

    @property
    def reductions(self) -> int:
        """Each takes a binding for scratch memory when a row is split or sorted."""
        return isinstance(self.tensor, Reduce | Scan | Sort | Fourier)

    @cached_property
    def work(self) -> int:
        """A rough count of arithmetic and loads, beyond one load."""
        ops = [value.op for value in self.values if isinstance(value, scalar.Apply)]
        return sum(8 if op in _HEAVY_OPS else 1 for op in ops) + 3 * max(len(self.reads) - 1, 0)


def inline(outputs: Sequence[Tensor], limits: Limits) -> list[Step]:
    """The steps that compute `outputs`, in order."""
    graph = ancestry(outputs)
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    out_of_bounds: set[Tensor] = set()
    gathered: set[Tensor] = set()
    plain = {tensor: _plain_steps(tensor) for tensor in graph}
    writes: _Writes = defaultdict(list)
    for tensor in graph:
        for step in plain[tensor]:
            if step.write:
                for source in step.inputs:
                    writes[tensor, source].append(step.write)
        for read in reads(tensor.expressions()):
            readers[read.tensor].append(tensor)
            if any(at.may_be_out_of_bounds for at in read.indices):
                out_of_bounds.add(read.tensor)
            if read.arguments:
                gathered.add(read.tensor)

    inlined: dict[Tensor, Step] = {}
    steps: list[Step] = []
    kept = set(outputs)
    for tensor in graph:
        for step in plain[tensor]:
            expanded = expand(step, inlined)
            while not _fits(expanded, limits) and (
                found := [t for t in step.inputs if t in inlined]
            ):
                steps.append(inlined.pop(max(found, key=lambda t: len(inlined[t].inputs))))
                expanded = expand(step, inlined)
            is_kept = tensor in kept or (tensor in out_of_bounds and expanded.needs_one_place)
            # A stand-in for a missing element must not report a fault, and an empty map has none.
            if expanded.can_fault and (tensor in out_of_bounds or tensor in gathered):
                is_kept |= not sizes.at_most(1, tensor.numel)
            if isinstance(tensor, Map) and not is_kept and _is_cheap(expanded, readers, writes):
                inlined[tensor] = expanded
            elif type(tensor) is Map and not is_kept and (parts := _unexpanded(expanded)):
                steps.append(parts[0])
                inlined[tensor] = parts[1]
            else:
                steps.append(expanded)
    return sorted(steps, key=lambda step: step.tensor.serial)


def expand(step: Step, inlined: dict[Tensor, Step]) -> Step:
    """`step` with the bodies of `inlined` tensors in place of reading them."""
    used = [inlined[tensor] for tensor in step.inputs if tensor in inlined]
    if not used:
        return step

    def body(read: Read) -> Scalar:
        found = inlined.get(read.tensor)
        if found is None:
            return read
        if read.indices == index.axes(read.tensor.shape):
            return found.expressions[0]
        return scalar.rewrite(found.expressions, read.indices)[0]

    origins = dict.fromkeys(origin for each in (*used, step) for origin in each.origins)
    expressions = tuple(scalar.rewrite(step.expressions, read=body))
    return Step(step.tensor, expressions, tuple(origins), step.write)


def _unexpanded(step: Step) -> tuple[Step, Step] | None:
    """A map that ignores some of its axes, as a mask may the batch: a smaller map, and a view."""
    tensor = step.tensor
    places = [at for read in step.reads for at in read.indices]
    places += (value.index for value in step.values if isinstance(value, scalar.Position))
    named = {leaf.number for at in places for leaf in at.leaves() if isinstance(leaf, index.Axis)}
    shape = tuple(size if dim in named else 1 for dim, size in enumerate(tensor.shape))
    if shape == tensor.shape or step.can_fault:
        return None
    smaller = Map(shape, tensor.dtype, step.expressions[0])
    # It takes the other's place in the order of the graph.
    vars(smaller).update(serial=tensor.serial, origin=tensor.origin)
    return replace(step, tensor=smaller), Step(tensor, (smaller[index.axes(shape)],), ())


def _plain_steps(tensor: Tensor) -> list[Step]:
    if isinstance(tensor, Scatter):
        steps = [
            Step(tensor, (w.position, w.value, w.mask), (tensor.origin,), w) for w in tensor.writes
        ]
        if isinstance(tensor, Routine):
            steps.append(Step(tensor, tensor.operand_reads(), (tensor.origin,)))
        return steps
    return [Step(tensor, tensor.expressions(), (tensor.origin,))] if tensor.expressions() else []


def _fits(step: Step, limits: Limits) -> bool:
    return (
        limits.cost([step.tensor, *step.inputs]) + step.can_fault + step.reductions
        <= limits.bindings
    )


def _is_cheap(step: Step, readers: dict[Tensor, list[Tensor]], writes: _Writes) -> bool:
    """Whether computing a map wherever it is read beats storing it."""
    if isinstance(step.tensor, Materialized):
        return False
    own = readers[step.tensor]
    index_length = sum(len(at.key) for read in step.reads for at in read.indices)
    if len(step.values) > LONGEST_BODY or 2 * step.code_size > MOST_CODE or index_length > 2000:
        return False
    if _is_better_stored_narrow(step, own):
        return False
    if step.work == 0 or (step.work <= TRIVIAL_WORK and not step.reads):
        return True
    if _unpacks(step):
        return True
    if len(own) > 1:
        return _is_cheaper_to_repeat(step, readers, writes)
    if isinstance(own[0], Reordered):
        return False
    repeats = _points(own[0], step, writes) > sizes.example(step.tensor.numel)
    if isinstance(own[0], Gemm):
        # A GEMV reads each element once of the matrices that it gathers, such as its experts'.
        return not repeats and step.work <= LIGHT_WORK and any(r.arguments for r in step.reads)
    if repeats and _gathers_frames(step, own[0], readers):
        return False
    if isinstance(own[0], Map):
        return not is_costly_to_broadcast(step, own[0].numel)
    return not repeats or step.work <= LIGHT_WORK


def _gathers_frames(step: Step, reader: Tensor, readers: dict[Tensor, list[Tensor]]) -> bool:
    """Whether it gathers for a large transform, as does the padding of an STFT's signal."""
    after = readers[reader] if isinstance(reader, Map) else [reader]
    return any(read.arguments for read in step.reads) and any(
        isinstance(each, Fourier) and sizes.example(each.numel) >= MANY_POINTS for each in after
    )


def is_costly_to_broadcast(step: Step, points: Size) -> bool:
    """Whether repeating it at so many points costs more than a dispatch, as a norm's root may."""
    slow = [v for v in step.values if isinstance(v, scalar.Apply) and v.op in _SLOW_OPS]
    # A norm's gradient divides a saved statistic by the row's length, and does so once a row.
    if all(isinstance(each, Source) for each in step.inputs):
        slow = [v for v in slow if v.op != "div" or not isinstance(v.operands[1], scalar.Const)]
    return bool(slow) and sizes.example(points) >= max(
        MANY_POINTS, 4 * sizes.example(step.tensor.numel)
    )


def _points(reader: Tensor, step: Step, writes: _Writes) -> int:
    """At how many points `reader` would compute the map."""
    domains = [reader.domain]
    # A write that reads what the scatter starts from could no longer happen in place.
    if isinstance(reader, Scatter) and not any(
        reader.writes[0] in writes[reader, each][:1] for each in step.inputs
    ):
        domains = [write.domain for write in writes[reader, step.tensor]]
    return max(sizes.example(sizes.product(domain)) for domain in domains)


def _is_better_stored_narrow(step: Step, readers: Sequence[Tensor]) -> bool:
    """Whether it rounds what a GEMM gives or takes, as autocast does.

    The kernel that computes the wide value can do that, and then stores half the bytes.
    """
    tensor = step.tensor
    wider = [
        source
        for source in step.inputs
        if source.numel == tensor.numel and source.dtype.itemsize > tensor.dtype.itemsize
    ]
    if any(isinstance(source, Gemm) for source in wider) and any(
        isinstance(reader, Gemm | Reordered) for reader in readers
    ):
        return True
    if tensor.dtype not in scalar.PRECISIONS:
        return False
    # A copy that reorders an argument rounds it on the way.
    is_computed = not all(isinstance(source, Source) for source in wider)
    return any(map(_is_tiled, wider)) or any(
        (wider and _is_tiled(reader)) or (is_computed and isinstance(reader, Reordered))
        for reader in readers
    )


def _is_tiled(tensor: Tensor) -> bool:
    return isinstance(tensor, Gemm) and not tensor.is_gemv


def _is_cheaper_to_repeat(step: Step, readers: dict[Tensor, list[Tensor]], writes: _Writes) -> bool:
    """Whether it is light and no smaller than its inputs, as `x - mean` is in a norm's gradient."""

    def is_reduced(tensor: Tensor) -> bool:
        while type(tensor) is Map and len(readers[tensor]) == 1:
            (tensor,) = readers[tensor]
        return type(tensor) is Reduce

    own, points = readers[step.tensor], sizes.example(step.tensor.numel)
    large = [each for each in step.inputs if 4 * sizes.example(each.numel) > points]
    return (
        step.work <= LIGHT_WORK
        and sum(map(example_bytes, large)) <= example_bytes(step.tensor)
        and all(_points(reader, step, writes) <= points for reader in own)
        and any(map(is_reduced, own))
        and not any(isinstance(reader, Gemm | Reordered) for reader in own)
        # An epilogue computes it once, and stores no more for that.
        and not any(isinstance(each, Gemm) for each in large)
    )


def _unpacks(step: Step) -> bool:
    """Whether it only widens integers that come with the call, as dequantizing a weight does.

    Loading the integers again and again then moves fewer bytes than loading the result would.
    """
    if packed.is_packed(step.expressions[0]):
        return True
    if step.work > LIGHT_WORK or not all(isinstance(tensor, Source) for tensor in step.inputs):
        return False
    # At under a bit an element, the integers are broadcast and are not what is widened.
    is_widened = any(
        not tensor.dtype.is_floating_point
        and tensor.dtype != torch.bool
        and 8 * example_bytes(tensor) >= sizes.example(step.tensor.numel)
        for tensor in step.inputs
    )
    return is_widened and sum(map(example_bytes, step.inputs)) < example_bytes(step.tensor)
