"""torchao, whose int4 weights take a byte a value, and whose layers unpack weights in each call."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from .._packed.ops import scaled_linear
from .._torch.exported import is_traced
from .._torch.layout import is_on_device
from .patching import PATCHES, Patch, UnexpectedCode, around

_WORKFLOWS = "torchao.quantization.quantize_.workflows"
_INTX = f"{_WORKFLOWS}.intx.intx_unpacked_to_int8_tensor"


def _pack(original: Any, *args: Any, **options: Any) -> Any:
    from .torchao_int4 import packed_if_on_device

    return packed_if_on_device(original(*args, **options))


around(_INTX, "IntxUnpackedToInt8Tensor.to", expects="qdata scale zero_point")(_pack)
around(_INTX, "IntxUnpackedToInt8Tensor.from_hp", expects="qdata scale zero_point")(_pack)


def _int8_product(x: Tensor, weight: Any) -> Any:
    if weight.scale.shape[1] > 1:
        return scaled_linear(x, weight.qdata, weight.scale, weight.zero_point)
    # With one scale a row, torchao scales the product.
    return scaled_linear(x, weight.qdata, None, None) * weight.scale.to(x.dtype).flatten()


def _float8_product(x: Tensor, weight: Any) -> Any:
    return scaled_linear(x, weight.qdata, weight.scale, None)


def _is_plain_eager_call(x: Any, weight: Any, bias: Any = None) -> bool:
    """Whether only the weight is quantized, by rows or parts of them, and no gradient is wanted."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and is_on_device(x)
        and not is_traced(x)
        and not (x.requires_grad and torch.is_grad_enabled())
        and not torch.is_autocast_enabled(x.device.type)
        and getattr(weight, "act_quant_kwargs", True) is None
        and getattr(weight, "act_pre_scale", None) is None
        and weight.qdata.dim() == weight.scale.dim() == 2
        and len(weight.scale) in (1, len(weight.qdata))
        and (x.dtype, x.shape[-1:]) == (weight.dtype, weight.shape[1:])
    )


def _fuse_linear(product: Callable[[Tensor, Any], Tensor], kind: Any, _: str) -> None:
    original = getattr(kind, "_TORCH_FN_TABLE", {}).get(kind, {}).get(linear)
    if original is None:
        raise UnexpectedCode("it has no rule for linear")

    def run(function: Any, types: Any, args: Any, options: Any) -> Any:
        if options or not _is_plain_eager_call(*args):
            return original(function, types, args, options)
        result = product(*args[:2])
        return result if len(args) < 3 or args[2] is None else result + args[2]

    kind.implements_torch_function(linear)(run)


for _name, _product in ("Int8", _int8_product), ("Float8", _float8_product):
    _module = f"{_WORKFLOWS}.{_name.lower()}.{_name.lower()}_tensor"
    _change = functools.partial(_fuse_linear, _product)
    PATCHES.append(Patch(_module, f"{_name}Tensor.dequantize", _change, expects="qdata scale"))
