"""Cuts a program into a few that run in turn, so that its arguments need not all exist at once."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._artifact import Stage
from . import sizes
from .enums import Role
from .low_ir import Buffer, Kernel, Program

MOST_STAGES = 6
#: A stage costs a call into the runtime, and its shaders compile apart from the others'.
FEWEST_KERNELS = 8


def in_stages(low_ir: bytes) -> list[Stage]:
    """The program has no state. One stage writes each buffer, and later ones only read it."""
    program = Program.parse(low_ir)
    parts = [
        program.kernels[start:end] for start, end in itertools.pairwise(_cuts(program.kernels))
    ]
    uses = Counter(buffer for part in parts for buffer in _operands(part))
    arguments = [buffer for buffer in program.buffers if buffer.role != Role.TEMPORARY]
    carried = [b for b in program.buffers if b.role == Role.TEMPORARY and uses[b] > 1]
    numbers = {buffer: number for number, buffer in enumerate([*arguments, *carried])}
    return [_stage(program, part, numbers) for part in parts]


def _stage(whole: Program, kernels: Sequence[Kernel], numbers: Mapping[Buffer, int]) -> Stage:
    """`numbers` has the buffers that outlive a stage, and so are its arguments."""
    used, written = _operands(kernels), {buffer for each in kernels for buffer in each.written}
    own = {buffer: buffer for buffer in whole.buffers if buffer in used}
    arguments = [buffer for buffer in own if buffer in numbers]
    for buffer in arguments:
        own[buffer] = replace(buffer, role=Role.OUTPUT if buffer in written else Role.INPUT)
    kernels = [replace(each, operands=[own[b] for b in each.operands]) for each in kernels]
    program = replace(whole, buffers=list(own.values()), kernels=kernels, preprocessing=0)
    carried = {
        numbers[buffer]: functools.partial(_bytes, buffer)
        for buffer in arguments
        if buffer in written and buffer.role == Role.TEMPORARY
    }
    return Stage(program.serialize(), [numbers[buffer] for buffer in arguments], carried)


def _cuts(kernels: Sequence[Kernel]) -> list[int]:
    """Evenly spaced, but never between two writes to one buffer."""
    last = {buffer: place for place, kernel in enumerate(kernels) for buffer in kernel.written}
    length = max(FEWEST_KERNELS, math.ceil(len(kernels) / MOST_STAGES))
    cuts, open_until = [0], -1
    for place, kernel in enumerate(kernels):
        if place - cuts[-1] >= length and place > open_until:
            cuts.append(place)
        open_until = max([open_until, *map(last.__getitem__, kernel.written)])
    return [*cuts, len(kernels)]


def _operands(kernels: Sequence[Kernel]) -> set[Buffer]:
    return {buffer for kernel in kernels for buffer in kernel.operands}


def _bytes(buffer: Buffer, symbols: Mapping[str, int]) -> int:
    return max(sizes.evaluate(buffer.length, symbols), 0) * buffer.dtype.itemsize
