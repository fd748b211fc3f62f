"""Runs a model and its trace on the CPU, in calls where the model's code may go another way."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from .._torch import exported
from . import state, trees
from .repeated_calls import Arguments
from .snapshot import Snapshot

_Run = Callable[[list[Tensor]], Any]


@dataclass(frozen=True)
class CpuCheck:
    model: torch.nn.Module
    #: As first traced, with the model's own ops and its writes in place.
    program: ExportedProgram
    inputs: Sequence[Tensor]
    arguments: Arguments
    #: The buffers and parameters that the model updates.
    kept: Sequence[str]

    def agrees(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether both give and leave the same, on the example cut to these shapes."""
        cut = [x[tuple(map(slice, shape))] for x, shape in zip(self.inputs, shapes, strict=True)]
        try:
            return self._are_alike(self._traced, self._eager, cut)
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return False

    def tells_copies_apart(self, groups: Sequence[Hashable]) -> bool:
        """Whether it matters that the inputs of each group are one tensor, as with `x is y`."""
        firsts = [groups.index(group) for group in groups]
        if len(set(firsts)) == len(firsts):
            return False
        try:
            return not self._are_alike(
                lambda inputs: self._eager([inputs[n].clone() for n in firsts]),
                lambda inputs: self._eager([inputs[n] for n in firsts]),
                self.inputs,
            )
        except Exception:
            # One input's values need not be valid for another.
            return False

    def _are_alike(self, one: _Run, other: _Run, inputs: Sequence[Tensor]) -> bool:
        """An example may be all zeros, so a second try shifts its floats."""
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            tries = [inputs]
            if any(map(_is_inexact, inputs)):
                tries.append([x + torch.rand_like(x) if _is_inexact(x) else x for x in inputs])
            for each in tries:
                ours, theirs = self._outcome(one, each), self._outcome(other, each)
                if len(ours) != len(theirs) or not all(map(_is_close, ours, theirs)):
                    return False
        return True

    def _outcome(self, run: _Run, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The results, and then the states."""
        start, held = Snapshot(self.model), state.registered(self.model)
        try:
            for name in self.kept:
                exported.put(self.model, name, held[name].clone())
            torch.default_generator.manual_seed(0)
            with state.Aliases(held, state.registered(self.model)):
                results = run([x.clone(memory_format=torch.contiguous_format) for x in inputs])
            held = state.registered(self.model)
            found = trees.tensors(trees.describe(results, "output"), results)
            return [*(tensor for _, tensor in found), *(held[name] for name in self.kept)]
        finally:
            start.restore()

    def _eager(self, inputs: list[Tensor]) -> Any:
        positional, keywords = self.arguments(inputs)
        return self.model(*positional, **keywords)

    def _traced(self, inputs: list[Tensor]) -> Any:
        held, given = self.program.constants | state.registered(self.model), iter(inputs)
        nodes = self.program.graph.find_nodes(op="placeholder")
        values = []
        for node, spec in zip(nodes, self.program.graph_signature.input_specs, strict=True):
            if spec.kind is not InputKind.USER_INPUT:
                values.append(held[spec.target or ""])
            else:
                example = node.meta.get("val")
                values.append(next(given) if isinstance(example, Tensor) else example)
        leaves = self.program.graph_module(*values)
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    """Two branches may round differently, which costs far less than half of a float's digits."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if not (_is_inexact(theirs) and theirs.numel()):
        return torch.equal(ours, theirs)
    share, size = math.sqrt(torch.finfo(theirs.dtype).eps), theirs.abs().nan_to_num(0, 0).max()
    return torch.allclose(ours, theirs, rtol=0, atol=share * float(size), equal_nan=True)
