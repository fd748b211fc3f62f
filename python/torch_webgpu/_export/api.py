"""`torch_webgpu.export`, which sorts out what kind of model it was given."""

from __future__ import annotations

import inspect
import os
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._packed.quantizing import quantized
from .sources import owner_of
from .writing import EntryPoint, write


def export(
    model: Any,
    args: Any = None,
    path: str | os.PathLike[str] | None = None,
    dynamic_shapes: Any = None,
    *,
    quantize: str | None = None,
    context: int | None = None,
    shard_bytes: int | None = None,
) -> None:
    """Writes `model` to one file, which `load`, the Rust crate and a browser can run.

    `model` is a module or a method of one. `args` is an example call: a tuple of arguments, or a
    dict of them by name. `dynamic_shapes` is as for `torch.export.export`. Buffers that the model
    mutates keep their state between runs.

    `export(model, path)` takes an `ExportedProgram`, or a causal LM of transformers, whose file
    gets a KV cache for `context` tokens. A dict of models gives entry points that share weights
    and state, and then `args` and `dynamic_shapes` are dicts with the same keys.

    `quantize` is "int8" or "int4". With `shard_bytes`, `path` is an index of files of that size.
    """
    if path is None and isinstance(args, str | os.PathLike):
        args, path = None, args
    if path is None:
        raise TypeError("There is no path. Fix: call export(model, args, path).")
    if args is None and _is_causal_lm(model):
        if dynamic_shapes is not None:
            raise TypeError("dynamic_shapes needs an example. Fix: pass args too, or neither.")
        from .tasks.language import LanguageModel

        entry_points = LanguageModel(quantized(model, quantize), context).entry_points()
    elif context is not None:
        raise TypeError(
            "context is for a causal LM of transformers that is given no example. "
            "Fix: leave out context, or call export(model, path, context=...)."
        )
    elif isinstance(model, Mapping):
        examples = _by_entry_point("args", args, model)
        sizes = _by_entry_point("dynamic_shapes", dynamic_shapes, model)
        entry_points = {
            name: EntryPoint(source, examples.get(name), sizes.get(name))
            for name, source in _quantized(model, quantize).items()
        }
    else:
        (source,) = _quantized({"forward": model}, quantize).values()
        entry_points = {"forward": EntryPoint(source, args, dynamic_shapes)}
    write(entry_points, Path(path), shard_bytes)


def _is_causal_lm(model: Any) -> bool:
    """By its looks, so that no other model has to import transformers."""
    return isinstance(model, torch.nn.Module) and bool(getattr(model, "generation_config", None))


def _by_entry_point(what: str, given: Any, names: Mapping[str, Any]) -> Mapping[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and given.keys() <= names.keys()):
        raise TypeError(
            f"The model is a dict of entry points, and {what} does not match it. "
            f"Fix: pass a dict whose keys are among {list(names)}."
        )
    return given or {}


def _quantized(sources: Mapping[str, Any], kind: str | None) -> Mapping[str, Any]:
    if kind is None:
        return sources
    if any(isinstance(each, torch.export.ExportedProgram) for each in sources.values()):
        raise TypeError(
            "An ExportedProgram has no layers left to quantize. Fix: pass the model itself."
        )
    # All at once, so that they still share their layers.
    owners = quantized(torch.nn.ModuleList(map(owner_of, sources.values())), kind)
    return {
        name: types.MethodType(source.__func__, owner) if inspect.ismethod(source) else owner
        for (name, source), owner in zip(sources.items(), owners, strict=True)
    }
