"""The entry points of a model that writes token by token, and its KV cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from ..._generation.cache import likely_slabs, slab_of, traced_cache
from ..._generation.unsupported import Unsupported
from ..loading import LoadedModel
from ..snapshot import Snapshot
from ..writing import EntryPoint
from . import hub
from .sequence import TokenSequence

#: The most tokens of one `prefill`, which bounds a browser's memory and its longest run.
CHUNK = 256
#: transformers' own, for what a model leaves unset.
_SAMPLING = {
    "do_sample": False, "temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0,
    "repetition_penalty": 1.0,
}  # fmt: skip


class Decoder(torch.nn.Module):
    """One sequence in a model. A subclass says how to call that."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        if model.training:
            raise ValueError("The model is in training mode. Fix: call model.eval() first.")
        self.model, self.context, self.chunk = model, context, min(CHUNK, context - 1)

    def allocate(self) -> None:
        """Runs one token, which shows the shapes of the cache and of the logits."""
        zeros = torch.zeros((), dtype=torch.int64, device=self.model.device)
        try:
            slabs = likely_slabs(self.model)
        except Unsupported as reason:
            raise NotImplementedError(
                f"A file cannot keep this model's cache, since {reason}. Fix: use another "
                "architecture, or export a wrapper whose state is in buffers."
            ) from None
        guessed = [
            zeros.new_zeros(1, each.heads, 2, each.depth, dtype=each.dtype) for each in slabs
        ]
        cause = "The model cannot run with a KV cache of a fixed size"
        with torch.no_grad(), hub.explaining(cause, "export it with an example call"):
            logits, written = self._run(zeros.view(1), zeros, guessed)
        if all(old is new for old, new in zip(guessed, written, strict=True)):
            raise NotImplementedError(
                "The model does not use the KV cache that it is given. "
                "Fix: export it with an example call, which needs no cache."
            )
        self.cache = Tensors(
            [zeros.new_zeros(1, h, self.context, d, dtype=t) for h, d, t in map(slab_of, written)]
        )
        self.sequence = TokenSequence(logits, self.context)

    def last_logits(self, cache: Any, tokens: Tensor, positions: Tensor) -> Tensor:
        """From 1 × count to 1 × vocabulary."""
        raise NotImplementedError

    def allowed(self, logits: Tensor, is_first: bool) -> Tensor:
        """With minus infinity for each token that must not come next."""
        return logits

    def prefill(self, tokens: Tensor, start: Tensor) -> None:
        self._read(tokens, start.long(), is_prompt=True)

    def decode(self) -> None:
        self._read(self.sequence.token, self.sequence.length.clone(), is_prompt=False)

    def entry_points(self) -> dict[str, EntryPoint]:
        zeros = self.sequence.token.new_zeros
        # The compiler fits a program to the sizes that it is traced with.
        prompt = (zeros(min(64, self.chunk)), zeros(()))
        sizes = ({0: Dim("tokens", min=1, max=self.chunk)}, None)
        return {
            "prefill": EntryPoint(self.prefill, prompt, sizes),
            "decode": EntryPoint(self.decode, ()),
            **self.sequence.entry_points(),
        }

    def config(self, tokenizer: Any) -> dict[str, Any]:
        settings = self.model.generation_config
        own = {name: getattr(settings, name, None) for name in _SAMPLING}
        # Files that were written for other servers turn it off with -1.
        own["top_k"] = own["top_k"] and max(own["top_k"], 0)
        stops = settings.eos_token_id
        stops = [*stops] if isinstance(stops, list | tuple) else [stops]
        return {
            "context": self.context,
            "chunk": self.chunk,
            "stop_tokens": sorted({*stops, tokenizer.eos_token_id} - {None}),
            "sampling": _SAMPLING | {name: each for name, each in own.items() if each is not None},
        }

    def _read(self, tokens: Tensor, start: Tensor, is_prompt: bool) -> None:
        cache = list(self.cache.buffers())
        logits, written = self._run(tokens, start, cache)
        for old, new in zip(cache, written, strict=True):
            if old is not new:
                old.copy_(new)
        self.sequence.record(tokens, start, self.allowed(logits, is_prompt))

    def _run(
        self, tokens: Tensor, start: Tensor, tensors: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The logits of the next token, and the cache's new contents."""
        count = tokens.shape[0]
        cache = traced_cache(self.model.config, tensors, start, count)
        positions = torch.arange(count, device=start.device) + start
        # A call chooses there how experts are run.
        config = Snapshot(self.model.config)
        try:
            logits = self.last_logits(cache, tokens.long()[None], positions[None])
        finally:
            config.restore()
        written = [each for layer in cache.layers for each in (layer.keys, layer.values)]
        return logits[0].float(), written


class Tensors(torch.nn.Module):
    """A list of buffers."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        super().__init__()
        for number, tensor in enumerate(tensors):
            self.register_buffer(str(number), tensor)


def two_steps(file: LoadedModel, prompt: Sequence[int]) -> tuple[Tensor, list[int]]:
    """The logits after a prompt and after the token that the file chooses, and all those tokens."""
    ids = torch.tensor(prompt, dtype=torch.int32)
    file["prefill"](ids, ids.new_zeros(()))
    first = file["logits"]()["logits"]
    token = file["greedy"](torch.ones((), dtype=torch.float32))["token"]
    file["decode"]()
    return torch.stack([first, file["logits"]()["logits"]]), [*prompt, int(token)]
