"""accelerate: several processes, and the rest for releases that do not ask `torch.accelerator`."""

import importlib
import os
from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE
from .common import gpu, is_ours, load_random_state, save_random_state, the_device
from .patching import add_to_list, around, bound

#: A function that calls this serves any accelerator.
_GENERIC = "get_torch_accelerator_backend"
_BACKENDS = (DEVICE_TYPE, "gloo")


def _is_wanted() -> bool:
    return gpu().is_available() and is_ours(os.environ.get("ACCELERATE_TORCH_DEVICE", DEVICE_TYPE))


def _state() -> Any:
    return importlib.import_module("accelerate.state")


@around(
    "accelerate.state",
    "PartialState._prepare_backend",
    expects="cpu sagemaker_dp backend LOCAL_RANK MULTI_GPU",
)
def _choose_backend(original: Any, *args: Any, **options: Any) -> Any:
    call = bound(original, args, options).arguments
    is_launched = int(os.environ.get("LOCAL_RANK", -1)) != -1
    is_for_us = not (call["cpu"] or call["sagemaker_dp"]) and call["backend"] in (None, *_BACKENDS)
    if is_launched and is_for_us and _is_wanted():
        return call["backend"] or "gloo", _state().DistributedType.MULTI_GPU
    return original(*args, **options)


@around("accelerate.state", "PartialState.set_device", expects="device distributed_type gpu cuda")
def _place_process(original: Any, state: Any) -> None:
    """To accelerate, several GPUs mean CUDA."""
    is_spread = state.distributed_type == _state().DistributedType.MULTI_GPU
    if state.device is None and is_spread and state.backend in _BACKENDS and _is_wanted():
        state.device = the_device()
    original(state)


@around("accelerate.state", "PartialState.default_device", expects="cuda cpu", unless=_GENERIC)
def _default_device(original: Any, state: Any) -> Any:
    return torch.device(DEVICE_TYPE) if gpu().is_available() else original(state)


add_to_list(
    "accelerate.accelerator",
    "Accelerator.__init__",
    beside="cuda xpu mps",
    unless="is_autocast_available",
)


@around("accelerate.utils.modeling", "get_grad_scaler", expects="GradScaler", unless=_GENERIC)
def _grad_scaler(original: Any, distributed_type: Any = None, **options: Any) -> Any:
    if is_ours(_state().PartialState._shared_state.get("device")):
        return torch.amp.GradScaler(DEVICE_TYPE, **options)
    return original(distributed_type, **options)


@around("accelerate.utils.modeling", "get_max_memory", expects="max_memory psutil", unless=_GENERIC)
def _max_memory(original: Any, max_memory: Any = None) -> Any:
    if max_memory is not None or not gpu().is_available():
        return original(max_memory)
    host = importlib.import_module("psutil").virtual_memory().available
    return {0: gpu().mem_get_info()[0], "cpu": host}


@around("accelerate.utils.memory", "clear_device_cache", expects="empty_cache", unless=_GENERIC)
def _clear_cache(original: Any, *args: Any, **options: Any) -> None:
    original(*args, **options)
    if gpu().is_available():
        gpu().empty_cache()


@around(
    "accelerate.checkpointing",
    "save_accelerator_state",
    expects="output_dir process_index torch_manual_seed",
    unless=_GENERIC,
)
def _save_random_state(original: Any, *args: Any, **options: Any) -> Any:
    result, call = original(*args, **options), bound(original, args, options).arguments
    if is_ours(_state().PartialState().device):
        save_random_state(call["output_dir"], call["process_index"])
    return result


@around(
    "accelerate.checkpointing",
    "load_accelerator_state",
    expects="input_dir process_index torch_manual_seed",
    unless=_GENERIC,
)
def _load_random_state(original: Any, *args: Any, **options: Any) -> Any:
    result, call = original(*args, **options), bound(original, args, options).arguments
    load_random_state(call["input_dir"], call["process_index"])
    return result
