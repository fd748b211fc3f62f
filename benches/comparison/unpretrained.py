"""Builds the examples' models with random weights, on a machine that cannot download them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import timm
import torch
import transformers as hf

MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}


def tokenize(text: str | list[str], **options: Any) -> dict[str, torch.Tensor]:
    """A random token for each word."""
    rows = [text] if isinstance(text, str) else text
    tokens = torch.randint(30_000, (len(rows), max(len(row.split()) for row in rows)))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


@contextmanager
def random_weights() -> Iterator[None]:
    """They are the same in every process."""
    torch.manual_seed(0)
    resnet = partial(timm.create_model, "resnet18")
    load = partial(mock.patch.object, attribute="from_pretrained")
    with (
        load(hf.AutoModel, new=lambda _: hf.BertModel(hf.BertConfig(**MINILM))),
        load(hf.AutoModelForCausalLM, new=lambda _: hf.GPT2LMHeadModel(hf.GPT2Config())),
        load(hf.AutoTokenizer, new=lambda _: tokenize),
        mock.patch("timm.create_model", lambda *_, **options: resnet()),
    ):
        yield
