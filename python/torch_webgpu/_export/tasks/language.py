"""Text generation and chat, with a causal LM."""

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch import Tensor

from ..._generation.forward import last_logits
from ..._torch.whole_models import replica
from ..loading import LoadedModel
from ..writing import EntryPoint
from .decoding import Decoder, two_steps
from .task import SAMPLE_TEXT, Task, context_of

USUAL_CONTEXT = 2048


class LanguageModel(Decoder):
    def __init__(self, model: Any, context: int | None) -> None:
        if model.config.is_encoder_decoder:
            raise NotImplementedError(
                f"A {type(model).__name__} has an encoder, and only a causal LM needs no example. "
                "Fix: export its encoder and its decoder as two entry points, each with an example."
            )
        config = model.config.get_text_config(decoder=True)
        super().__init__(_with_fixed_rope(model), context_of(config, context, USUAL_CONTEXT))
        self.allocate()

    def last_logits(self, cache: Any, tokens: Tensor, positions: Tensor) -> Tensor:
        last = torch.arange(tokens.shape[1], device=tokens.device)[-1:]
        return last_logits(self.model, cache, tokens, positions, last)


def _with_fixed_rope(model: Any) -> Any:
    """Dynamic scaling looks at the positions, and changes nothing within the model's own limit."""
    copy = replica(model, lambda value: value)
    for module in copy.modules():
        own = vars(module)
        is_unscaled = own.get("max_seq_len_cached") == own.get("original_max_seq_len")
        if own.get("rope_type") == "dynamic" and is_unscaled:
            own["rope_type"] = "default"
    return copy


class TextGeneration(Task):
    name, loader, answers = "text-generation", transformers.AutoModelForCausalLM, "logits"

    def __init__(self, source: str, model: Any, context: int | None) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self._decoder = LanguageModel(model, context)

    def entry_points(self) -> dict[str, EntryPoint]:
        return self._decoder.entry_points()

    def config(self) -> dict[str, Any]:
        return self._decoder.config(self.tokenizer)

    def answer(self, file: LoadedModel) -> Tensor:
        prompt = self.tokenizer(SAMPLE_TEXT).input_ids[: self._decoder.chunk]
        logits, self._tokens = two_steps(file, prompt)
        return logits

    def reference(self, model: Any) -> Tensor:
        logits: Tensor = model(input_ids=torch.tensor([self._tokens]), use_cache=False).logits
        return logits[0, -2:]
