"""The `torch.compile` backend."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from .._compiler.api import trace_with_autograd
from .._torch import seeds
from .._torch.frames import watch_frames
from .._torch.settings import allows_fallback, mode_named
from .lowering import compile_for_gpu
from .skipped_frames import warn_if_on_cpu


def webgpu_backend(
    graph_module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from `torch.compile` to run on the GPU."""
    backend = functools.partial(
        compile_for_gpu,
        cpu_fallback=allows_fallback(options or {}),
        mode=mode_named(mode),
    )
    return trace_with_autograd(graph_module, example_inputs, backend)


watch_frames(webgpu_backend, seeds.set_aside, warn_if_on_cpu)
