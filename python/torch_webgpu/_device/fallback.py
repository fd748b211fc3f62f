"""An eager op that the GPU cannot run: the error, or the trip to the CPU that the user allowed."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._runtime.device import counters
from .._runtime.layout import DEVICE_TYPE
from .._runtime.seeds import chosen_generator
from .._torch_private import OpOverload
from .._torch_private.dispatch import arguments_of
from ..compiler.arguments import map_leaves
from ..compiler.host_steps import fetched


def unsupported(op: OpOverload, cause: str = "") -> NotImplementedError:
    """`cause` is what the compiler said, which may name an op that this one is made of."""
    return NotImplementedError(
        f"{cause.strip() or f'Unsupported FX op: {op}'}\nFix: move the tensors to the CPU for "
        f"{op}, or set TORCH_WEBGPU_CPU_FALLBACK=1 to have that done for every such op."
    )


def run_on_cpu(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    schema = arguments_of(op)
    given = {**{each.name: value for each, value in zip(schema, args, strict=False)}, **kwargs}
    copies = map_leaves(given, fetched)
    if any(each.name == "generator" for each in schema):
        copies = {**copies, "generator": chosen_generator.get()}
    result = op(**copies)
    counters["cpu_fallbacks"] += 1
    originals = {}
    for name in (each.name for each in schema if each.is_written and each.name in given):
        for target, copy in zip(_tensors(given[name]), _tensors(copies[name]), strict=True):
            originals[id(copy)] = target.copy_(copy)

    def sent(leaf: Any) -> Any:
        if id(leaf) in originals:
            return originals[id(leaf)]
        return leaf.to(DEVICE_TYPE) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(result, sent)


def _tensors(value: Any) -> list[torch.Tensor]:
    leaves = value if isinstance(value, list | tuple) else [value]
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
