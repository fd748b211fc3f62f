"""Traces several calls of a model in a row, to learn what one trace cannot show.

Two calls agree if they compute the same expressions. No kernel runs.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from .._torch import exported
from .._torch.arguments import map_nodes
from .._torch.seeds import may_draw
from . import state, trees
from .container import bytes_of
from .snapshot import Snapshot

#: From the tensors of a call to its positional and keyword arguments.
Arguments = Callable[[Sequence[Tensor]], tuple[Sequence[Any], dict[str, Any]]]


def forgets(
    model: torch.nn.Module,
    inputs: Sequence[Tensor],
    arguments: Arguments,
    kept: Sequence[str],
    draws: int,
) -> bool:
    """Whether a call gives and leaves the same, apart from `kept`, if another came before it.

    That holds for a cache of constants, and for an attribute that is only written. `draws`
    counts the random ops of one call.
    """
    return _agree(_Calls(model, kept, arguments, arguments, has_prelude=True), inputs, draws)


def means_the_same(
    model: torch.nn.Module,
    inputs: Sequence[Tensor],
    one: Arguments,
    other: Arguments,
    kept: Sequence[str],
) -> bool:
    return _agree(_Calls(model, kept, one, other, has_prelude=False), inputs)


class _Outcome(NamedTuple):
    results: trees.Tree
    #: What the call changed in the model, by path.
    left: dict[str, Any]
    #: The tensors among both.
    tensors: list[Tensor]


class _Calls(torch.nn.Module):
    """Two calls from one state, the second maybe after a prelude on other inputs."""

    def __init__(
        self,
        model: torch.nn.Module,
        kept: Sequence[str],
        first: Arguments,
        second: Arguments,
        has_prelude: bool,
    ) -> None:
        super().__init__()
        self.model, self.kept = model, kept
        # As a closure, which `torch.export` does not search for tensors.
        self.aliases = functools.partial(
            state.Aliases, dict(model.named_buffers(remove_duplicate=False))
        )
        self.first, self.second, self.has_prelude = first, second, has_prelude

    def forward(self, inputs: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
        start, held = Snapshot(self.model), state.registered(self.model)
        states = {name: held[name] for name in self.kept}
        with state.PlainWrites():
            first = self._call(self.first(_fresh(inputs)), states, start)
            start.restore()
            prelude = None
            if self.has_prelude:
                # Other expressions stand for states with other contents.
                stale = {name: tensor.clone() for name, tensor in states.items()}
                prelude = self._call(self.first(others), stale, start)
            second = self._call(self.second(_fresh(inputs)), states, start)
        start.restore()
        is_settled = prelude is None or prelude.left == second.left
        is_alike = first.results == second.results and len(first.tensors) == len(second.tensors)
        if not (is_settled and is_alike):
            raise _Disagreement
        return [*first.tensors, *second.tensors]

    def _call(
        self, call: tuple[Sequence[Any], dict[str, Any]], states: dict[str, Tensor], start: Snapshot
    ) -> _Outcome:
        for name, tensor in states.items():
            exported.put(self.model, name, tensor.clone())
        with self.aliases(state.registered(self.model)):
            results = self.model(*call[0], **call[1])
        tree, end = trees.describe(results, "output"), Snapshot(self.model)
        tensors = [tensor for _, tensor in trees.tensors(tree, results)]
        left = {path: end.leaves.get(path) for path in sorted(start.differences(end))}
        for path, leaf in left.items():
            if isinstance(leaf, Tensor):
                tensors.append(leaf)
                left[path] = Tensor
        return _Outcome(tree, left, _fresh(tensors))


def _fresh(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


class _Disagreement(Exception):
    pass


def _agree(calls: _Calls, inputs: Sequence[Tensor], draws: int = 0) -> bool:
    others = _fresh(inputs)
    start = Snapshot(calls.model)
    try:
        with torch.no_grad():
            program = exported.export(calls, (list(inputs), others), dynamic_shapes=None)
            # Two draws look alike, so one that a call kept shows only in their count.
            if calls.has_prelude and sum(map(may_draw, program.graph.nodes)) != 3 * draws:
                return False
            program = program.run_decompositions({})
    except Exception:
        # The first call is known to trace, so a later one took another way.
        return False
    finally:
        start.restore()
    numbers = _numbered(program)
    return numbers[: len(numbers) // 2] == numbers[len(numbers) // 2 :]


def _numbered(program: ExportedProgram) -> list[int]:
    """A number for each result, which is equal for equal expressions."""
    constants = {
        spec.arg.name: constant
        for spec in program.graph_signature.input_specs
        if isinstance(constant := program.constants.get(spec.target or ""), Tensor)
    }
    known: dict[str, int] = {}
    numbers: dict[Node, str] = {}
    for node in program.graph.nodes:
        if node.name in constants:
            each = constants[node.name]
            key = repr((each.dtype, each.shape, zlib.crc32(bytes_of(each))))
        else:
            key = repr((node.target, map_nodes((node.args, node.kwargs), numbers.__getitem__)))
        numbers[node] = f"%{known.setdefault(key, len(known))}"
    return [int(numbers[node][1:]) for node in _results(program)]


def _results(program: ExportedProgram) -> list[Node]:
    by_name = {node.name: node for node in program.graph.nodes}
    return [by_name[str(name)] for name in program.graph_signature.user_outputs]
