"""Whether a graph is compiled for `torch.use_deterministic_algorithms(True)`.

The answer shapes the High IR, and so is part of the key of a cached program.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import torch
from torch.fx import GraphModule

P = ParamSpec("P")
T = TypeVar("T")

_was_asked: ContextVar[bool] = ContextVar("deterministic", default=False)


def is_required() -> bool:
    return _was_asked.get() or torch.are_deterministic_algorithms_enabled()


def as_traced(module: GraphModule, compile: Callable[P, T]) -> Callable[P, T]:
    """`compile` with the setting that Dynamo guards `module` on, or that `module` itself changes.

    A backward graph is compiled only when it first runs, and the setting may differ by then.
    """
    names = (getattr(node.target, "__name__", "") for node in module.graph.nodes)
    is_asked = is_required() or any(name.endswith("deterministic_algorithms") for name in names)

    @functools.wraps(compile)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _was_asked.set(is_asked)
        try:
            return compile(*args, **kwargs)
        finally:
            _was_asked.reset(token)

    return run
