"""Runs a model file, with neither the model's code nor Dynamo."""

import json
import os
import warnings
from typing import Any

import torch

from .. import _native
from .._runtime.device import open_device
from .._runtime.outputs import new_on_host
from .._torch import seeds
from .._torch.dtypes import DTYPE_NAMES
from .._torch.layout import DEVICE_TYPE, is_on_device
from . import trees
from .signatures import Binder

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


def load(path: str | os.PathLike[str]) -> "LoadedModel":
    """Loads a file that `export` wrote, and puts its weights on the GPU."""
    try:
        native = _native.Model(os.fspath(path))
    except (OSError, ValueError) as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None
    open_device()
    return LoadedModel(native)


class LoadedModel:
    """Call it as the model was called. Results have no gradient, and lie where the inputs do."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        #: Each is called like a model, and all share the weights and the states.
        self.entry_points = {each[0]: EntryPoint(native, *each) for each in native.entry_points}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        first, *others = self.entry_points
        if others and "forward" not in self.entry_points:
            raise TypeError(
                f"The file has the entry points {list(self.entry_points)}. "
                f"Fix: call one of them, as in model[{first!r}](...)."
            )
        return self["forward" if others else first](*args, **kwargs)

    def __getitem__(self, name: str) -> "EntryPoint":
        if name not in self.entry_points:
            names = list(self.entry_points)
            raise KeyError(f"The file has no entry point named {name!r}. Fix: use one of {names}.")
        return self.entry_points[name]

    def reset(self) -> None:
        """Gives every mutated buffer, such as a KV cache, the contents it was exported with."""
        self._native.reset()


class EntryPoint:
    def __init__(
        self, native: _native.Model, name: str, text: bytes, depends_on_order: bool
    ) -> None:
        self._native, self._name, self._depends_on_order = native, name, depends_on_order
        manifest = json.loads(text)
        self._outputs = [(port["name"], _DTYPES[port["dtype"]]) for port in manifest["outputs"]]
        self._complex_inputs, self._complex_outputs = (
            {port["name"] for port in manifest[side] if port.get("complex")}
            for side in ("inputs", "outputs")
        )
        self._is_random = "seed" in manifest["scalars"]
        try:
            # The crate has no use for these fields, and so has not checked them.
            parameters, self._results = manifest["parameters"], manifest["results"]
            trees.build(parameters, {port["name"]: ... for port in manifest["inputs"]})
            self._binder = Binder(parameters, manifest.get("signature"))
            trees.build(self._results, dict(self._outputs))
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(
                "The model file is corrupted: its manifest misdescribes the call. "
                "Fix: export it again."
            ) from error

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.are_deterministic_algorithms_enabled() and self._depends_on_order:
            _alert_not_deterministic()
        given = self._binder.tensors(args, kwargs)
        on_device = any(map(is_on_device, given.values()))
        for name in self._complex_inputs:
            given[name] = _pairs(name, given[name])
        tensors = {name: _plain(name, tensor, on_device) for name, tensor in given.items()}
        inputs = [
            (n, DTYPE_NAMES[t.dtype], t.shape, t.data_ptr(), t.nbytes) for n, t in tensors.items()
        ]
        shapes = self._native.output_shapes(self._name, inputs)
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=DEVICE_TYPE)
            if on_device
            else new_on_host(shape, None, dtype)
            for (name, dtype), shape in zip(self._outputs, shapes, strict=True)
        }
        targets = [(tensor.data_ptr(), tensor.nbytes) for tensor in outputs.values()]
        seed = int(seeds.draw(on_device)) % 2**64 if self._is_random else 0
        run = self._native.run_on_device if on_device else self._native.run
        run(self._name, inputs, targets, seed)
        for name in self._complex_outputs:
            outputs[name] = torch.view_as_complex(outputs[name])
        return trees.build(self._results, outputs)


def _alert_not_deterministic() -> None:
    message = (
        "This file combines floats in no fixed order, so it does not have a deterministic "
        "implementation, but you set torch.use_deterministic_algorithms(True). "
        "Fix: export the model again under that setting."
    )
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=4)


def _pairs(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_complex():
        raise ValueError(f"Input {name!r} has dtype {tensor.dtype}. Fix: pass the exported dtype.")
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    return torch.view_as_real(tensor.detach().resolve_conj()) if is_dense else tensor


def _plain(name: str, tensor: torch.Tensor, on_device: bool) -> torch.Tensor:
    """Its elements in row-major order: in host memory, or at the start of a device storage."""
    if tensor.dtype not in DTYPE_NAMES:
        raise ValueError(f"Input {name!r} has dtype {tensor.dtype}. Fix: pass the exported dtype.")
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise ValueError(f"Input {name!r} is not a dense tensor with data. Fix: pass one that is.")
    tensor = tensor.detach() if is_on_device(tensor) else tensor.detach().cpu()
    if tensor.numel() and not (tensor.untyped_storage().nbytes() and tensor.data_ptr()):
        raise ValueError(f"Input {name!r} has no memory behind it. Fix: pass a plain tensor.")
    tensor = tensor.resolve_neg().contiguous()
    return tensor.to(DEVICE_TYPE, copy=bool(tensor.storage_offset())) if on_device else tensor
