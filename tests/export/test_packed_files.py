"""A file holds packed weights as they are, and runs them natively and in a browser."""

import pytest
import torch

import torch_webgpu
from support.helpers import mismatch
from support.packed import packed_linear, random_blocks, reference
from support.quantization import CONFIGS, dequantized, linear
from torch_webgpu.packed import PackedEmbedding, PackedLinear


@pytest.mark.parametrize(("format", "rows"), [("Q4_K", 1), ("Q6_K", 2), ("Q5_0", 11)])
def test_a_tied_table_runs_natively_and_in_a_browser(chromium, site, format, rows):
    blocks, ids = random_blocks(format, 22, 256), torch.arange(rows) * 2 + 1
    table = PackedEmbedding.from_gguf(blocks, format)
    model = torch.nn.Sequential(table, PackedLinear(table.words, format, 256))
    path, weight = site / f"{format}.safetensors", reference(blocks, format).double()
    torch_webgpu.export(model, (ids,), path)
    assert path.read_bytes().count(table.words.numpy().tobytes()) == 1

    chromium.load(path.name)
    (played,) = chromium.run({"input": ids}).values()
    for actual in torch_webgpu.load(path)(ids), played:
        assert not mismatch(actual, weight[ids] @ weight.T, terms=256)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "bits"),
    [
        *{"Q4_0": 4.5, "Q4_K": 4.5, "Q5_K": 5.5, "Q6_K": 6.5625, "Q8_0": 8.5}.items(),
        *{"int4": 4 + 40 / 32, "int8": 8, "float8": 8}.items(),
    ],
)
def test_the_file_and_the_memory_are_the_packed_size(path, format, bits):
    inputs, outputs = 4096, 3000
    if format in CONFIGS:
        plain = dequantized(layer := linear(inputs, outputs, CONFIGS[format]()))
    else:
        layer, plain = packed_linear(format, inputs, outputs)
    x, size = torch.randn(1, inputs), inputs * outputs * bits / 8
    torch_webgpu.export(layer, (x,), path)
    assert path.stat().st_size <= 1.05 * size

    before = torch_webgpu.stats()["bytes_allocated"]
    loaded = torch_webgpu.load(path)
    assert not mismatch(loaded(x), plain(x.double()), terms=inputs)
    assert torch_webgpu.stats()["bytes_allocated"] - before <= 1.05 * size
