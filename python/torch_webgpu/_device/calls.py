"""One call of an op, as a flat list of its arguments' leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._torch.dispatch import Argument, arguments_of, is_dispatched, names_of
from .._torch.private import OpOverload
from .._torch.schemas import takes_numbers_as_tensors

#: Takes a call's leaves. It returns `NotImplemented` if a float has left the range that it serves.
Runner = Callable[[list[Any]], Any]

_NUMBER = bool | int | float | complex | torch.SymInt | torch.SymFloat


@dataclass(frozen=True)
class Call:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def leaves(self) -> Iterator[tuple[Argument, Any]]:
        schema = arguments_of(self.op)
        by_name = {argument.name: argument for argument in schema}
        named = ((by_name[name], value) for name, value in self.kwargs.items())
        for argument, value in (*zip(schema, self.args, strict=False), *named):
            for leaf in value if isinstance(value, list | tuple) else [value]:
                yield argument, leaf

    def with_leaves(self, leaves: Sequence[Any]) -> Call:
        rest = iter(leaves)

        def refilled(value: Any) -> Any:
            return [next(rest) for _ in value] if isinstance(value, list | tuple) else next(rest)

        args = tuple(map(refilled, self.args))
        return Call(self.op, args, {name: refilled(value) for name, value in self.kwargs.items()})

    def emptied(self) -> Call:
        """One that keeps no tensor alive, to be filled by `with_leaves`."""
        return self.with_leaves([None for _ in self.leaves()])

    def run(self) -> Any:
        call = taking_numbers(self)
        return call.op(*call.args, **call.kwargs)


def flattened(results: Sequence[Any]) -> list[Any]:
    return [
        leaf for each in results for leaf in (each if isinstance(each, list | tuple) else [each])
    ]


def with_generator(call: Call, generator: torch.Generator) -> Call:
    """The same call, if its op takes no generator."""
    names = [each.name for each in arguments_of(call.op)]
    if "generator" not in names:
        return call
    if (at := names.index("generator")) < len(call.args):
        return Call(call.op, (*call.args[:at], generator, *call.args[at + 1 :]), call.kwargs)
    return Call(call.op, call.args, {**call.kwargs, "generator": generator})


def taking_numbers(call: Call) -> Call:
    """The same call in a form that Python can make, if it has a number in a tensor's place."""
    leaves = list(call.leaves())
    places = {at.name for at, leaf in leaves if at.type == "Tensor" and isinstance(leaf, _NUMBER)}
    if not places or takes_numbers_as_tensors(call.op):
        return call
    wanted = ["number" if each.name in places else each.type for each in arguments_of(call.op)]
    for other in overloads_of(*names_of(call.op)):
        if types_of(arguments_of(other)) == wanted and is_dispatched(other):
            return Call(other, call.args, call.kwargs)
    like = next(leaf for _, leaf in leaves if isinstance(leaf, torch.Tensor))

    def as_tensor(number: float) -> torch.Tensor:
        return like.new_full((), number, dtype=torch.result_type(like, number))

    return call.with_leaves([as_tensor(x) if at.name in places else x for at, x in leaves])


def overloads_of(namespace: str, name: str) -> Iterator[OpOverload]:
    packet = getattr(getattr(torch.ops, namespace), name, None)
    return (getattr(packet, each) for each in (packet.overloads() if packet else ()))


def types_of(arguments: list[Argument]) -> list[str]:
    return [argument.type for argument in arguments]
