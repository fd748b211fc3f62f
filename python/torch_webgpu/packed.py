"""Layers whose quantized weights stay packed, on the GPU and in an exported file."""

from ._packed.layers import PackedEmbedding, PackedLinear

__all__ = ["PackedEmbedding", "PackedLinear"]
