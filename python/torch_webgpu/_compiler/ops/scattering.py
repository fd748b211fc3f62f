"""Writes that may collide. Every op that scatters, and every gradient of a gather, ends here."""

from collections.abc import Callable

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import ReduceOp
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, indirect, position, where
from ..ir.sizes import Shape
from . import determinism, fixed_point
from .common import converted, identity
from .scans import scan_in_rounds
from .sorting import Sorted

Locate = Callable[[Indices], Indices]
Value = Callable[[Indices], Scalar]


def scattered(
    base: Tensor, domain: Shape, locate: Locate, value: Value, reduce_op: ReduceOp | None = None
) -> Tensor:
    """`base` after `value` went to `locate` from each point of `domain`."""
    if 0 in domain:
        return base
    _check_has_elements(base)
    if reduce_op is None:
        return _overwritten(base, domain, locate, value)
    # Atomics work on whole words, and only an integer sum can carry from one word to the next.
    wide = torch.int32 if base.dtype == torch.bool else scalar.widened(base.dtype)
    if wide.itemsize == 8 and (wide, reduce_op) != (torch.int64, "add"):
        return _combined_by_sorting(base, domain, locate, value, reduce_op)
    if wide.is_floating_point and determinism.is_required():
        start = converted(base, wide)
        found = _IN_ANY_ORDER[reduce_op](
            start, domain, locate, lambda at: value(at).to(wide), reduce_op
        )
        return converted(found, base.dtype)
    write = high_ir.write(
        base.shape, domain, lambda at: (locate(at), value(at).to(wide)), reduce_op
    )
    return converted(high_ir.updated(converted(base, wide), write), base.dtype)


def placed(base: Tensor, domain: Shape, locate: Locate, value: Value) -> Tensor:
    """As `scattered`, for writes that cannot collide."""
    if 0 not in domain:
        _check_has_elements(base)
    write = high_ir.write(base.shape, domain, lambda at: (locate(at), value(at)))
    return high_ir.updated(base, write)


def summed(
    out_shape: Shape, dtype: torch.dtype, domain: Shape, locate: Locate, value: Value
) -> Tensor:
    """At each element, the sum of the values that went there."""
    return scattered(high_ir.compute(out_shape, dtype, lambda _: 0), domain, locate, value, "add")


def _check_has_elements(base: Tensor) -> None:
    """No kernel writes an empty tensor, so none would check an index into it."""
    if 0 in base.shape:
        raise IndexError(
            f"An index is out of range for a tensor of shape {list(base.shape)}, which has no "
            "elements. Fix: pass no indices, or a tensor that has elements."
        )


def _overwritten(base: Tensor, domain: Shape, locate: Locate, value: Value) -> Tensor:
    """Of several writes to one element eager keeps the last, so the threads first agree on it."""
    nobody = high_ir.compute(base.shape, torch.int32, lambda _: -1)
    last = scattered(nobody, domain, locate, lambda at: position(index.flatten(at, domain)), "max")

    def element(at: Indices) -> Scalar:
        winner = indirect(last[at], sizes.product(domain))
        return where(last[at] >= 0, value(index.unflatten(winner, domain)), base[at])

    return high_ir.compute(base.shape, base.dtype, element)


def _combined_by_sorting(
    base: Tensor, domain: Shape, locate: Locate, value: Value, reduce_op: ReduceOp
) -> Tensor:
    """Sorts the writes by target and scans each run. Then the last of a run holds its result."""
    flat = (sizes.product(domain),)

    def target(at: Indices) -> Scalar:
        return position(index.flatten(locate(index.unflatten(at[0], domain)), base.shape))

    order = Sorted(high_ir.compute(flat, torch.int32, target), 0)
    targets = high_ir.compute(flat, torch.int32, lambda at: order.value((), at[0]))

    def sorted_value(at: Indices) -> Scalar:
        point = index.unflatten(indirect(order.source((), at[0]), flat[0]), domain)
        written = value(point)
        for is_good in high_ir.checks_of(index.flatten(locate(point), base.shape)):
            written = where(is_good, written, identity(reduce_op, base.dtype))
        return written

    def carry(partial: Scalar, source: Indices, at: Indices) -> Scalar:
        return where(targets[source].eq(targets[at]), partial, identity(reduce_op, base.dtype))

    totals = scan_in_rounds(reduce_op, high_ir.compute(flat, base.dtype, sorted_value), 0, carry)

    def place(at: Indices) -> Indices:
        return index.unflatten(indirect(targets[at], base.numel), base.shape)

    return _overwritten(base, flat, place, lambda at: apply(reduce_op, base[place(at)], totals[at]))


def _summed_as_integers(
    base: Tensor, domain: Shape, locate: Locate, value: Value, reduce_op: ReduceOp
) -> Tensor:
    """One pass finds the largest term of each sum, and a second adds the terms in fixed point."""
    spare = fixed_point.spare_bits(sizes.product(domain) + 1)
    own = high_ir.compute(base.shape, torch.int32, lambda at: fixed_point.magnitude(base[at]))
    peaks = scattered(own, domain, locate, lambda at: fixed_point.magnitude(value(at)), "max")
    # As tensors, these can be stored where one kernel has too few bindings for all of it.
    units = high_ir.compute(domain, torch.int32, lambda at: peaks[locate(at)])
    terms = high_ir.compute(
        domain, torch.int64, lambda at: fixed_point.encoded(value(at), units[at], spare)
    )
    start = high_ir.compute(
        base.shape, torch.int64, lambda at: fixed_point.encoded(base[at], peaks[at], spare)
    )
    totals = scattered(start, domain, locate, terms.__getitem__, reduce_op)

    def element(at: Indices) -> Scalar:
        # This keeps the bits of an element that no write reached.
        is_same = totals[at].eq(fixed_point.encoded(base[at], peaks[at], spare))
        is_same &= peaks[at].eq(fixed_point.magnitude(base[at]))
        return where(is_same, base[at], fixed_point.decoded(totals[at], peaks[at], spare))

    return high_ir.compute(base.shape, base.dtype, element)


def _compared_as_integers(
    base: Tensor, domain: Shape, locate: Locate, value: Value, reduce_op: ReduceOp
) -> Tensor:
    """Among floats, the order would decide between two zeros or two NaNs."""

    def rank(x: Scalar) -> Scalar:
        return fixed_point.ranked(x, nan_is_least=reduce_op == "min")

    start = high_ir.compute(base.shape, torch.int32, lambda at: rank(base[at]))
    best = scattered(start, domain, locate, lambda at: rank(value(at)), reduce_op)
    return high_ir.compute(base.shape, base.dtype, lambda at: fixed_point.unranked(best[at]))


#: How to combine floats so that the order of the threads cannot show in the result.
_IN_ANY_ORDER: dict[ReduceOp, Callable[[Tensor, Shape, Locate, Value, ReduceOp], Tensor]] = {
    "add": _summed_as_integers,
    "min": _compared_as_integers,
    "max": _compared_as_integers,
    "mul": _combined_by_sorting,
}
