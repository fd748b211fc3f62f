"""Speech to text, with an encoder of log-mel spectrograms and a decoder, as in Whisper."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ..._generation.cache import Layer, SkippingHiddenKeys
from ..loading import LoadedModel
from ..writing import EntryPoint
from . import hub
from .decoding import Decoder, Tensors, two_steps
from .task import Task, context_of, generation_notes
from .tokenizer import load_tokenizer

USUAL_CONTEXT = 448


class Transcriber(Decoder):
    window: Tensor
    mel_filters: Tensor
    #: Two rows, true for the tokens that never come and for those that cannot come first.
    suppressed: Tensor

    def __init__(self, model: Any, extractor: Any, context: int | None) -> None:
        super().__init__(model, context_of(model.config, context, USUAL_CONTEXT))
        self.hop, self.samples = extractor.hop_length, extractor.n_samples
        self.register_buffer("window", torch.hann_window(extractor.n_fft))
        self.register_buffer("mel_filters", torch.tensor(extractor.mel_filters.T).float())
        with torch.no_grad():
            with hub.explaining(
                "The model cannot read what its feature extractor gives",
                "save the processor that it was trained with beside it",
            ):
                hidden = self._hidden(torch.zeros(self.samples))
            self.heard = Tensors(list(map(torch.zeros_like, self._keys_and_values(hidden))))
        self.hidden_shape = tuple(hidden.shape)
        self.allocate()
        settings, tokens = model.generation_config, torch.arange(len(self.sequence.scores))
        lists = (settings.suppress_tokens, settings.begin_suppress_tokens)
        rows = [torch.isin(tokens, torch.tensor(each or [], dtype=torch.int64)) for each in lists]
        self.register_buffer("suppressed", torch.stack([rows[0], rows[0] | rows[1]]))

    def encode(self, samples: Tensor) -> None:
        found = self._keys_and_values(self._hidden(samples))
        for old, new in zip(self.heard.buffers(), found, strict=True):
            old.copy_(new)

    def entry_points(self) -> dict[str, EntryPoint]:
        return {
            "encode": EntryPoint(self.encode, (torch.zeros(self.samples),))
        } | super().entry_points()

    def last_logits(self, cache: Any, tokens: Tensor, positions: Tensor) -> Tensor:
        heard, both = list(self.heard.buffers()), EncoderDecoderCache(cache, DynamicCache())
        pairs = zip(heard[::2], heard[1::2], strict=True)
        both.cross_attention_cache.layers = [Layer(*each) for each in pairs]
        both.is_updated = dict.fromkeys(range(len(heard) // 2), True)
        # Cross attention takes all from its cache, and only looks at this one's shape.
        hidden = heard[0].new_zeros(self.hidden_shape)
        with SkippingHiddenKeys():
            return self._decoded(hidden, both, tokens, decoder_position_ids=positions)[:, -1]

    def allowed(self, logits: Tensor, is_first: bool) -> Tensor:
        return logits.masked_fill(self.suppressed[int(is_first)], -math.inf)

    def _hidden(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(
            samples, len(self.window), self.hop, window=self.window, return_complex=True
        )
        power = torch.view_as_real(spectrum[:, :-1]).square().sum(-1)
        levels = (self.mel_filters @ power).clamp(min=1e-10).log10()
        features = (torch.maximum(levels, levels.max() - 8) + 4) / 4
        hidden: Tensor = self.model.get_encoder()(features[None].to(self.model.dtype))[0]
        return hidden

    def _keys_and_values(self, hidden: Tensor) -> list[Tensor]:
        """Those of cross attention. The compiler drops the rest of this call."""
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._decoded(hidden, cache, torch.zeros(1, 1, dtype=torch.int64))
        layers: Any = cache.cross_attention_cache.layers
        return [each.contiguous() for layer in layers for each in (layer.keys, layer.values)]

    def _decoded(self, hidden: Tensor, cache: Any, tokens: Tensor, **optional: Any) -> Tensor:
        takes = inspect.signature(self.model.forward).parameters
        arguments = {name: value for name, value in optional.items() if name in takes}
        arguments["cache" if "cache" in takes else "past_key_values"] = cache
        encoded: Any = BaseModelOutput(last_hidden_state=hidden)
        logits: Tensor = self.model(
            encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=True, **arguments
        ).logits
        return logits


class SpeechToText(Task):
    name, loader, answers = "speech-to-text", transformers.AutoModelForSpeechSeq2Seq, "logits"

    def __init__(self, source: str, model: Any, context: int | None) -> None:
        self.tokenizer = load_tokenizer(source, model)
        self._extractor = hub.load(transformers.AutoFeatureExtractor, source)
        if not isinstance(self._extractor, transformers.WhisperFeatureExtractor):
            raise NotImplementedError(
                f"The model prepares audio with a {type(self._extractor).__name__}, and a site "
                "computes only Whisper's spectrogram. Fix: use a model that takes that."
            )
        # Dither is noise for training, and would only blur the check.
        self._extractor.dither = 0.0
        self._decoder = Transcriber(model, self._extractor, context)
        self._prompt, self._languages = _prompt_of(model)
        # A second of a rising tone.
        times = torch.linspace(0, 1, self._extractor.sampling_rate)[: self._decoder.samples]
        self._sound = (2 * math.pi * (200 + 400 * times) * times).sin() / 2

    def entry_points(self) -> dict[str, EntryPoint]:
        return self._decoder.entry_points()

    def config(self) -> dict[str, Any]:
        return self._decoder.config(self.tokenizer) | {
            "sampling_rate": self._extractor.sampling_rate,
            "samples": self._decoder.samples,
            "prompt": self._prompt,
            "languages": self._languages,
        }

    def notes(self) -> list[str]:
        return generation_notes(self._decoder.model, ("suppress_tokens", "begin_suppress_tokens"))

    def answer(self, file: LoadedModel) -> Tensor:
        config = self.config()
        language = min(config["languages"].values(), default=0)
        prompt = [language if each is None else each for each in config["prompt"]]
        file["encode"](
            torch.nn.functional.pad(self._sound, (0, config["samples"] - len(self._sound)))
        )
        logits, self._tokens = two_steps(file, prompt[: config["chunk"]], config["chunk"])
        return logits

    def reference(self, model: Any) -> Tensor:
        rate = self._extractor.sampling_rate
        found = self._extractor(self._sound.numpy(), sampling_rate=rate, return_tensors="pt")
        features, tokens = found.input_features.to(model.dtype), torch.tensor([self._tokens])
        logits: Tensor = model(features, decoder_input_ids=tokens, use_cache=False).logits
        return logits[0, -2:].masked_fill(self._decoder.suppressed.flip(0), -math.inf)


def _prompt_of(model: Any) -> tuple[list[int | None], dict[str, int]]:
    """The tokens that start a transcript, and the languages that may fill a None among them."""
    settings = vars(model.generation_config)
    language, task, tasks = (settings.get(name) for name in ("language", "task", "task_to_id"))
    named = (settings.get("lang_to_id") or {}) if settings.get("is_multilingual", True) else {}
    languages = {name.strip("<|>"): token for name, token in named.items()}
    # The older way to say the language and the task.
    forced = settings.get("forced_decoder_ids") or getattr(model.config, "forced_decoder_ids", None)
    tokens = [token for _, token in forced] if forced and not (language or task) else []
    if languages:
        with hub.explaining(
            f"The generation config has no token for its language {language!r} or task {task!r}",
            "correct generation_config.json",
        ):
            code = language and language.lower().strip("<|>")
            tokens = tokens or [code and languages[TO_LANGUAGE_CODE.get(code, code)]]
            if len(tokens) == 1 and (task or tasks):
                tokens.append(settings["task_to_id"][task or "transcribe"])
    else:
        tokens = [each for each in tokens if each is not None]
    if (untimed := settings.get("no_timestamps_token_id")) not in (None, *tokens):
        tokens.append(untimed)
    return [settings["decoder_start_token_id"], *tokens], languages if None in tokens else {}
