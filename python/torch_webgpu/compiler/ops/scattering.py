"""Writes that may collide. Every op that scatters, and every gradient of a gather, ends here."""

from collections.abc import Callable

import torch

from .. import high_ir, index, scalar, sizes
from ..high_ir import Tensor
from ..index import Indices
from ..low_ir import Combine
from ..scalar import Scalar, apply, indirect, position, where
from ..sizes import Shape
from .common import converted, identity
from .running import scan_in_rounds
from .sorting import Sorted

Locate = Callable[[Indices], Indices]
Value = Callable[[Indices], Scalar]


def scattered(
    base: Tensor, domain: Shape, locate: Locate, value: Value, combine: Combine | None = None
) -> Tensor:
    """`base` after `value` went to `locate` from each point of `domain`."""
    if 0 in domain:
        return base
    if combine is None:
        return _overwritten(base, domain, locate, value)
    # Atomics work on whole words, and only an integer sum can carry from one word to the next.
    wide = torch.int32 if base.dtype == torch.bool else scalar.widened(base.dtype)
    if wide.itemsize == 8 and (wide, combine) != (torch.int64, "add"):
        return _combined_by_sorting(base, domain, locate, value, combine)
    write = high_ir.write(base.shape, domain, lambda at: (locate(at), value(at).to(wide)), combine)
    return converted(high_ir.updated(converted(base, wide), write), base.dtype)


def placed(base: Tensor, domain: Shape, locate: Locate, value: Value) -> Tensor:
    """As `scattered`, for writes that cannot collide."""
    write = high_ir.write(base.shape, domain, lambda at: (locate(at), value(at)))
    return high_ir.updated(base, write)


def summed(
    out_shape: Shape, dtype: torch.dtype, domain: Shape, locate: Locate, value: Value
) -> Tensor:
    """At each element, the sum of the values that went there."""
    return scattered(high_ir.compute(out_shape, dtype, lambda _: 0), domain, locate, value, "add")


def _overwritten(base: Tensor, domain: Shape, locate: Locate, value: Value) -> Tensor:
    """Of several writes to one element eager keeps the last, so the threads first agree on it."""
    nobody = high_ir.compute(base.shape, torch.int32, lambda _: -1)
    last = scattered(nobody, domain, locate, lambda at: position(index.flatten(at, domain)), "max")

    def element(at: Indices) -> Scalar:
        winner = indirect(last[at], sizes.product(domain))
        return where(last[at] >= 0, value(index.unflatten(winner, domain)), base[at])

    return high_ir.compute(base.shape, base.dtype, element)


def _combined_by_sorting(
    base: Tensor, domain: Shape, locate: Locate, value: Value, combine: Combine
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
            written = where(is_good, written, identity(combine, base.dtype))
        return written

    def carry(partial: Scalar, source: Indices, at: Indices) -> Scalar:
        return where(targets[source].eq(targets[at]), partial, identity(combine, base.dtype))

    totals = scan_in_rounds(combine, high_ir.compute(flat, base.dtype, sorted_value), 0, carry)

    def place(at: Indices) -> Indices:
        return index.unflatten(indirect(targets[at], base.numel), base.shape)

    return _overwritten(base, flat, place, lambda at: apply(combine, base[place(at)], totals[at]))
