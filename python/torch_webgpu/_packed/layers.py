"""Layers whose weights stay packed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import ggml
from .formats import format_named
from .ops import dequantize, packed_linear


class PackedLayer(nn.Module):
    """Holds a matrix as `words`, which no change of dtype touches and no optimizer trains."""

    def __init__(self, words: Tensor, format: str, columns: int, dtype: torch.dtype | None) -> None:
        super().__init__()
        format_named(format).row_words(columns)
        is_shared = isinstance(words, nn.Parameter)
        self.words = words if is_shared else nn.Parameter(words, requires_grad=False)
        self.format, self.columns, self.dtype = format, columns, dtype or torch.get_default_dtype()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device="cpu")).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    @property
    def weight(self) -> Tensor:
        """A new, unpacked copy. A compiled graph unpacks it only where it is read."""
        return self._unpacked(self.words)

    def _unpacked(self, words: Tensor) -> Tensor:
        weights: Tensor = dequantize(words, self.format, self.columns, self.dtype)
        return weights

    def extra_repr(self) -> str:
        return f"{self.format}, shape={(*self.words.shape[:-1], self.columns)}"


class PackedLinear(PackedLayer):
    """`nn.Linear` with a packed weight. It computes in the dtype of its input."""

    #: If the weight's columns are stored in another order: the input feature for each.
    input_order: Tensor | None

    def __init__(
        self,
        words: Tensor,
        format: str,
        in_features: int,
        bias: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(words, format, in_features, dtype)
        self.in_features, self.out_features = in_features, len(words)
        self.bias = bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(bias)
        self.register_buffer("input_order", None, persistent=False)

    @property
    def weight(self) -> Tensor:
        stored = self._unpacked(self.words)
        return stored if self.input_order is None else stored[:, self.input_order.argsort()]

    @classmethod
    def from_gguf(cls, blocks: Tensor, format: str, bias: Tensor | None = None) -> PackedLinear:
        """From a uint8 matrix with a row of ggml's blocks for each output."""
        return cls(ggml.words_of(blocks, format), format, ggml.columns_of(blocks, format), bias)

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[-1] != self.in_features:
            raise RuntimeError(
                f"The layer takes {self.in_features} features, and was given {input.shape[-1]}. "
                "Fix: check the input's last dimension."
            )
        if self.input_order is not None:
            input = input.index_select(-1, self.input_order)
        result: Tensor = packed_linear(input, self.words, self.format, self.bias)
        return result


class PackedEmbedding(PackedLayer):
    """`nn.Embedding` with a packed table, of which it unpacks only the rows that it looks up."""

    def __init__(
        self,
        words: Tensor,
        format: str,
        embedding_dim: int,
        dtype: torch.dtype | None = None,
        scale: float | None = None,
    ) -> None:
        """`scale` multiplies the result, after it is itself rounded to the dtype."""
        super().__init__(words, format, embedding_dim, dtype)
        self.num_embeddings, self.embedding_dim, self.scale = len(words), embedding_dim, scale

    @classmethod
    def from_gguf(cls, blocks: Tensor, format: str) -> PackedEmbedding:
        """From a uint8 matrix with a row of ggml's blocks for each entry."""
        return cls(ggml.words_of(blocks, format), format, ggml.columns_of(blocks, format))

    def forward(self, input: Tensor) -> Tensor:
        rows = self._unpacked(nn.functional.embedding(input, self.words))
        return rows if self.scale is None else rows * rows.new_full((), self.scale)
