"""bitsandbytes, whose portable code serves any device but for the 8-bit optimizers."""

from typing import Any

import torch

from .._torch.dispatch import runs_on_any_device
from .._torch.layout import DEVICE_TYPE
from .patching import PATCHES, Patch


def _lend_to_device(module: Any, name: str) -> None:
    """The step that it registers for the CPU is written in PyTorch's ops."""
    op = torch.ops.bitsandbytes.optimizer_update_8bit_blockwise.default
    if not runs_on_any_device(op):
        torch.library.register_kernel(op, DEVICE_TYPE, getattr(module, name))


PATCHES.append(
    Patch(
        "bitsandbytes.backends.cpu.ops",
        "_optimizer_update_8bit_blockwise_cpu",
        _lend_to_device,
        expects="optimizer_name addcdiv_ _quant_blockwise_fp32_direct",
    )
)
