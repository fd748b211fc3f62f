"""diffusers, which asks `torch.accelerator` but may have done so before the device was there."""

from typing import Any

from .._runtime.layout import DEVICE_TYPE
from .common import gpu
from .patching import add_to_list, around

add_to_list("diffusers.pipelines.pipeline_utils", "SUPPORTED_DEVICE_MAP", beside="balanced")


@around("diffusers.utils.torch_utils", "get_device", expects="")
def _default_device(original: Any) -> Any:
    return DEVICE_TYPE if gpu().is_available() else original()
