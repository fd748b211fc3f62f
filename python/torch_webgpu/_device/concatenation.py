"""Joins and splits any number of tensors, with a bounded number of programs.

A short list is one program. A long one is copied into the result a run of tensors at a time,
until the same call has come often enough to be worth compiling.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch.dispatch import hide_from_dynamo
from .._torch.layout import is_on_device
from .._torch.private import OpOverload
from .argument_checks import mixed_devices
from .calls import Runner
from .eager import kernel, resolver
from .library import aten, implements
from .subclasses import plain

#: The longest list that gets a program of its own at once, and the longest that ever does.
MOST_PARTS, _MOST_EARNED_PARTS = 4, 64
#: So many neighbours of one layout share a dispatch.
_RUN = 8
#: Likewise for single numbers, such as the norms of all gradients.
_RUN_OF_NUMBERS = 24

_cat, _copy = kernel(aten.cat.default), kernel(aten.copy_.default)
_stack = kernel(aten.stack.default)


def _joining(op: OpOverload) -> _native.CallCache:
    whole = resolver(op)
    #: The longer lengths that have earned a program.
    earned: set[int] = set()

    @hide_from_dynamo
    def resolve(tensors: Sequence[Tensor], *rest: int) -> Runner:
        count, dim = len(tensors), rest[0] if rest else 0
        if count <= MOST_PARTS or count in earned:
            return whole(tensors, *rest)
        run = (_in_pieces if op is aten.cat.default else _stacked_in_pieces)(plain(tensors), dim)
        calls = itertools.count()

        @hide_from_dynamo
        def counting(leaves: list[Any]) -> Any:
            # Each program must be earned by more calls than the last.
            if count <= _MOST_EARNED_PARTS and next(calls) >= 2 + 2 * len(earned):
                earned.add(count)
                return NotImplemented
            return run(leaves)

        return counting

    return _native.CallCache(resolve, set())


def _stacked_in_pieces(tensors: Sequence[Tensor], dim: int) -> Runner:
    _check_equal_shapes(tensors)
    are_numbers = all(is_on_device(x) and _layout(x) == (tensors[0].dtype, (), ()) for x in tensors)
    if are_numbers and dim in (0, -1):
        return functools.partial(_stacked_numbers, len(tensors))
    count, cat = len(tensors), _in_pieces([each.unsqueeze(dim) for each in tensors], dim)
    return lambda leaves: cat([each.unsqueeze(dim) for each in leaves[:count]])


@hide_from_dynamo
def _stacked_numbers(count: int, leaves: list[Any]) -> Tensor:
    """The last run is filled up with repeats, so that one program serves every length."""
    numbers = leaves[:count] + leaves[:1] * (-count % _RUN_OF_NUMBERS)
    runs = [_stack(numbers[at : at + _RUN_OF_NUMBERS]) for at in range(0, count, _RUN_OF_NUMBERS)]
    return torch.cat([*runs[:-1], runs[-1][: (count - 1) % _RUN_OF_NUMBERS + 1]])


def _in_pieces(tensors: Sequence[Tensor], dim: int) -> Runner:
    for each in tensors:
        if not is_on_device(each):
            raise mixed_devices(aten.cat.default, "tensors", each)
        if not each.dim():
            raise RuntimeError("A zero-dimensional tensor cannot be concatenated. Fix: use stack.")
    # PyTorch lets an empty vector stand beside tensors of any shape.
    parts = {n: each for n, each in enumerate(tensors) if each.shape != (0,)} or {0: tensors[0]}
    first = next(iter(parts.values()))
    first.size(dim)
    dim %= first.dim()
    for number, each in parts.items():
        if each.dim() != first.dim() or _but(each.shape, dim) != _but(first.shape, dim):
            raise RuntimeError(
                f"Sizes of tensors must match except in dimension {dim}, but tensor {number} "
                f"is {list(each.shape)} beside {list(first.shape)}. Fix: pad or reshape it."
            )
    shape = list(first.shape)
    shape[dim] = sum(each.shape[dim] for each in parts.values())
    options: dict[str, Any] = {
        "dtype": functools.reduce(torch.promote_types, {each.dtype for each in tensors}),
        "device": first.device,
        "memory_format": _shared_format(list(parts.values())),
    }
    runs: list[tuple[list[int], int]] = []
    for _, alike in itertools.groupby(parts, lambda n: _layout(parts[n])):
        numbers = [n for n in alike if parts[n].numel()]
        rest = len(numbers) - len(numbers) % _RUN
        groups = [numbers[at : at + _RUN] for at in range(0, rest, _RUN)]
        groups += ([n] for n in numbers[rest:])
        runs += ((each, len(each) * parts[each[0]].shape[dim]) for each in groups)
    lengths = [length for _, length in runs]

    @hide_from_dynamo
    def run(leaves: list[Any]) -> Tensor:
        result = torch.empty(shape, **options)
        for (numbers, _), place in zip(
            runs, result.split(lengths, dim) if runs else (), strict=True
        ):
            pieces = [leaves[n] for n in numbers]
            _copy(place, _cat(pieces, dim) if len(pieces) > 1 else pieces[0])
        return result

    return run


def _layout(x: Tensor) -> tuple[Any, ...]:
    return x.dtype, x.shape, x.stride()


def _but(shape: torch.Size, dim: int) -> torch.Size:
    return shape[:dim] + shape[dim + 1 :]


def _shared_format(tensors: Sequence[Tensor]) -> torch.memory_format:
    for last in (torch.channels_last, torch.channels_last_3d):
        if all(x.is_contiguous(memory_format=last) for x in tensors):
            return torch.contiguous_format if all(x.is_contiguous() for x in tensors) else last
    return torch.contiguous_format


def _check_equal_shapes(tensors: Sequence[Tensor]) -> None:
    for number, each in enumerate(tensors):
        if each.shape != tensors[0].shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(tensors[0].shape)} at "
                f"entry 0 and {list(each.shape)} at entry {number}. Fix: pad them, or use cat."
            )


for _op in (aten.cat.default, aten.stack.default):
    implements(_op)(_joining(_op))


def _copying(view: OpOverload) -> Callable[..., list[Tensor]]:
    def run(*args: Any) -> list[Tensor]:
        return [each.clone(memory_format=torch.contiguous_format) for each in view(*args)]

    return run


implements(aten.split_copy.Tensor)(_copying(aten.split.Tensor))
implements(aten.split_with_sizes_copy.default)(_copying(aten.split_with_sizes.default))
implements(aten.unbind_copy.int)(_copying(aten.unbind.int))
