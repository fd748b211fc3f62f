"""torchao's int4 tensor in a packed format. Only the patch imports this, as it needs torchao."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from torchao.quantization import IntxUnpackedToInt8Tensor  # type: ignore[import-untyped]

from .._device.storage import empty_weight
from .._packed import int4
from .._packed.ops import dequantize, packed_linear
from .._torch.exported import is_traced
from .._torch.layout import is_on_device
from .._torch.packed_int4 import DTYPES

aten = torch.ops.aten


class PackedInt4Tensor(IntxUnpackedToInt8Tensor):  # type: ignore[misc]
    """It holds words alone, and unpacks its parent's tensors for the ops that it inherits."""

    tensor_data_names: ClassVar = ["words"]
    tensor_attribute_names: ClassVar = ["target_dtype", "group", "columns", "dtype"]
    activation_quantization = None

    def __new__(cls, words: Tensor, _: Any, group: int, columns: int, dtype: torch.dtype) -> Any:
        shape = (words.shape[0], columns)
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=words.device)

    def __init__(
        self, words: Tensor, target_dtype: Any, group: int, columns: int, _: torch.dtype
    ) -> None:
        self.words, self.target_dtype, self.group, self.columns = (
            words,
            target_dtype,
            group,
            columns,
        )

    @property
    def format(self) -> str:
        return int4.name_of(self.group, self.dtype)

    @property
    def block_size(self) -> tuple[int, int]:
        return 1, self.group

    qdata = property(lambda self: int4.codes_of(self.words, self.columns))
    scale = property(lambda self: self._plane("scales", self.dtype))
    zero_point = property(lambda self: self._plane("zeros", torch.int8))

    def _plane(self, name: str, dtype: torch.dtype) -> Tensor:
        return int4.plane_of(self.words, self.format, self.columns, name, dtype)

    def dequantize(self) -> Tensor:
        weights: Tensor = dequantize(self.words, self.format, self.columns, self.dtype)
        return weights

    def to(self, *args: Any, **options: Any) -> Any:
        wanted = self._get_to_kwargs(*args, **options)
        is_same = wanted["dtype"] == self.dtype and wanted["device"].type == self.device.type
        return self if is_same else super().to(*args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A checkpoint holds torchao's own tensor, and so opens without this package."""
        parts = self.qdata, self.scale, self.zero_point, self.target_dtype, self.block_size
        return IntxUnpackedToInt8Tensor(*parts, self.dtype, None).__reduce_ex__(protocol)


def packed_if_on_device(weight: Any) -> Any:
    fits = (
        is_on_device(weight)
        and not is_traced(weight)
        and weight.target_dtype in DTYPES
        and weight.activation_quantization is None
        and weight.zero_point.dtype == torch.int8
        and weight.scale.dtype == weight.dtype
        and weight.dim() == 2
        and weight.block_size[0] == 1
        and weight.numel()
    )
    if not fits:
        return weight
    words = int4.words_of(weight.qdata, weight.scale, weight.zero_point)
    words = empty_weight(words).copy_(words)
    group, columns = weight.block_size[1], weight.shape[1]
    return PackedInt4Tensor(words, weight.target_dtype, group, columns, weight.dtype)


def _implements(op: Any, function: Any = None) -> Any:
    def register(rule: Any) -> None:
        def run(_: Any, types: Any, args: Any, options: Any) -> Any:
            return rule(*args, **options)

        PackedInt4Tensor.implements(op)(run)
        if function:
            PackedInt4Tensor.implements_torch_function(function)(run)

    return register


@_implements(aten.linear.default, functional.linear)
def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Any:
    if input.dtype != weight.dtype or input.shape[-1] != weight.columns:
        return functional.linear(input, weight.dequantize(), bias)
    return packed_linear(input, weight.words, weight.format, bias)


@_implements(aten.copy_.default)
def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    source = source.to(target.device, target.dtype)
    names = "shape", *PackedInt4Tensor.tensor_attribute_names
    if any(getattr(source, name, None) != getattr(target, name) for name in names):
        raise ValueError(
            "The tensor is not quantized as the int4 weight that it is copied to. "
            "Fix: quantize both models with the same config."
        )
    target.words.copy_(source.words)
    return target


@_implements(aten.slice.Tensor)
def _slice(weight: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    """A view, so that it can be written to."""
    if dim % 2 and range(weight.columns)[start:end:step] != range(weight.columns):
        raise NotImplementedError(
            "The columns of a packed int4 weight cannot be sliced. Fix: slice it on the CPU."
        )
    rows = slice(None) if dim % 2 else slice(start, end, step)
    return weight._apply_fn_to_data(lambda words: words[rows])
