"""From a model and an example call to the ATen graph that the compiler takes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._torch_private import exported, storage_identity
from ..compiler.decompositions import decompositions
from . import trees


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    #: The arguments as a dict, in the order of `forward`.
    parameters: trees.Tree
    #: The name of each tensor among them, in the graph's order.
    input_names: list[str]
    #: The conditions on sizes under which the model's own code went the way that it did.
    branches: list[sympy.Basic]


def trace(model: torch.nn.Module, args: Any, dynamic_shapes: Any) -> Trace:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"The model is a {type(model).__name__}. Fix: wrap it in a torch.nn.Module."
        )
    if not isinstance(args, torch.Tensor | tuple | list | Mapping):
        raise TypeError(
            f"args is a {type(args).__name__}. Fix: pass a tuple of arguments, or a dict by name."
        )
    args = (args,) if isinstance(args, torch.Tensor) else args
    positional, keywords = ((), dict(args)) if isinstance(args, Mapping) else (tuple(args), {})
    named = _by_name(model, positional, keywords)
    parameters = trees.describe(named, "args", is_root=True)
    # PyTorch would take a tensor that is passed twice for one input, and trace a view's strides.
    fresh = {
        name: tensor.detach().clone(memory_format=torch.contiguous_format)
        for name, tensor in trees.tensors(parameters, named)
    }
    named = _with_named_tuples(trees.build(parameters, fresh), named)
    call = ((), named) if keywords else (tuple(named.values()), {})

    with torch.no_grad():
        with exported.branches_on_sizes() as branches:
            program = exported.export(model, *call, dynamic_shapes=dynamic_shapes)
        try:
            program = program.run_decompositions(exported.composite_rules() | decompositions())
        except (AssertionError, RuntimeError):
            _blame_shared_buffers(model)
            raise
    return Trace(program, parameters, list(fresh), branches)


def _with_named_tuples(plain: Any, original: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _with_named_tuples(item, original[key]) for key, item in plain.items()}
    if not isinstance(plain, tuple | list):
        return plain
    items = map(_with_named_tuples, plain, original)
    return type(original)(*items) if hasattr(original, "_fields") else type(plain)(items)


def _blame_shared_buffers(model: torch.nn.Module) -> None:
    """PyTorch fails with a bare assertion where a mutated buffer overlaps another."""
    owners: dict[int, str] = {}
    for name, buffer in model.named_buffers():
        if buffer.numel() and (first := owners.setdefault(storage_identity(buffer), name)) != name:
            raise NotImplementedError(
                f"PyTorch cannot trace this model, in which {name} shares its memory with {first}. "
                "Fix: register a clone of each."
            )


def _by_name(
    model: torch.nn.Module, positional: tuple[Any, ...], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*positional, **keywords)
    except TypeError as error:
        raise TypeError(f"args does not fit the model: {error}. Fix: pass {signature}.") from None
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}.{number}": item for number, item in enumerate(value)}
        else:
            named |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named
