"""`quantize` rounds each weight to a near value, in about as many bits as it says."""

import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from torch import nn
from transformers.pytorch_utils import Conv1D

import torch_webgpu
from support.decoders import tiny_decoder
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


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * x @ self.weight.T


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.attention = nn.Embedding(40, 64), nn.MultiheadAttention(64, 2)
        doubled, hooked, turned = Doubled(64, 64), nn.Linear(64, 64), Conv1D(32, 64)
        self.layers = nn.Sequential(doubled, hooked, doubled, turned)
        self.table.register_forward_hook(lambda _, __, rows: rows + 1)
        hooked.register_forward_pre_hook(lambda _, inputs: inputs[0].relu())
        turned.register_forward_hook(lambda module, _, y: y + module.weight[3])

    def forward(self, ids):
        x = self.table(ids)
        return self.layers(self.attention(x, x, x)[0])


@pytest.mark.parametrize(
    "exports",
    [pytest.param(False, marks=pytest.mark.no_gpu), pytest.param(True, marks=pytest.mark.slow)],
)
@torch.no_grad()
def test_subclasses_and_hooked_layers_are_packed_and_keep_their_code(exports, path):
    model, ids, format = Unusual().eval(), torch.tensor([3, 39, 0]), FORMATS["Q8_0"]
    if exports:
        torch_webgpu.export(model, (ids,), path, quantize="int8")
        with safe_open(path, "pt") as file:
            stored = [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118
        found = torch_webgpu.load(path)(ids)
    else:
        rounded = quantized(model, "int8")
        stored, found = list(rounded.parameters()), rounded(ids)

    assert max(each.numel() for each in stored if each.is_floating_point()) == 3 * 64
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            rows = weight.t() if name == "layers.3.weight" else weight
            rows.copy_(unpacked(format, words_of(rows, format), 64, torch.float32))
    assert_close(found, model(ids), terms=7 * 64)


class Constrained(nn.Linear):
    def forward(self, x):
        self.weight.data[:, 3:].clamp_(-0.01, 0.01)
        return super().forward(x)


class Constraining(nn.Sequential):
    def forward(self, x):
        self[0].weight *= 0.5
        return super().forward(x)


@pytest.mark.no_gpu
@pytest.mark.parametrize("model", [Constrained(64, 32), Constraining(nn.Linear(64, 32))])
def test_a_write_to_a_packed_weight_is_refused(model, path):
    with pytest.raises(NotImplementedError, match=r"writes to a layer's weight.*Fix:"):
        torch_webgpu.export(model.eval(), (torch.ones(2, 64),), path, quantize="int8")


@pytest.mark.no_gpu
def test_a_table_of_positions_stays_even_if_it_is_the_largest():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = hf.CLIPVisionConfig(num_hidden_layers=1, image_size=16, patch_size=2, **sizes)
    tables = [
        each.num_embeddings
        for model in (hf.CLIPVisionModel(config), tiny_decoder("gpt2", 1, vocab_size=40))
        for each in quantized(model, "int4").modules()
        if isinstance(each, nn.Embedding)
    ]
    assert len(tables) == 2 and min(tables) > 40
