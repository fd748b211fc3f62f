"""A file holds torchao's int4 weights at four bits a value."""

import pytest
import torch
from safetensors.torch import load_file

import torch_webgpu
from support.helpers import mismatch
from support.quantization import dequantized, int4, linear


def integer_bytes(path):
    tensors = load_file(path).items()
    return [x.nbytes for name, x in tensors if "__" not in name and not x.is_floating_point()]


@pytest.mark.parametrize(("inputs", "outputs", "group"), [(64, 24, 32), (15, 7, 5)])
def test_they_load_natively_and_in_a_browser(chromium, site, inputs, outputs, group):
    model, x = linear(inputs, outputs, int4(group)), torch.randn(3, inputs)
    path = site / f"int4-{inputs}.safetensors"
    torch_webgpu.export(model, (x,), path)
    assert max(integer_bytes(path)) == 4 * -(-inputs * outputs // 8)

    chromium.load(path.name)
    (played,) = chromium.run({"input": x}).values()
    for actual in torch_webgpu.load(path)(x), played:
        assert not mismatch(actual, dequantized(model)(x.double()), terms=inputs)


def test_a_tied_weight_is_stored_once(path):
    first, second = linear(32, 32, int4()), linear(32, 32, int4())
    second[0].weight = first[0].weight
    model, x = torch.nn.Sequential(first, second), torch.randn(3, 32)
    torch_webgpu.export(model, (x,), path)
    assert [size for size in integer_bytes(path) if size > 32] == [32 * 32 // 2]
    assert not mismatch(torch_webgpu.load(path)(x), dequantized(model)(x.double()), terms=64)


def test_a_value_that_does_not_fit_is_an_error(path):
    model = linear(64, 24, int4())
    model[0].weight.qdata[0, 0] = 8
    with pytest.raises(ValueError, match=r"declared as 4-bit.*Fix:"):
        torch_webgpu.export(model, (torch.randn(3, 64),), path)
