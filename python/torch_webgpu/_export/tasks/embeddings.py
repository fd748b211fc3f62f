"""Embeddings of texts, pooled as the model's files for sentence-transformers say."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from tokenizers import normalizers
from torch import Tensor
from torch.export import Dim

from ..loading import LoadedModel
from ..writing import EntryPoint
from . import hub
from .task import BATCH, SAMPLE_TEXT, Task, context_of
from .tokenizer import load_tokenizer

USUAL_CONTEXT = 512
#: From the states, batch × tokens × width, and the mask, batch × tokens × 1.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": lambda states, mask: (states * mask).sum(1) / mask.sum(1).clamp(min=1),
    "lasttoken": lambda states, mask: (states * mask * (mask.cumsum(1) == mask.sum(1, True))).sum(
        1
    ),
}


class Embedder(torch.nn.Module):
    def __init__(self, model: Any, pooling: str, is_normalized: bool) -> None:
        super().__init__()
        self.model, self.pooling, self.is_normalized = model, pooling, is_normalized

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        takes = inspect.signature(self.model.forward).parameters
        options = {"use_cache": False} if "use_cache" in takes else {}
        states = self.model(
            input_ids=input_ids.long(), attention_mask=attention_mask.long(), **options
        )
        pooled = _POOLINGS[self.pooling](states[0].float(), attention_mask[..., None])
        return {
            "embeddings": torch.nn.functional.normalize(pooled) if self.is_normalized else pooled
        }


class Embeddings(Task):
    name, loader, answers = "embeddings", transformers.AutoModel, "embeddings"

    def __init__(self, source: str, model: Any, context: int | None) -> None:
        if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
            raise NotImplementedError(
                f"A {type(model).__name__} does not map tokens alone to states. "
                "Fix: use a text encoder, or call torch_webgpu.export on a wrapper of your own."
            )
        self.tokenizer = load_tokenizer(source, model)
        self._pooling = _pooling_of(source)
        self._embedder = Embedder(model, *self._pooling)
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

    def entry_points(self) -> dict[str, EntryPoint]:
        sizes = {0: Dim("batch", min=1, max=BATCH), 1: Dim("tokens", min=2, max=self._context)}
        return {"embed": EntryPoint(self._embedder.embed, self._sample, (sizes, sizes))}

    def config(self) -> dict[str, Any]:
        return {
            "batch": BATCH,
            "context": self._context,
            "dimensions": self.reference(self._embedder.model).shape[1],
            "pad_token": self._pad,
            "pooling": self._embedder.pooling,
            "normalized": self._embedder.is_normalized,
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
        embed, texts = Embedder(model, *self._pooling).embed, zip(*self._sample, strict=True)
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


def _pooling_of(source: str) -> tuple[str, bool]:
    """Its name, and whether the result is normalized."""
    if not (modules := hub.read_json(source, "modules.json")):
        return "mean", True
    try:
        paths = {each["type"].rpartition(".")[2]: each["path"] for each in modules}
    except (AttributeError, KeyError, TypeError):
        raise ValueError(
            f"modules.json of {source} is malformed. Fix: give each module a type and a path."
        ) from None
    settings = "Pooling" in paths and hub.read_json(source, f"{paths['Pooling']}/config.json")
    if not settings:
        raise ValueError(
            f"{source} has a modules.json, and no config of a Pooling module. "
            "Fix: pass the whole folder of a model for embeddings, with its subfolders."
        )
    modes = settings.get("pooling_mode") or [
        name.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")
        for name, is_on in settings.items()
        if name.startswith("pooling_mode_") and is_on
    ]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if (others := paths.keys() - {"Transformer", "Pooling", "Normalize"}) or mode not in _POOLINGS:
        what = f"a module {min(others)}" if others else f"the pooling {mode!r}"
        raise NotImplementedError(
            f"The model has {what}, and a site only pools by one of {list(_POOLINGS)} and "
            "normalizes. Fix: call torch_webgpu.export on a wrapper that includes that step."
        )
    return mode, "Normalize" in paths
