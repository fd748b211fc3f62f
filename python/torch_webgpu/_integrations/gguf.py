"""GGUF files, which transformers loads for the device with their weights still packed.

transformers has two loaders. The older one unpacks everything, so its loop is replaced. The newer
one can leave ggml's blocks in modules of its own, which are converted once they are filled.
"""

from __future__ import annotations

import contextlib
import importlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from .._packed import ggml, models
from .common import gpu, is_ours
from .patching import around

_QUANTIZER = "transformers.quantizers.quantizer_gguf"
_OLDER_LOADER = "transformers.modeling_gguf_pytorch_utils"
_FLOATS = {"F16", "BF16", "F32", "F64"}
#: The older loader's converters that move only whole rows of a matrix, and so can move packed ones.
_ROW_WISE = {
    f"{family}TensorProcessor"
    for family in ("", "Llama", "Qwen2Moe", "Gemma2", "Nemotron", "T5", "MiniMaxM2", "Mamba")
}


@dataclass
class _Loading:
    """What a quantizer that loads for the device has learned. It stands in for its kernel, too."""

    reader: Any = None
    #: The model's own modules, before any was replaced.
    modules: dict[str, nn.Module] = field(default_factory=dict)

    def supports(self, ggml_type: int) -> bool:
        return True


@dataclass
class _Weight:
    """What the loader reads as a parameter, which the device gives a buffer of just its size."""

    tensor: torch.Tensor

    def __getitem__(self, _: Any) -> nn.Parameter:
        return nn.Parameter(self.tensor, requires_grad=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)


def _loading(quantizer: Any) -> _Loading | None:
    return getattr(quantizer, "_loading_for_webgpu", None)


@contextlib.contextmanager
def _parsing(path: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, ArithmeticError, TypeError, struct.error) as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from error


def _damaged(path: Any, why: str) -> ValueError:
    return ValueError(
        f"{path} is damaged, cut short, or not a GGUF file that this version reads ({why}). "
        "Fix: download or convert it again, or upgrade transformers and gguf."
    )


def _open(path: Any) -> Any:
    from gguf import GGUFReader
    from transformers.integrations.gguf.reader import read_gguf_metadata

    # This ends at the end of the file, where `GGUFReader` would follow a wrong count for ever.
    read_gguf_metadata(path)
    with _parsing(path):
        return GGUFReader(path)


@around("transformers.integrations.gguf.reader", "read_gguf_metadata", expects="gguf_path")
def _read_metadata(original: Any, gguf_path: Any, *args: Any, **options: Any) -> Any:
    with _parsing(gguf_path):
        return original(gguf_path, *args, **options)


@around(_OLDER_LOADER, "load_gguf_checkpoint", expects="GGUFReader")
def _blame_the_file(original: Any, gguf_checkpoint_path: Any, *args: Any, **options: Any) -> Any:
    try:
        return original(gguf_checkpoint_path, *args, **options)
    except Exception:
        _open(gguf_checkpoint_path)
        raise


@around(
    _QUANTIZER,
    "GgufHfQuantizer.update_device_map",
    expects="device_map quantization_config dequantize",
)
def _note_the_device(original: Any, quantizer: Any, device_map: Any) -> Any:
    """For now it is told to unpack, or it would fetch the kernel that fits PyTorch's build."""
    places = device_map.values() if isinstance(device_map, dict) else [device_map]
    is_automatic = device_map in ("auto", "balanced", "balanced_low_0", "sequential")
    is_for_us = any(map(is_ours, places)) or (is_automatic and gpu().is_available())
    if is_for_us and not quantizer.quantization_config.dequantize:
        quantizer._loading_for_webgpu, quantizer.quantization_config.dequantize = _Loading(), True
    return original(quantizer, device_map)


@around(_QUANTIZER, "GgufHfQuantizer.read_header", expects="gguf_file supported")
def _check_formats(original: Any, quantizer: Any, gguf_file: Any) -> Any:
    if loading := _loading(quantizer):
        loading.reader = _open(gguf_file)
        formats = {tensor.tensor_type.name for tensor in loading.reader.tensors} - _FLOATS
        if lacking := sorted(formats - ggml.BLOCKS.keys()):
            raise NotImplementedError(
                f"{gguf_file} holds weights in {', '.join(lacking)}, and only these stay packed: "
                f"{', '.join(ggml.BLOCKS)}. Fix: use a file in one of those, such as a Q4_K_M, or "
                "unpack this one with quantization_config=GgufConfig(dequantize=True)."
            )
        if not formats:
            del quantizer._loading_for_webgpu
    return original(quantizer, gguf_file)


@around(
    _QUANTIZER,
    "GgufHfQuantizer._process_model_before_weight_loading",
    expects="supported kernel packed_modules dequantize",
)
def _keep_packed(original: Any, quantizer: Any, model: Any, **options: Any) -> Any:
    if loading := _loading(quantizer):
        loading.modules = dict(model.named_modules())
        quantizer.kernel, quantizer.quantization_config.dequantize = loading, False
    return original(quantizer, model, **options)


