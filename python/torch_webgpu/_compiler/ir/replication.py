"""Makes one program that runs several copies of another side by side, each on its own tensors."""

import json
from collections.abc import Collection

from .enums import Family, Role
from .low_ir import MOST_BODIES, MOST_SCALARS, Json


def most_copies(low_ir: bytes, shared: Collection[int], bindings: int) -> int:
    """How many fit, if each kernel is to stay one dispatch."""
    program = json.loads(low_ir)
    limits = [MOST_SCALARS // max(program["scalars"], 1)]
    for kernel in program["kernels"]:
        own = [number for number in kernel["operands"] if number not in shared]
        # A long reduction is split, and keeps its partial results in scratch memory.
        scratch = sum(body["family"] != Family.MAP for body in kernel["bodies"])
        free = bindings - (len(kernel["operands"]) - len(own))
        limits += [free // max(len(own) + scratch, 1), MOST_BODIES // len(kernel["bodies"])]
    return max(min(limits), 1)


def replicated(low_ir: bytes, shared: Collection[int], count: int) -> bytes:
    """It takes the `shared` buffers first, and then the others of each copy in turn.

    Symbols and scalars come copy by copy too. A shared buffer is only read, and has a fixed length.
    """
    program = json.loads(low_ir)
    buffers = [program["buffers"][number] for number in sorted(shared)]
    assert all(each["role"] in (Role.INPUT, Role.WEIGHT) for each in buffers)
    kernels = [{**kernel, "operands": [], "bodies": []} for kernel in program["kernels"]]
    for copy in range(count):
        first = {"symbol": copy * len(program["symbols"]), "scalar": copy * program["scalars"]}
        moved = {number: place for place, number in enumerate(sorted(shared))}
        for number, buffer in enumerate(program["buffers"]):
            if number not in shared:
                moved[number] = len(buffers)
                buffers.append(_renumbered(buffer, first, []))
        for kernel, original in zip(kernels, program["kernels"], strict=True):
            own = [moved[number] for number in original["operands"]]
            kernel["operands"] += [each for each in own if each not in kernel["operands"]]
            places = list(map(kernel["operands"].index, own))
            kernel["bodies"] += _renumbered(original["bodies"], first, places)
    symbols = [f"{name}_{copy}" for copy in range(count) for name in program["symbols"]]
    changed = {"symbols": symbols, "scalars": count * program["scalars"], "buffers": buffers}
    return json.dumps({**program, **changed, "kernels": kernels}).encode()


def _renumbered(part: Json, first: dict[str, int], operands: list[int]) -> Json:
    if isinstance(part, list):
        return [_renumbered(each, first, operands) for each in part]
    if not isinstance(part, dict):
        return part
    found = {key: _renumbered(value, first, operands) for key, value in part.items()}
    if "symbol" in found:
        found["symbol"] += first["symbol"]
    if "scalar" in found:
        found["scalar"][1] += first["scalar"]
    if "load" in found:
        found["load"][0] = operands[found["load"][0]]
    if "operand" in found:
        found["operand"] = operands[found["operand"]]
    return found
