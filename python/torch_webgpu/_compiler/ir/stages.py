"""Cuts a program into a few that run in turn, so that its arguments need not all exist at once."""

import functools
import itertools
import json
import math
from collections.abc import Mapping, Sequence

from ..._artifact import Stage
from ..._torch.dtypes import DTYPE_NAMES
from .enums import Role
from .low_ir import Json
from .sizes import Function

MOST_STAGES = 6
#: A stage costs a call into the runtime, and its shaders compile apart from the others'.
FEWEST_KERNELS = 8

_ITEM_BYTES = {name: dtype.itemsize for dtype, name in DTYPE_NAMES.items()}


def in_stages(low_ir: bytes) -> list[Stage]:
    """The program has no state. One stage writes each buffer, and later ones only read it."""
    program = json.loads(low_ir)
    kernels, buffers = program["kernels"], program["buffers"]
    cuts = _cuts(kernels)
    parts = [kernels[start:end] for start, end in itertools.pairwise(cuts)]
    used = [sorted({n for kernel in part for n in kernel["operands"]}) for part in parts]
    arguments = [n for n, buffer in enumerate(buffers) if buffer["role"] != Role.TEMPORARY]
    carried = {n for one, other in itertools.combinations(used, 2) for n in set(one) & set(other)}
    numbers = {n: at for at, n in enumerate([*arguments, *sorted(carried - set(arguments))])}

    def stage(part: Sequence[Json], own: Sequence[int]) -> Stage:
        written, places = set().union(*map(_written, part)), {n: at for at, n in enumerate(own)}
        roles = {n: Role.OUTPUT if n in written else Role.INPUT for n in own if n in numbers}
        document = program | {
            "preprocessing": 0,
            "buffers": [buffers[n] | {"role": roles.get(n, Role.TEMPORARY)} for n in own],
            "kernels": [k | {"operands": [places[n] for n in k["operands"]]} for k in part],
        }
        made = {
            numbers[n]: functools.partial(_bytes, buffers[n], program["symbols"])
            for n in roles.keys() & written
            if buffers[n]["role"] == Role.TEMPORARY
        }
        return Stage(json.dumps(document).encode(), [numbers[n] for n in roles], made)

    return list(map(stage, parts, used))


def _cuts(kernels: Sequence[Json]) -> list[int]:
    """Evenly spaced, but never between two writes to one buffer."""
    last = {n: place for place, kernel in enumerate(kernels) for n in _written(kernel)}
    length = max(FEWEST_KERNELS, math.ceil(len(kernels) / MOST_STAGES))
    cuts, open_until = [0], -1
    for place, kernel in enumerate(kernels):
        if place - cuts[-1] >= length and place > open_until:
            cuts.append(place)
        open_until = max([open_until, *map(last.__getitem__, _written(kernel))])
    return [*cuts, len(kernels)]


def _written(kernel: Json) -> set[int]:
    stores = [store["operand"] for body in kernel["bodies"] for store in body["stores"]]
    return {kernel["operands"][operand] for operand in ([0] if "routine" in kernel else stores)}


def _bytes(buffer: Json, names: Sequence[str], symbols: Mapping[str, int]) -> int:
    def value(size: Json) -> int:
        if isinstance(size, int):
            return size
        ((kind, parts),) = size.items()
        if kind == "symbol":
            return symbols[names[parts]]
        values = list(map(value, parts))
        if kind in ("add", "mul"):
            return sum(values) if kind == "add" else math.prod(values)
        return Function(kind, *values).evaluate(symbols)

    return max(value(buffer["len"]), 0) * _ITEM_BYTES[buffer["dtype"]]
