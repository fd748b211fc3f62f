"""The Low IR's name for each dtype. It lies here so that loading needs no compiler."""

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


def is_supported(tensor: torch.Tensor) -> bool:
    return tensor.dtype in DTYPE_NAMES and tensor.layout == torch.strided
