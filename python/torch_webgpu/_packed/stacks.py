"""A stack of experts' packed matrices, which an eager call unpacks only where it reads them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .ops import dequantize, packed_grouped_mm

aten = torch.ops.aten


class PackedStack(Tensor):
    """It stands for the unpacked stack, or for its transpose. Most ops get it unpacked whole."""

    words: Tensor
    format: str
    is_transposed: bool

    def __new__(
        cls, words: Tensor, format: str, columns: int, dtype: torch.dtype, is_transposed: bool
    ) -> Any:
        plain = torch.empty(*words.shape[:2], columns, device="meta")
        like = plain.mT if is_transposed else plain
        stack: Any = Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), dtype=dtype, device=words.device
        )
        stack.words, stack.format, stack.is_transposed = words, format, is_transposed
        return stack

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first, *rest = args
        if isinstance(first, cls):
            if op is aten.transpose.int and {dim % 3 for dim in rest} == {1, 2}:
                parts = first.words, first.format, first.columns, first.dtype
                return cls(*parts, not first.is_transposed)
            if (op is aten.select.int and rest[0] == 0) or (
                op is aten.index.Tensor and len(rest[0]) == 1 and rest[0][0].dim() == 1
            ):
                return first.unpacked(op(first.words, *rest))
        elif "grouped_mm" in str(op) and len(args) == 3 and not kwargs and args[1].is_transposed:
            x, stack, offs = args
            if x.dim() == 2 and (x.dtype, x.shape[1]) == (stack.dtype, stack.columns):
                return packed_grouped_mm(x, stack.words, stack.format, offs)
        args, kwargs = pytree.tree_map_only(cls, lambda it: it.unpacked(it.words), (args, kwargs))
        return op(*args, **kwargs or {})

    @property
    def columns(self) -> int:
        return self.shape[1 if self.is_transposed else 2]

    def unpacked(self, words: Tensor) -> Tensor:
        matrices: Tensor = dequantize(words, self.format, self.columns, self.dtype)
        return matrices.mT if self.is_transposed else matrices
