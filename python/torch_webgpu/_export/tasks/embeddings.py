"""Embeddings of texts."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
import transformers
from tokenizers import normalizers
from torch import Tensor
from torch.export import Dim

from ..loading import LoadedModel
from ..writing import EntryPoint
from . import hub
from .pooling import Pooling, pooling_of
from .task import BATCH, SAMPLE_TEXT, Task, context_of
from .tokenizer import load_tokenizer

USUAL_CONTEXT = 512


class Embedder(torch.nn.Module):
    def __init__(self, model: Any, pooling: Pooling) -> None:
        super().__init__()
        self.model, self.pooling = model, pooling

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        takes = inspect.signature(self.model.forward).parameters
        options = {"use_cache": False} if "use_cache" in takes else {}
        states = self.model(
            input_ids=input_ids.long(), attention_mask=attention_mask.long(), **options
        )
        return {"embeddings": self.pooling(states[0], attention_mask)}


class Embeddings(Task):
    name, loader, answers = "embeddings", transformers.AutoModel, "embeddings"

    def __init__(self, source: str, model: Any, context: int | None) -> None:
        has_decoder = "decoder_input_ids" in inspect.signature(model.forward).parameters
        if model.main_input_name != "input_ids" or has_decoder:
            raise NotImplementedError(
                f"A {type(model).__name__} does not map tokens alone to states. "
                "Fix: use a text encoder, or call torch_webgpu.export on a wrapper of your own."
            )
        self.tokenizer = load_tokenizer(source, model)
        self._pooling = pooling_of(source)
        self._embedder = Embedder(model, self._pooling)
        own = hub.read_json(source, "sentence_bert_config.json") or {}
        self._settings = hub.read_json(source, "config_sentence_transformers.json") or {}
        if own.get("do_lower_case"):
            _lower_case(self.tokenizer)
        usual = own.get("max_seq_length") or min(USUAL_CONTEXT, self.tokenizer.model_max_length)
        self._context = context_of(model.config, context, int(min(usual, _free_positions(model))))
        if context is not None:
            _check_positions(model, context, self.tokenizer(SAMPLE_TEXT).input_ids[1])
        self._pad = self.tokenizer.pad_token_id or 0
        # The second text is padded.
        tokens = torch.tensor(self.tokenizer(SAMPLE_TEXT).input_ids[: self._context])
        mask = torch.arange(len(tokens)) < torch.tensor([[len(tokens)], [len(tokens) // 2]])
        self._sample = (torch.where(mask, tokens, self._pad).int(), mask.int())
        with hub.explaining(
            f"The modules of {source} cannot embed a text", "save them together, from one model"
        ):
            self._dimensions = self.reference(model).shape[1]

    @classmethod
    def loader_for(cls, config: Any) -> Any:
        """Of a model such as T5, only the encoder counts."""
        is_listed = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        return transformers.AutoModelForTextEncoding if is_listed else cls.loader

    def entry_points(self) -> dict[str, EntryPoint]:
        sizes = {0: Dim("batch", min=1, max=BATCH), 1: Dim("tokens", min=2, max=self._context)}
        return {"embed": EntryPoint(self._embedder.embed, self._sample, (sizes, sizes))}

    def config(self) -> dict[str, Any]:
        return {
            "batch": BATCH,
            "context": self._context,
            "dimensions": self._dimensions,
            "pad_token": self._pad,
            "pooling": self._pooling.mode,
            "normalized": self._pooling.is_normalized,
        }

    def notes(self) -> list[str]:
        notes, settings = [], self._settings
        if prompt := (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
            notes.append(
                f"The site leaves out the model's default prompt. Fix: put {prompt!r} before each "
                "text that main.js embeds."
            )
        if length := settings.get("truncate_dim"):
            notes.append(
                f"The site gives whole embeddings. Fix: keep the first {length} numbers of each, "
                "for those of sentence-transformers."
            )
        if self.tokenizer.truncation_side == "left":
            notes.append(
                "The site cuts off the end of a long text, where the tokenizer would cut off its "
                f"start. Fix: embed texts of at most {self._context} tokens."
            )
        return notes

    def answer(self, file: LoadedModel) -> Tensor:
        embeddings: Tensor = file["embed"](*self._sample)["embeddings"]
        return embeddings

    def reference(self, model: Any) -> Tensor:
        """Each text alone, with no padding."""
        embed, texts = Embedder(model, self._pooling).embed, zip(*self._sample, strict=True)
        alone = (embed(ids[None, mask > 0], mask[None, mask > 0]) for ids, mask in texts)
        return torch.cat([each["embeddings"] for each in alone])


def _lower_case(tokenizer: Any) -> None:
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        others = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])


def _free_positions(model: Any) -> float:
    """Where a table of positions has a row for padding, a text's positions start after it."""
    tables = (each for name, each in model.named_modules() if name.endswith("position_embeddings"))
    padded = (each for each in tables if getattr(each, "padding_idx", None) is not None)
    return min((each.num_embeddings - each.padding_idx - 1 for each in padded), default=math.inf)


def _check_positions(model: Any, context: int, token: int) -> None:
    """Some models keep a few of the positions that their config counts for padding."""
    try:
        with torch.no_grad():
            model(input_ids=torch.full((1, context), token))
    except (IndexError, RuntimeError) as error:
        raise ValueError(
            f"The model cannot read {context} tokens ({hub.summary(error)}). "
            "Fix: pass a smaller context, or leave it out."
        ) from error
