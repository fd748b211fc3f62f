"""Runs a backward graph in stages, so that activations are freed as gradients are allocated."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import _native
from .._artifact import Program
from .._torch.settings import Mode
from .graph import Buffer, CompiledGraph, launcher, new_output, with_retry


class StagedGraph(CompiledGraph):
    """It takes the tensors out of its list of arguments, which may hold the last reference."""

    def __init__(self, body: Program, mode: Mode) -> None:
        super().__init__(None, body.signature)
        self._stages, self._returned = body.stages, body.returned_arguments
        self._programs = [_native.Program(stage.low_ir, *mode) for stage in body.stages]
        last = {n: place for place, stage in enumerate(body.stages) for n in stage.buffers}
        #: The buffers that each stage is the last to use.
        self._spent = [
            [n for n in stage.buffers if last[n] == place]
            for place, stage in enumerate(body.stages)
        ]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        signature = self.signature
        call, sized, inputs = self._read(arguments)
        copies: list[torch.Tensor] = []
        held = dict(enumerate(with_retry(functools.partial(self._bind, inputs, sized, copies))[0]))
        count, outputs = len(inputs), dict[int, torch.Tensor]()
        del inputs
        symbols, scalars = self._numbers(call)

        def output(number: int) -> Buffer:
            made: list[Buffer] = []
            outputs[number] = new_output(sized.outputs[number], sized.allocators[number], made)
            return made[0]

        def run(place: int) -> None:
            stage = self._stages[place]
            for n in stage.buffers:
                if n not in held:
                    nbytes = stage.carried.get(n)
                    held[n] = (
                        _native.allocate(nbytes(call.symbols)) if nbytes else output(n - count)
                    )
            buffers = [held[n] for n in stage.buffers]
            (launcher.get() or _native.Program.run)(
                self._programs[place], symbols, scalars, buffers
            )

        for place, spent in enumerate(self._spent):
            with_retry(functools.partial(run, place))
            for n in spent:
                del held[n]
                at = signature.inputs[n] if n < count else None
                if isinstance(at, int) and at not in self._returned:
                    arguments[at] = None
        for number in set(range(len(sized.outputs))) - outputs.keys():
            output(number)  # It is empty.
        in_order = [outputs[number] for number in range(len(outputs))]
        return [result(call, in_order) for result in signature.results]
