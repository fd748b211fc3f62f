"""The ops on packed weights, and their kernels for the CPU.

A linear layer is an op of its own so that the eager device, too, never stores its weight unpacked.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .formats import format_named
from .words import FLOAT_FIELDS, unpacked

_library = torch.library.Library("torch_webgpu", "FRAGMENT")
_library.define("dequantize(Tensor words, str format, int columns, ScalarType dtype) -> Tensor")
_library.define("packed_linear(Tensor x, Tensor words, str format, Tensor? bias) -> Tensor")
_library.define("packed_grouped_mm(Tensor x, Tensor words, str format, Tensor offs) -> Tensor")
_library.define("scaled_linear(Tensor x, Tensor codes, Tensor? scales, Tensor? zeros) -> Tensor")
dequantize = torch.ops.torch_webgpu.dequantize.default
packed_linear = torch.ops.torch_webgpu.packed_linear.default
#: These two serve only eager calls on the device, and have no gradients of their own.
packed_grouped_mm = torch.ops.torch_webgpu.packed_grouped_mm.default
scaled_linear = torch.ops.torch_webgpu.scaled_linear.default


@torch.library.register_fake(dequantize, lib=_library)
def _empty_weight(words: Tensor, format: str, columns: int, dtype: torch.dtype) -> Tensor:
    length = format_named(format).row_words(columns)
    if words.dtype != torch.int32 or not words.dim() or words.shape[-1] != length:
        raise RuntimeError(
            f"Rows of {columns} weights in {format} take {length} int32 words each, and these are "
            f"{words.dtype} of shape {tuple(words.shape)}. Fix: check the layer's size."
        )
    if dtype not in FLOAT_FIELDS.values():
        raise RuntimeError(
            f"Packed weights do not compute in {dtype}. Fix: use float16, bfloat16 or float32."
        )
    return words.new_empty((*words.shape[:-1], columns), dtype=dtype)


def _dequantize(words: Tensor, format: str, columns: int, dtype: torch.dtype) -> Tensor:
    _empty_weight(words.to("meta"), format, columns, dtype)
    return unpacked(format_named(format), words, columns, dtype)


def linear(x: Tensor, words: Tensor, format: str, bias: Tensor | None) -> Tensor:
    weight = dequantize(words, format, int(x.shape[-1]), x.dtype)
    return torch.nn.functional.linear(x, weight, bias)


@torch.library.register_fake(packed_grouped_mm, lib=_library)
def _empty_rows(x: Tensor, words: Tensor, format: str, offs: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], words.shape[1])


def linear_of_codes(x: Tensor, codes: Tensor, scales: Tensor | None, zeros: Tensor | None) -> Any:
    """Its weight is `(codes - zeros) * scales`, and those have a column for each group of codes."""
    weight = codes.float()
    if scales is not None:
        groups = weight.unflatten(1, (scales.shape[1], -1))
        groups = groups if zeros is None else groups - zeros.float().unsqueeze(2)
        weight = (groups * scales.float().unsqueeze(2)).flatten(1)
    return torch.nn.functional.linear(x, weight.to(x.dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, words, ctx.format, _ = inputs
    ctx.columns = int(x.shape[-1])
    ctx.save_for_backward(words)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = gradient @ dequantize(*ctx.saved_tensors, ctx.format, ctx.columns, gradient.dtype)
    if ctx.needs_input_grad[3]:
        of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
    return of_x, None, None, of_bias


_library.impl(dequantize, _dequantize, "CPU")
_library.impl(packed_linear, linear, "CPU")
torch.library.register_fake(packed_linear, linear, lib=_library)
torch.library.register_fake(scaled_linear, linear_of_codes, lib=_library)
torch.library.register_autograd(packed_linear, _backward, setup_context=_save, lib=_library)
