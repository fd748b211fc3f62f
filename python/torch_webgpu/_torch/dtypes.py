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
#: Kernels see these as the signed integers with the same bytes.
ENCODED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
ENCODED |= {
    getattr(torch, f"float8_{name}"): torch.int8
    for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}
SUPPORTED = (*DTYPE_NAMES, *COMPLEX, *ENCODED)


def is_supported(tensor: torch.Tensor) -> bool:
    return tensor.dtype in SUPPORTED and tensor.layout == torch.strided


def widened(value: Any, out: torch.Tensor) -> Any:
    """A tensor, or each in a list, in the dtype of `out` if that is the wider."""
    if isinstance(value, list | tuple):
        return [widened(each, out) for each in value]
    is_wider = torch.promote_types(value.dtype, out.dtype) == out.dtype
    return value.to(out.dtype) if is_wider else value
