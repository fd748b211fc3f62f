"""torchvision, whose own ops run in float32 under autocast, as they do with CUDA."""

import functools
from types import ModuleType
from typing import Any

import torch

from .._device.autocast import casting
from .._torch.dispatch import AUTOCAST_KEY

_library = torch.library.Library("torchvision", "FRAGMENT")


def _in_float32(op: Any, x: torch.Tensor, *args: Any) -> Any:
    """Pooled values go back to the dtype of the input."""
    results = casting(op, lambda _: torch.float32)(x, *args)
    if isinstance(results, tuple):
        return results[0].to(x.dtype), results[1]
    return results.to(x.dtype) if results.is_floating_point() else results


def teach(_: ModuleType) -> None:
    for name in ("deform_conv2d", "nms", "roi_align", "roi_pool"):
        op = getattr(getattr(torch.ops.torchvision, name, None), "default", None)
        if op is not None and not op.has_kernel_for_dispatch_key(AUTOCAST_KEY):
            _library.impl(op, functools.partial(_in_float32, op), AUTOCAST_KEY)
