"""`quantize` rounds each weight to a near value, in about as many bits as it says."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from torch import nn

import torch_webgpu
from support.helpers import assert_close
from torch_webgpu._packed.formats import FORMATS
from torch_webgpu._packed.quantizing import quantized, words_of
from torch_webgpu._packed.words import unpacked


@pytest.mark.no_gpu
@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(["Q4_0", "Q5_0", "Q8_0"]), st.integers(1, 5), st.integers(-6, 8))
def test_each_weight_is_within_a_step_or_so_of_its_block(name, blocks, exponent):
    weight, format = torch.randn(2, 3, blocks * 32) * 2.0**exponent, FORMATS[name]
    weight[0, 0] = 0

    back = unpacked(format, words_of(weight, format), blocks * 32, torch.float32)

    errors, by_block = (each.view(-1, 32) for each in (back - weight, weight))
    steps = by_block.abs().amax(1) / 2 ** (format.bits - 1)
    # Rounding costs half a step, and the positive codes end a step early. The fit moves the scale.
    assert (errors.abs().amax(1) <= 1.5 * steps).all()
    assert (errors.square().mean(1).sqrt() <= 0.5 * steps).all()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.positions = nn.Embedding(40, 256), nn.Embedding(32, 256)
        self.hidden, self.router, self.head = (nn.Linear(256, n) for n in (256, 4, 40))
        self.head.weight = self.table.weight

    def encode(self, ids):
        return self.hidden(self.table(ids) + self.positions(ids % 2))

    def decode(self, x):
        return self.head(self.hidden(x)) * self.router(x)[:, :1]


def test_entry_points_share_packed_weights_and_the_model_keeps_its_own(path):
    model, ids = Tied(), torch.tensor([3, 39])
    methods = {"encode": model.encode, "decode": model.decode}
    examples = {"encode": (ids,), "decode": (torch.randn(2, 256),)}
    torch_webgpu.export(methods, examples, path, quantize="int4")

    assert type(model.hidden) is nn.Linear and model.head.weight is model.table.weight
    with safe_open(path, "pt") as file:
        sizes = {name: file.get_tensor(name).nbytes for name in file.keys() if "words" in name}  # noqa: SIM118
    assert sorted(sizes.values()) == [40 * 256 * 5.5 / 8, 256 * 256 * 4.5 / 8]
    file, rounded = torch_webgpu.load(path), quantized(model, "int4")
    with torch.no_grad():
        expected = rounded.decode(rounded.encode(ids))
    assert_close(file["decode"](file["encode"](ids)), expected, terms=3 * 256)


@pytest.mark.no_gpu
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e9])
def test_a_weight_that_no_scale_holds_is_refused(value):
    model = nn.Sequential(nn.Linear(32, 32))
    model[0].weight.data[0, 0] = value
    with pytest.raises(ValueError, match="Fix:"):
        quantized(model, "int8")


@pytest.mark.no_gpu
def test_a_layer_keeps_its_hook():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    model[1].register_forward_hook(lambda *_: torch.full((32,), 7.0))
    rounded = quantized(model, "int8")
    assert type(rounded[0]) is not nn.Linear and (rounded(torch.ones(32)) == 7).all()