@around(_QUANTIZER, "GgufHfQuantizer.get_state_dict", expects="supported load_gguf_checkpoint")
def _read_packed(original: Any, quantizer: Any, checkpoint_file: Any, model: Any) -> Any:
    loading = _loading(quantizer)
    if not loading or quantizer.supported:
        return original(quantizer, checkpoint_file, model)
    from gguf import dequantize

    older = importlib.import_module(_OLDER_LOADER)
    architecture = older.read_field(loading.reader, "general.architecture")[0]
    kind = older.TENSOR_PROCESSORS.get(architecture, older.TensorProcessor)
    converter = kind(config=model.config.to_dict())
    names = older.get_gguf_hf_weights_map(model, converter)
    targets = [
        (tensor, names.get(tensor.name) or names.get(tensor.name.removesuffix(".weight")))
        for tensor in loading.reader.tensors
    ]
    formats = _formats(model, targets, checkpoint_file) if kind.__name__ in _ROW_WISE else {}
    tensors: dict[str, torch.Tensor] = {}
    for tensor, target in targets:
        if target in formats:
            blocks = torch.from_numpy(np.array(tensor.data))
            values = ggml.words_of(blocks, formats[target]).numpy()
        else:
            values = dequantize(tensor.data, tensor.tensor_type)
        converted = converter.process(
            values, tensor.name, tensor_key_mapping=names, parsed_parameters={"tensors": tensors}
        )
        if converted.name in names:
            found = torch.from_numpy(np.array(converted.weights))
            tensors[names[converted.name]] = (
                found if target in formats else found.to(quantizer.dtype)
            )
    renamed = models.pack_parameters(model, {n: (each, None) for n, each in formats.items()})
    _rename_ties(model, renamed)
    for name in renamed:
        # Or else its weight would be unpacked, only to be filled with random numbers.
        model.get_submodule(name.rpartition(".")[0])._is_hf_initialized = True
    return {renamed.get(name, name): _Weight(tensor) for name, tensor in tensors.items()}


def _formats(model: Any, targets: list[tuple[Any, str | None]], path: Any) -> dict[str, str]:
    """The format of each parameter that can stay packed."""
    found: dict[str, set[str]] = {}
    for tensor, target in targets:
        if target and models.is_packable(model, target):
            found.setdefault(target, set()).add(tensor.tensor_type.name)
            if (columns := int(tensor.shape[0])) != model.get_parameter(target).shape[-1]:
                raise _damaged(path, f"{tensor.name} has rows of {columns}, unlike its layer")
    formats = {name: one for name, (one, *others) in found.items() if not others}
    for target, source in model.all_tied_weights_keys.items():
        if not models.is_packable(model, target):
            formats.pop(source, None)
        elif source in formats and target not in found:
            formats[target] = formats[source]
    return {name: each for name, each in formats.items() if each not in _FLOATS}


def _rename_ties(model: Any, renamed: dict[str, str]) -> None:
    for prefix, module in model.named_modules():
        start = f"{prefix}." if prefix else ""
        for table in "all_tied_weights_keys", "_tied_weights_keys":
            if ties := getattr(module, table, None):
                own = {
                    old.removeprefix(start): new.removeprefix(start) for old, new in renamed.items()
                }
                setattr(module, table, {own.get(a, a): own.get(b, b) for a, b in ties.items()})


@around(
    _QUANTIZER,
    "GgufHfQuantizer._process_model_after_weight_loading",
    expects="packed_modules input_permutations _weight_conversions",
)
def _convert_blocks(original: Any, quantizer: Any, model: Any, **options: Any) -> Any:
    loading = vars(quantizer).pop("_loading_for_webgpu", None)
    if not loading or not quantizer.packed_modules:
        return original(quantizer, model, **options)
    from gguf import GGMLQuantizationType

    converted: dict[int, nn.Parameter] = {}
    packed = {}
    for name, filled in quantizer.packed_modules.items():
        owner, _, attribute = name.rpartition(".")
        kind = "ggml_type" if attribute == "weight" else attribute.replace("_proj", "_type")
        format, blocks = (
            GGMLQuantizationType(getattr(filled, kind)).name,
            getattr(filled, attribute),
        )
        if id(blocks) not in converted:
            words = _Weight(ggml.words_of(blocks.cpu(), format))[...].to(blocks.device)
            converted[id(blocks)] = nn.Parameter(words, requires_grad=False)
            blocks.data = blocks.new_empty(0)
        packed[name] = format, converted[id(blocks)]
        model.set_submodule(owner, loading.modules[owner])
        if getattr(filled, "bias", None) is not None:
            loading.modules[owner].bias = filled.bias
    _rename_ties(model, models.pack_parameters(model, packed))
    for name, order in quantizer.input_permutations.items():
        if name in packed:
            layer = model.get_submodule(name.rpartition(".")[0])
            layer.input_order = order.to(layer.words.device)
    quantizer.packed_modules, quantizer.kernel, model._weight_conversions = {}, None, None
    return model
