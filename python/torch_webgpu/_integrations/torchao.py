"""torchao, whose int4 weights take a byte a value until they reach the device."""

from typing import Any

from .patching import around

_MODULE = "torchao.quantization.quantize_.workflows.intx.intx_unpacked_to_int8_tensor"


def _pack(original: Any, *args: Any, **options: Any) -> Any:
    from .torchao_int4 import packed_if_on_device

    return packed_if_on_device(original(*args, **options))


around(_MODULE, "IntxUnpackedToInt8Tensor.to", expects="qdata scale zero_point")(_pack)
around(_MODULE, "IntxUnpackedToInt8Tensor.from_hp", expects="qdata scale zero_point")(_pack)
