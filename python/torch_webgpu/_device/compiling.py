"""Makes ours the backend of a plain `torch.compile`, for each graph that touches the device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._torch.arguments import map_leaves
from .._torch.layout import is_on_device
from .._torch.patching import divert_from_inductor
from ..compiler.webgpu_compiler import webgpu_backend


def install() -> None:
    divert_from_inductor(_compile)


def _compile(module: GraphModule, inputs: Sequence[Any], tunes: bool) -> Callable[..., Any] | None:
    values: list[Any] = []
    map_leaves([*inputs, *(n.meta.get("example_value") for n in module.graph.nodes)], values.append)
    if not any(isinstance(each, torch.Tensor) and is_on_device(each) for each in values):
        return None
    return webgpu_backend(module, inputs, mode="max-autotune" if tunes else None)
