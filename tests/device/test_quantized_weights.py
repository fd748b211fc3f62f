"""Models that torchao has quantized move to the device, where a value takes a byte."""

import pytest
import torch

from support.helpers import compile_whole, counted, mismatch
from support.on_device import DEVICE
from support.quantization import dequantized, int4, int8, linear


@pytest.mark.parametrize("config", [int8, int4])
@torch.no_grad()
def test_a_quantized_model_runs_on_the_device(config):
    model, x = linear(512, 512, config()), torch.randn(2, 512)
    expected = dequantized(model)(x.double())
    model, x = model.to(DEVICE), x.to(DEVICE)
    assert not mismatch(model(x).cpu(), expected, terms=512)

    torch.webgpu.synchronize()
    torch.webgpu.reset_peak_memory_stats()
    held = torch.webgpu.memory_allocated()
    with counted() as rise:
        actual = compile_whole(model)(x).cpu()
    assert not mismatch(actual, expected, terms=512)
    assert torch.webgpu.max_memory_allocated() - held < 512 * 512 / 2
    assert rise["bytes_uploaded"] < x.nbytes
