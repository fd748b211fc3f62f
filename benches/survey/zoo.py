"""Popular models from their configs, with random weights and no dropout.

Each builder takes whether to train, whether to shrink, a batch, and a length or a side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from comparison import models
from comparison.models import SMALL_VOCABULARY, Workload, tokens

aten = torch.ops.aten


class QuickDraws(TorchDispatchMode):
    """Fills a large tensor by repeating one random stretch, since drawing it all takes seconds."""

    #: A prime, so that no two rows of a weight are equal.
    PERIOD = 262_139

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_draw = op in (aten.normal_.default, aten.uniform_.default)
        if not (is_draw and args[0].numel() > self.PERIOD and args[0].is_contiguous()):
            return op(*args, **kwargs or {})
        first, *others = args[0].view(-1).split(self.PERIOD)
        op(first, *args[1:], **kwargs or {})
        for stretch in others:
            stretch.copy_(first[: len(stretch)])
        return args[0]


class Called(torch.nn.Module):
    """A model with the function that calls it and gives one tensor."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, *inputs)


def build(
    builder: Callable[..., Workload], trains: bool, small: bool, batch: int, size: int
) -> Workload:
    with QuickDraws():
        model, inputs = builder(trains, small, *((2, 32) if small else (batch, size)))
    return model.train(trains), inputs


def classifier(
    name: str,
    full: dict[str, Any],
    shrunk: dict[str, Any],
    trains: bool,
    small: bool,
    batch: int,
    side: int,
) -> Workload:
    import timm

    options = {"model_name": name} | full | (shrunk | {"num_classes": 10} if small else {})
    model = timm.create_model(**options)
    for module in model.modules():
        # Only buffers that a checkpoint holds change their dtype, and Swin's masks must too.
        for key, buffer in list(module.named_buffers(recurse=False)):
            module.register_buffer(key, buffer, persistent=True)
    settle_batch_norms(model)
    images = torch.randn(batch, 3, side, side)
    if not trains:
        return model, (images,)
    loss = Called(model, lambda model, images, y: functional.cross_entropy(model(images), y))
    return loss, (images, torch.randint(model.num_classes, (batch,)))


def settle_batch_norms(model: torch.nn.Module) -> None:
    """Gives them real statistics, or else the activations vanish or overflow in float16."""
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    if not norms:
        return
    for norm in norms:
        norm.momentum = 1.0
        # A block's last scale starts at zero, which would hide the block's errors.
        norm.weight.data.clamp_(min=0.2)
    model.train()(torch.randn(4, 3, 128, 128))
    for norm in norms:
        norm.momentum = 0.1


resnet = partial(classifier, "resnet50", {}, {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8)})
efficientnet = partial(classifier, "efficientnet_b0", {}, {"model_name": "test_efficientnet"})
convnext = partial(
    classifier,
    "convnext_tiny",
    {"ls_init_value": 0.5},
    {"depths": (1, 1, 1, 1), "dims": (8, 8, 8, 8)},
)
vit = partial(classifier, "vit_base_patch16_224", {}, {"img_size": 32, "embed_dim": 48, "depth": 1})
swin = partial(
    classifier,
    "swin_tiny_patch4_window7_224",
    {"drop_path_rate": 0.0},
    {"img_size": 32, "embed_dim": 12, "depths": (2, 1), "num_heads": (3, 3), "window_size": 4},
)


def gpt2(trains: bool, small: bool, batch: int, length: int) -> Workload:
    return models.build_gpt2(batch, length, small)


def llama(trains: bool, small: bool, batch: int, length: int) -> Workload:
    """Half the layers of a model of a billion weights. For training it is half as wide too."""
    from transformers import LlamaConfig, LlamaForCausalLM

    width = 64 if small else 1024 if trains else 2048
    heads = 4 if small else width // 128
    config = LlamaConfig(
        vocab_size=SMALL_VOCABULARY if small else 32_000,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=1 if small else 8,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        tie_word_embeddings=True,
        use_cache=False,
    )

    def loss(model: Any, ids: torch.Tensor) -> torch.Tensor:
        return model(ids, labels=ids).loss

    def prefill(model: Any, ids: torch.Tensor) -> torch.Tensor:
        return model(ids, logits_to_keep=1).logits

    model = Called(LlamaForCausalLM(config), loss if trains else prefill)
    return model, (tokens(batch, length, small),)


def decoded(model: Any, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return model(source, decoder_input_ids=target, use_cache=False).last_hidden_state


def t5(trains: bool, small: bool, batch: int, length: int) -> Workload:
    """T5-base."""
    from transformers import T5Config, T5Model

    width = 24 if small else 768
    config = T5Config(
        vocab_size=SMALL_VOCABULARY if small else 32_128,
        d_model=width,
        d_kv=width // 12,
        d_ff=4 * width,
        num_layers=1 if small else 12,
        num_heads=12,
    )
    inputs = tokens(batch, length, small), tokens(batch, length // 4, small)
    return Called(T5Model(config), decoded), inputs


def whisper(trains: bool, small: bool, batch: int, length: int) -> Workload:
    """Whisper small, on 30 seconds of sound."""
    from transformers import WhisperConfig, WhisperModel

    width, layers, frames = (48, 1, 20) if small else (768, 12, 1500)
    sizes = {"layers": layers, "attention_heads": 12, "ffn_dim": 4 * width}
    both = {f"{side}_{key}": sizes[key] for side in ("encoder", "decoder") for key in sizes}
    model = WhisperModel(WhisperConfig(d_model=width, max_source_positions=frames, **both))
    inputs = torch.randn(batch, 80, 2 * frames), tokens(batch, length, small)
    return Called(model, decoded), inputs


def unet(trains: bool, small: bool, batch: int, side: int) -> Workload:
    """Stable Diffusion's, with one layer a block instead of two."""
    from diffusers import UNet2DConditionModel

    shrunk = {
        "block_out_channels": (32, 32),
        "down_block_types": ("DownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "UpBlock2D"),
    }
    context, side = (16, 8) if small else (768, side)
    model = UNet2DConditionModel(
        layers_per_block=1, cross_attention_dim=context, **(shrunk if small else {})
    )
    latents, steps = torch.randn(batch, 4, side, side), torch.randint(1000, (batch,))
    inputs = latents, steps, torch.randn(batch, 77, context)
    return Called(model, lambda model, *inputs: model(*inputs, return_dict=False)[0]), inputs


def vae(trains: bool, small: bool, batch: int, side: int) -> Workload:
    """Stable Diffusion's decoder, from latents to images of eight times their side."""
    from diffusers import AutoencoderKL

    channels, side = ((32, 32), 4) if small else ((128, 256, 512, 512), side)
    model = AutoencoderKL(
        block_out_channels=channels,
        down_block_types=["DownEncoderBlock2D"] * len(channels),
        up_block_types=["UpDecoderBlock2D"] * len(channels),
        layers_per_block=1 if small else 2,
    )
    return model.decoder, (torch.randn(batch, 4, side, side),)
