"""Random blocks of each GGUF format, and their weights as the `gguf` package unpacks them."""

import gguf
import torch

from torch_webgpu._packed.ggml import BLOCKS
from torch_webgpu.packed import PackedLinear


def random_blocks(name, rows, columns):
    """Any bytes at all, but for the float16 factors, which are small and of either sign."""
    count = columns // gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]][0]
    parts = [
        (torch.randn(rows, count, size // 2) / (2048 if "K" in name else 64)).half()
        if part == "d"
        else torch.randint(256, (rows, count, size), dtype=torch.uint8)
        for part, size in BLOCKS[name][0].items()
    ]
    return torch.cat([part.view(torch.uint8) for part in parts], -1).flatten(1)


def reference(blocks, name):
    return torch.from_numpy(gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[name]))


def packed_linear(name, inputs, outputs, dtype=torch.float32):
    """A layer with a bias, and the same in float64 with a plain weight."""
    blocks, plain = random_blocks(name, outputs, inputs), torch.nn.Linear(inputs, outputs)
    layer = PackedLinear.from_gguf(blocks, name, plain.bias.detach().clone()).to(dtype)
    plain.weight.data, plain.bias.data = reference(blocks, name), layer.bias.detach()
    return layer.requires_grad_(False), plain.double().requires_grad_(False)
