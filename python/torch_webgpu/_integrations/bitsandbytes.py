"""bitsandbytes, whose portable code lacks the 8-bit optimizers, and unpacks whole weights."""

from typing import Any

import torch

from .._device.eager import kernel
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


def _multiply_packed(module: Any, name: str) -> None:
    op = torch.ops.bitsandbytes.gemm_4bit.default

    def run(x: torch.Tensor, codes: torch.Tensor, *args: Any, **options: Any) -> Any:
        return kernel(op)(x, codes.view(torch.uint8), *args, **options)

    torch.library.register_kernel(op, DEVICE_TYPE, run)


PATCHES.append(
    Patch(
        "bitsandbytes.backends.default.ops",
        "_gemm_4bit_default_impl",
        _multiply_packed,
        expects="shapeB absmax blocksize quant_type absmax_8bit absmax_code absmax_offset",
    )
)
