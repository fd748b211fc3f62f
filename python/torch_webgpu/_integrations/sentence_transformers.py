"""sentence-transformers: the default device, the dropout of cached losses, and sparse results."""

from typing import Any

import torch

from .._torch.layout import is_on_device
from .common import default_device_type, gpu, is_ours
from .patching import around, bound

_CACHED_LOSSES = "sentence_transformers.base.losses.gradcache"

around(
    "sentence_transformers.util.environment",
    "get_device_name",
    expects="cuda cpu",
    unless="current_accelerator",
)(default_device_type)


@around(_CACHED_LOSSES, "RandContext.__init__", expects="tensors fwd_gpu_devices fwd_gpu_states")
def _record_random_state(original: Any, context: Any, *tensors: Any) -> None:
    """A cached loss runs each batch twice, and would restore the device's state into CUDA."""
    ours = [isinstance(each, torch.Tensor) and is_on_device(each) for each in tensors]
    original(context, *(each for each, taken in zip(tensors, ours, strict=True) if not taken))
    context._webgpu_state = gpu().get_rng_state() if any(ours) else None


@around(_CACHED_LOSSES, "RandContext.__enter__", expects="fwd_gpu_states")
def _replay_random_state(original: Any, context: Any) -> None:
    original(context)
    if (state := getattr(context, "_webgpu_state", None)) is not None:
        context._webgpu_state_outside = gpu().get_rng_state()
        gpu().set_rng_state(state)


@around(_CACHED_LOSSES, "RandContext.__exit__", expects="_fork")
def _restore_random_state(original: Any, context: Any, *exception: Any) -> None:
    if (state := vars(context).pop("_webgpu_state_outside", None)) is not None:
        gpu().set_rng_state(state)
    original(context, *exception)


@around(
    "sentence_transformers.sparse_encoder.model",
    "SparseEncoder.encode",
    expects="self convert_to_sparse_tensor save_to_cpu to_sparse",
)
def _sparse_on_host(original: Any, *args: Any, **options: Any) -> Any:
    """The device cannot multiply two sparse matrices, so each batch becomes one on the host."""
    call = bound(original, args, options)
    model = call.arguments["self"]
    place = call.arguments.get("device") or model.device
    if not (call.arguments["convert_to_sparse_tensor"] and is_ours(place)):
        return original(*args, **options)
    call.arguments["save_to_cpu"] = True
    with model.register_forward_hook(_download_embeddings):
        return original(*call.args, **call.kwargs)


def _download_embeddings(model: Any, inputs: Any, features: dict[str, Any]) -> None:
    features["sentence_embedding"] = features["sentence_embedding"].cpu()
