"""Text generation and chat, with a causal LM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._generation.forward import is_causal, last_logits
from ..._torch.whole_models import replica
from ..loading import LoadedModel
from ..writing import EntryPoint
from .decoding import Decoder, two_steps
from .task import SAMPLE_TEXT, Task, context_of, generation_notes
from .tokenizer import load_tokenizer

USUAL_CONTEXT = 2048


class LanguageModel(Decoder):
    _needs_mask = False

    def __init__(self, model: Any, context: int | None) -> None:
        if model.config.is_encoder_decoder:
            raise NotImplementedError(
                f"A {type(model).__name__} has an encoder, and only a causal LM needs no example. "
                "Fix: export its encoder and its decoder as two entry points, each with an example."
            )
        config = model.config.get_text_config(decoder=True)
        if not is_causal(model):
            raise NotImplementedError(
                "The model is not causal, so a KV cache would change its results. "
                "Fix: export it with an example call and use_cache=False."
            )
        short = _short_context(config)
        context = context_of(config, context, min(USUAL_CONTEXT, short or USUAL_CONTEXT))
        if short and context > short:
            raise ValueError(
                f"Past {short} tokens the model's LongRoPE turns to other frequencies, which do "
                f"not fit the keys in its cache. Fix: pass a context of at most {short}."
            )
        super().__init__(_with_fixed_rope(model), context)
        with _NoticingOwnMask() as own_mask:
            self.allocate()
        self._needs_mask = own_mask.was_made

    def last_logits(self, cache: Any, tokens: Tensor, positions: Tensor) -> Tensor:
        last = torch.arange(tokens.shape[1], device=tokens.device)[-1:]
        mask = tokens.new_ones(1, self.context, dtype=torch.bool) if self._needs_mask else None
        return last_logits(self.model, cache, tokens, positions, last, mask)


class _NoticingOwnMask(TorchFunctionMode):
    """Given no mask, some models make one as long as the text so far, which only the GPU knows."""

    was_made = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.was_made |= function is torch.ones and any(map(torch.is_tensor, args))
        return function(*args, **kwargs or {})


def _short_context(config: Any) -> int | None:
    """The length up to which a model with LongRoPE keeps its first frequencies."""
    rope = getattr(config, "rope_parameters", None) or {}
    kinds = (each for each in (rope, *rope.values()) if isinstance(each, dict))
    longs = (each for each in kinds if each.get("rope_type") == "longrope")
    return min((each["original_max_position_embeddings"] for each in longs), default=None)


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
        self.tokenizer = load_tokenizer(source, model)
        self._decoder = LanguageModel(model, context)

    def entry_points(self) -> dict[str, EntryPoint]:
        return self._decoder.entry_points()

    def config(self) -> dict[str, Any]:
        return self._decoder.config(self.tokenizer)

    def notes(self) -> list[str]:
        return generation_notes(self._decoder.model)

    def answer(self, file: LoadedModel) -> Tensor:
        prompt = self.tokenizer(SAMPLE_TEXT).input_ids[: self._decoder.context - 1]
        logits, self._tokens = two_steps(file, prompt, self._decoder.chunk)
        return logits

    def reference(self, model: Any) -> Tensor:
        logits: Tensor = model(input_ids=torch.tensor([self._tokens]), use_cache=False).logits
        return logits[0, -2:]
