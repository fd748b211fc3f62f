"""Whole models with random weights, in float32 on the CPU, each with its inputs.

Libraries are imported late, since that takes seconds which a run of kernels need not pay.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch.nn import functional

Workload = tuple[Callable[..., torch.Tensor], tuple[torch.Tensor, ...]]

SMALL_VOCABULARY = 500


class Bert(torch.nn.Module):
    """From token ids to hidden states. By default it is BERT-base."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        from transformers import BertConfig, BertModel

        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids).last_hidden_state


class Gpt2Loss(torch.nn.Module):
    """From token ids to the loss. It has no dropout, so that its gradients can be checked."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        from transformers import GPT2Config, GPT2LMHeadModel

        no_dropout = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
        config = GPT2Config(**sizes, **no_dropout, bos_token_id=0, eos_token_id=0)
        self.gpt2 = GPT2LMHeadModel(config)

    def forward(self, input_ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = self.gpt2(input_ids, use_cache=False).logits
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def tokens(batch: int, length: int, small: bool) -> torch.Tensor:
    return torch.randint(SMALL_VOCABULARY if small else 30_000, (batch, length))


@cache
def bert(small: bool) -> torch.nn.Module:
    shrunk = {
        "vocab_size": SMALL_VOCABULARY,
        "hidden_size": 96,
        "intermediate_size": 192,
        "num_hidden_layers": 1,
    }
    return Bert(**(shrunk if small else {})).eval()


@cache
def resnet(small: bool) -> torch.nn.Module:
    import timm

    shrunk = {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8), "num_classes": 10}
    # By default each block's last scale starts at zero, which would hide its errors.
    return timm.create_model("resnet50", zero_init_last=False, **(shrunk if small else {})).eval()


@cache
def vit(small: bool) -> torch.nn.Module:
    import timm

    shrunk = {"img_size": 32, "embed_dim": 48, "depth": 1, "num_classes": 10}
    return timm.create_model("vit_base_patch16_224", **(shrunk if small else {})).eval()


def build_bert(batch: int, length: int, small: bool) -> Workload:
    return bert(small), (tokens(batch, length, small),)


def build_deep_bert(layers: int, length: int, small: bool) -> Workload:
    """Narrow, so that moving its weights is little of its first call."""
    width = 32 if small else 256
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 4}
    return Bert(**sizes, num_hidden_layers=layers).eval(), (tokens(1, length, small),)


def build_resnet(batch: int, side: int, small: bool) -> Workload:
    return resnet(small), (torch.randn(batch, 3, side, side),)


def build_vit(batch: int, side: int, small: bool) -> Workload:
    return vit(small), (torch.randn(batch, 3, side, side),)


def build_qwen(length: int, small: bool) -> Workload:
    """The shape of Qwen2.5-0.5B."""
    from transformers import Qwen2Config, Qwen2ForCausalLM

    config = Qwen2Config(
        vocab_size=SMALL_VOCABULARY if small else 151_936,
        hidden_size=56 if small else 896,
        intermediate_size=64 if small else 4864,
        num_hidden_layers=1 if small else 24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    return Qwen2ForCausalLM(config).eval(), (tokens(1, length, small),)


def build_gpt2(batch: int, length: int, small: bool) -> Workload:
    shrunk = {"vocab_size": SMALL_VOCABULARY, "n_embd": 48, "n_layer": 1}
    model = Gpt2Loss(**(shrunk if small else {})).train()
    return model, (tokens(batch, length, small), tokens(batch, length, small))
