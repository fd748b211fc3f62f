"""Makes ours the backend of a plain `torch.compile`, for each graph that touches the device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._torch.arguments import map_leaves
from .._torch.layout import is_on_device
from .._torch.settings import mode_of_inductor
from ..compiler.webgpu_compiler import webgpu_backend


def instead_of_inductor(inductor: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(inductor)
    def compile_graph(self: Any, graph: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        if not _touches_device(graph, inputs):
            return inductor(self, graph, inputs, **options)
        return webgpu_backend(graph, inputs, mode=mode_of_inductor(self.config))

    return compile_graph


def _touches_device(module: GraphModule, inputs: Sequence[Any]) -> bool:
    values: list[Any] = []
    map_leaves([*inputs, *(n.meta.get("example_value") for n in module.graph.nodes)], values.append)
    return any(isinstance(each, torch.Tensor) and is_on_device(each) for each in values)
