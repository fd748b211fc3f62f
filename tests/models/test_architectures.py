"""Well-known architectures, small and with random weights, run unmodified as one graph each."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils import _pytree as pytree

from support.helpers import compile_whole, counted

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
ENCODER_DECODER = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}
TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def build(name, **settings):
    """`name` is a model class of transformers."""
    model = getattr(transformers, name)
    return model(model.config_class(**settings))


def text():
    padding = torch.ones(2, 9, dtype=torch.int64)
    padding[1, 6:] = 0
    return {"input_ids": torch.randint(99, (2, 9)), "attention_mask": padding}


def decoder_text():
    # Older releases of Dynamo cannot trace the making of an encoder-decoder cache.
    return {"decoder_input_ids": torch.randint(99, (2, 5)), "use_cache": False}


def bert():
    return build("BertForMaskedLM", **ENCODER, **TOKENS), text()


def gpt2():
    return build("GPT2LMHeadModel", n_embd=32, n_layer=1, n_head=4, **TOKENS), text()


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    model = build("T5ForConditionalGeneration", **sizes, **TOKENS)
    return model, {**text(), **decoder_text()}


def llama():
    return build("LlamaForCausalLM", **ENCODER, **TOKENS, num_key_value_heads=2), text()


def whisper():
    sizes = {"num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1}
    model = build("WhisperForConditionalGeneration", **ENCODER_DECODER, **TOKENS, **sizes)
    return model, {"input_features": torch.randn(2, 8, 20), **decoder_text()}


def vit():
    model = build("ViTForImageClassification", **ENCODER, image_size=32, patch_size=8)
    return model, {"pixel_values": torch.randn(2, 3, 32, 32)}


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    model = build(
        "DetrForObjectDetection", **ENCODER_DECODER, backbone_config=backbone, num_queries=5
    )
    padding = torch.ones(2, 32, 40, dtype=torch.int64)
    padding[1, :, 24:] = 0
    return model, {"pixel_values": torch.randn(2, 3, 32, 40), "pixel_mask": padding}


def wav2vec2():
    front = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    model = build("Wav2Vec2ForCTC", **ENCODER, **TOKENS, **front, **positions)
    return model, {"input_values": torch.randn(2, 200)}


def resnet50():
    """Its bottleneck blocks, at an eighth of the width."""
    sizes = {"layers": (2, 1, 1, 1), "channels": (8, 16, 32, 64), "zero_init_last": False}
    model = timm.create_model("resnet50", num_classes=10, **sizes)
    return model, {"x": torch.randn(2, 3, 48, 48)}


def mobilenet_v3():
    model = timm.create_model("mobilenetv3_small_050", num_classes=10)
    # Statistics of real activations keep a random network's signal from fading out.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model(torch.randn(8, 3, 64, 64))
    return model, {"x": torch.randn(2, 3, 64, 64)}


def convnext():
    sizes = {"depths": (1, 1, 1, 1), "dims": (8, 16, 24, 32), "ls_init_value": 1.0}
    model = timm.create_model("convnext_tiny", num_classes=10, **sizes)
    return model, {"x": torch.randn(2, 3, 64, 64)}


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(
                nn.GroupNorm(4, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1)
            )
            for width in (inputs, outputs)
        )
        self.time, self.skip = nn.Linear(16, outputs), nn.Conv2d(inputs, outputs, 1)

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    """A denoiser with a time embedding, cross-attention, and both ways to upsample."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 8, 3, padding=1), nn.ConvTranspose2d(8, 3, 4, 2, 1)
        self.down, self.middle, self.up = Residual(8, 8), Residual(8, 16), Residual(24, 8)
        self.shrink = nn.Conv2d(8, 8, 3, stride=2, padding=1)
        self.attention = nn.MultiheadAttention(16, 2, kdim=12, vdim=12, batch_first=True)

    def forward(self, image, step, context):
        angles = step[:, None] * torch.exp(-torch.arange(8) * 1.15)
        time = F.silu(torch.cat([angles.sin(), angles.cos()], dim=1))
        skip = self.down(self.stem(image), time)
        x = self.middle(self.shrink(skip), time)
        seen, _ = self.attention(x.flatten(2).mT, context, context, need_weights=False)
        x = F.interpolate(x + seen.mT.reshape(x.shape), scale_factor=2)
        return self.head(self.up(torch.cat([x, skip], dim=1), time))


def unet():
    inputs = {"image": torch.randn(2, 3, 12, 12), "context": torch.randn(2, 5, 12)}
    return UNet(), {**inputs, "step": torch.tensor([3, 40])}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(99, 8), nn.Linear(24, 5)
        self.lstm = nn.LSTM(8, 12, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, ids):
        steps, state = self.lstm(self.embedding(ids))
        return self.head(steps), state


def lstm():
    return Tagger(), {"ids": torch.randint(99, (2, 4))}


MODELS = [
    bert, gpt2, t5, llama, whisper, vit, detr, wav2vec2,
    mobilenet_v3, convnext, lstm, unet,
    pytest.param(resnet50, marks=pytest.mark.slice),
]  # fmt: skip


def tensors(output):
    return [leaf for leaf in pytree.tree_leaves(output) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")
@torch.no_grad()
@torch._dynamo.config.patch(allow_rnn=True)
def test_matches_eager(make):
    model, inputs = make()
    expected = tensors(model.eval()(**inputs))
    with counted() as rise:
        actual = tensors(compile_whole(model)(**inputs))

    assert expected
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert (got - wanted).abs().max() <= 1e-4 * wanted.abs().max()
    assert rise["dispatches"] > 0
    assert rise["cpu_fallbacks"] == 0
