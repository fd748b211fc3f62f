"""The dtypes that kernels know, with the Low IR's name for each."""

from typing import Any

import torch

DTYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
#: Kernels see these as pairs of reals.
COMPLEX = (torch.complex32, torch.complex64, torch.complex128)
SUPPORTED = (*DTYPE_NAMES, *COMPLEX)


def is_supported(tensor: torch.Tensor) -> bool:
    return tensor.dtype in SUPPORTED and tensor.layout == torch.strided


def widened(value: Any, out: torch.Tensor) -> Any:
    """A tensor, or each in a list, in the dtype of `out` if that is the wider."""
    if isinstance(value, list | tuple):
        return [widened(each, out) for each in value]
    is_wider = torch.promote_types(value.dtype, out.dtype) == out.dtype
    return value.to(out.dtype) if is_wider else value
