"""The things that can be an entry point: a module, a method of one, and an exported program."""

from __future__ import annotations

import inspect
from dataclasses import replace
from inspect import Parameter
from typing import Any

import torch
from torch.export import ExportedProgram

from .._torch import exported
from . import signatures
from .tracing import Trace, decomposed, describe_inputs, trace


def trace_of(source: Any, args: Any, dynamic_shapes: Any) -> Trace:
    if isinstance(source, ExportedProgram):
        if args is not None or dynamic_shapes is not None:
            raise TypeError(
                "An ExportedProgram already has its example and its dynamic sizes. "
                "Fix: leave out args and dynamic_shapes, as in export(program, path)."
            )
        return _of_program(source)
    if owner_of(source) is source:
        return trace(source, args, dynamic_shapes)
    return replace(trace(_Method(source), args, dynamic_shapes), prefix="owner.")


def owner_of(source: Any) -> torch.nn.Module:
    """The module itself, or the one that a method belongs to."""
    owner = source.__self__ if inspect.ismethod(source) else source
    if not isinstance(owner, torch.nn.Module):
        raise TypeError(
            f"The model is a {type(source).__name__}. Fix: wrap it in a torch.nn.Module."
        )
    return owner


class _Method(torch.nn.Module):
    def __init__(self, method: Any) -> None:
        super().__init__()
        self.owner, self.training = method.__self__, method.__self__.training

        def forward(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        # Inputs get their names from it.
        forward.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
        self.forward = forward


def _of_program(program: ExportedProgram) -> Trace:
    """The graph is all that there is of the model, so it holds at whichever sizes its ops do."""
    exported.drop_derived_ranges(program)
    with torch.no_grad():
        functional = decomposed(program)
    listed, positional, keywords = exported.example_call(program)
    fallback = [f"args_{number}" for number in range(len(positional))]
    first = [name for name in listed or () if name not in keywords]
    first = first if len(first) == len(positional) else fallback
    named = {**dict(zip(first, positional, strict=True)), **keywords}
    parameters, names = describe_inputs(named)
    # Those that the example gave by name may have stood anywhere in `forward`.
    signature = inspect.Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in first]
        + [Parameter(name, Parameter.KEYWORD_ONLY) for name in keywords]
    )
    binding = signatures.describe(signature, is_ordered=False, is_distinct=False)
    return Trace(functional, parameters, binding, names, branches=[])
