"""Compiles a function of device tensors in one trace, with no guards to run in each call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from .._artifact import Boxed
from .._compiler.api import AtenGraph, decompositions
from .._runtime.loading import load
from .._torch.deep_copies import CloningDeepCopies
from .._torch.repeated_calls import CopyingRepeatedCalls
from .._torch.symbolic import Tracer, tracing_lock
from .._torch.whole_models import as_if_exporting, depends_on_storage, is_functional
from ..compiler.lowering import lower_for_gpu


def example(tracer: Tracer, like: torch.Tensor, shape: Sequence[Any] | None = None) -> Any:
    """A stand-in for `like`, or for a contiguous tensor of its kind and this `shape`."""
    if shape is None:
        return tracer.tensor(like.shape, like.stride(), like)
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return tracer.tensor(shape, strides[: len(shape)], like)


def compile_function(
    tracer: Tracer,
    function: Callable[..., list[torch.Tensor]],
    examples: Sequence[Any],
    weights: Collection[int] = (),
) -> Boxed:
    """`function` may write to its arguments. `weights` are the positions of those that are such."""

    def quickly(*given: Any) -> list[torch.Tensor]:
        with CopyingRepeatedCalls(), CloningDeepCopies():
            return function(*given)

    with tracing_lock:
        with as_if_exporting():
            module = tracer.trace(quickly, examples, decompositions())
            # A second trace takes out the writes, and finds out which nodes share a storage.
            if not is_functional(module) or depends_on_storage(module):
                pure = torch.func.functionalize(module)
                module = tracer.trace(lambda *given: pure(*given), examples, decompositions())
        module.graph.eliminate_dead_code()
        return load(lower_for_gpu(AtenGraph(module, weights)))
