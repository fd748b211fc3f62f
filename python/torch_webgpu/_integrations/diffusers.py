"""diffusers: its default device, perhaps chosen before ours was there, and bitsandbytes."""

from types import FunctionType, SimpleNamespace
from typing import Any

import torch

from .common import default_device_map, default_device_type, gpu
from .patching import add_to_list, around

add_to_list("diffusers.pipelines.pipeline_utils", "SUPPORTED_DEVICE_MAP", beside="balanced")
around("diffusers.utils.torch_utils", "get_device", expects="")(default_device_type)


def _accept_our_gpu(original: Any, *args: Any, **options: Any) -> Any:
    """Runs all of its checks, but its question to `torch.cuda` goes to the device."""
    if not gpu().is_available():
        return original(*args, **options)
    names = original.__globals__ | {"torch": SimpleNamespace(**vars(torch) | {"cuda": gpu()})}
    return FunctionType(original.__code__, names, closure=original.__closure__)(*args, **options)


for _bits in (4, 8):
    _module = "diffusers.quantizers.bitsandbytes.bnb_quantizer"
    _quantizer = f"BnB{_bits}BitDiffusersQuantizer"
    around(_module, f"{_quantizer}.validate_environment", expects="torch cuda is_available")(
        _accept_our_gpu
    )
    around(_module, f"{_quantizer}.update_device_map", expects="device_map cuda")(
        default_device_map
    )
